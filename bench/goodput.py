"""Answers in time against offered load: `python -m dcformer.bench.goodput FOLDER [options of dcformer serve]`.

Requests arrive at random times whether or not earlier ones have been answered, as they do from many independent
clients. Each client closes its connection when its timeout has passed.
"""

import argparse
import asyncio
import contextlib
import itertools
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import uvloop

from ..common.host import core_count, raise_open_file_limit
from ..runtime.tasks.table import TASKS
from .evaluation.classes import images_in
from .race.client import Clients
from .race.processes import started
from .race.workloads import timed_sample

CLIENTS_A_CORE = 4
Waits = dict[str, list[float]]  # seconds, by status or "gave up"


async def open_loop(url: str, images: Sequence[bytes], rate: float, seconds: float, timeout: float) -> Waits:
    """What became of the requests that were sent in `seconds`, once the queue has had time to fill."""
    address, waits, rng = urlsplit(url), defaultdict(list), random.Random(0)
    head = f"POST {address.path} HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Length: %d\r\n\r\n".encode()

    async def send(image: bytes, counts: bool) -> None:
        sent, outcome = time.monotonic(), "gave up"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                reader, writer = await asyncio.open_connection(address.hostname, address.port)
                with contextlib.closing(writer):
                    writer.writelines((head % len(image), image))
                    outcome = (await reader.readline())[9:12].decode()
        if counts:
            waits[outcome].append(time.monotonic() - sent)

    start, due, lead = time.monotonic(), 0.0, 2 * timeout
    async with asyncio.TaskGroup() as clients:
        for image in itertools.cycle(images):
            due += rng.expovariate(rate)
            if due > lead + seconds + timeout:  # the last ones that count meet the same load as the first
                break
            await asyncio.sleep(start + due - time.monotonic())
            clients.create_task(send(image, lead <= due < lead + seconds))
    return waits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path, help="images")
    parser.add_argument("--loads", type=float, nargs="+", default=[0.5, 1, 2, 3, 4], help="in multiples of capacity")
    parser.add_argument("--timeout", type=float, default=2, help="seconds after which a client gives up")
    parser.add_argument("--seconds", type=float, default=10, help="measured at each load")
    parser.add_argument("--task", choices=TASKS, default=next(iter(TASKS)), help="name its model with --model")
    arguments, options = parser.parse_known_args()
    files = timed_sample(images_in(arguments.folder))
    images = [file.read_bytes() for file in files]
    raise_open_file_limit()
    with started(["dcformer.cli", "serve", *options], arguments.task) as service, Clients() as clients:
        start = time.monotonic()
        turn = clients.drive(service.endpoint, files, CLIENTS_A_CORE * core_count(), arguments.seconds)
        capacity = len(turn.latencies) / (turn.end - start)
        print(f"Capacity: {capacity:.1f} images a second. Clients give up after {arguments.timeout:g} s.\n")
        print("| load | answers in time, a second | of capacity | their median wait | refused | gave up |")
        print("|--:" * 6 + "|")
        for load in arguments.loads:
            run = open_loop(service.endpoint.url, images, load * capacity, arguments.seconds, arguments.timeout)
            waits = uvloop.run(run)
            goodput, median = len(waits["200"]) / arguments.seconds, statistics.median(waits["200"] or [0])
            cells = f"{load:g}×", f"{goodput:.1f}", f"{goodput / capacity:.0%}", f"{median * 1000:.0f} ms"
            print("|", " | ".join(map(str, (*cells, len(waits["503"]), len(waits["gave up"])))), "|", flush=True)


if __name__ == "__main__":
    main()
