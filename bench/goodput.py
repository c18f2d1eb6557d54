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

        def measure_capacity() -> float:
            start = time.monotonic()
            turn = clients.drive(service.endpoint, files, CLIENTS_A_CORE * core_count(), arguments.seconds / 2)
            return len(turn.latencies) / (turn.end - start)

        print("| load | capacity | answers in time, a second | of capacity | their median wait | refused | gave up |")
        print("|--:" * 7 + "|")
        after = measure_capacity()
        for load in arguments.loads:
            before = after  # a shared machine's speed drifts, so each load is judged by the capacity around it
            run = open_loop(service.endpoint.url, images, load * before, arguments.seconds, arguments.timeout)
            waits, after = uvloop.run(run), measure_capacity()
            capacity, goodput = (before + after) / 2, len(waits["200"]) / arguments.seconds
            rates = f"{load:g}× | {capacity:.1f} | {goodput:.1f} | {goodput / capacity:.0%}"
            median = statistics.median(waits["200"] or [0]) * 1000
            print(f"| {rates} | {median:.0f} ms | {len(waits['503'])} | {len(waits['gave up'])} |", flush=True)


if __name__ == "__main__":
    main()
