"""Measures answers a second as the clients grow past the service's limit.

python tests/support/overload.py IMAGES [--clients 8 64 1024] [--detecting 0] [--heed] [options of `dcformer serve`]
"""

import argparse
import asyncio
import contextlib
import itertools
import re
import resource
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import uvloop
from service import serving, wait_until

WARM_UP = 1.5  # seconds


def uploads(path, images):
    head = b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    return itertools.cycle([head % (path, len(image)) + image for image in images])


async def measure(port, images, clients, detecting, seconds, heed):
    """The waits of the replies that came within the time, by route and status."""
    waits, start = defaultdict(list), time.monotonic() + WARM_UP

    async def client(route, requests, pause=0):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            for request in requests:
                sent = time.monotonic()
                writer.write(request)
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
                if start <= (now := time.monotonic()) < start + seconds:
                    waits[f"{route} {head[9:12].decode()}"].append(now - sent)
                told = heed and re.search(rb"retry-after: (\d+)", head)
                await asyncio.sleep(int(told[1]) if told else pause)

    everyone = [client("/readyz", itertools.repeat(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n"), 0.2)]
    for route, count in ("/classify", clients), ("/detect", detecting):
        requests = uploads(route.encode(), images)
        everyone += [client(route, requests) for _ in range(count)]
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*everyone), WARM_UP + seconds)
    return waits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clients", type=int, nargs="+", default=[8, 64, 1024])
    parser.add_argument("--detecting", type=int, nargs="+", default=[0], help="further clients, of /detect")
    parser.add_argument("--heed", action="store_true", help="wait for as long as Retry-After says")
    parser.add_argument("--seconds", type=float, default=10)
    arguments, options = parser.parse_known_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    images = [file.read_bytes() for file in sorted(arguments.folder.rglob("*.*"))]
    with serving(*options) as service:
        if any(arguments.detecting):
            wait_until(lambda: service.detect(images[0]).json().get("code") != "preparing", 1800, pause=0.5)
        for clients, detecting in itertools.product(arguments.clients, arguments.detecting):
            waits = uvloop.run(measure(service.port, images, clients, detecting, arguments.seconds, arguments.heed))
            print(f"{clients} clients classify, {detecting} detect")
            for kind, times in sorted(waits.items()):
                median, tail = np.percentile(times, [50, 99]) * 1000
                print(f"  {kind}: {len(times) / arguments.seconds:.1f}/s, median {median:.1f} ms, p99 {tail:.1f}")
            wait_until(lambda: service.metric("queue_depth") == 0)


if __name__ == "__main__":
    main()
