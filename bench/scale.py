"""What Ray costs on one machine, beside the same work without it: `python -m dcformer.bench.scale FOLDER`."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

from ..common.host import core_count
from .evaluation.classes import images_in
from .race.client import Clients
from .race.processes import started
from .samples import spread

FILES, ROUNDS = 100, 3
CLIENTS_A_CORE, JOB_FILES_A_CORE = 4, 512


def service(files: Sequence[Path], options: Sequence[str]) -> str:
    with started(["dcformer.cli", "serve", *options]) as running, Clients() as clients:
        assert running.process
        many, rates, count = CLIENTS_A_CORE * core_count(), [], 0
        clients.drive(running.endpoint, files, many, 0.1)
        proxies = [one for one in running.process.children(recursive=True) if "Proxy" in one.name()]
        before = sum(sum(one.cpu_times()[:2]) for one in proxies)
        for _ in range(ROUNDS):
            start = time.monotonic()
            turn = clients.drive(running.endpoint, files, many, 1.5)
            rates.append(len(turn.latencies) / (turn.end - start))
            count += len(turn.latencies)
        proxy = (sum(sum(one.cpu_times()[:2]) for one in proxies) - before) * 1000 / count
        alone = statistics.mean(clients.drive(running.endpoint, files, 1, 1.5).latencies)
    return f"{statistics.median(rates):.0f} images/s, {alone:.1f} ms for one client, {proxy:.1f} ms of CPU in the proxy"


def job(files: Sequence[Path], options: Sequence[str]) -> str:
    """A job of one file for each core gives the time to start and end, which the rate leaves out."""

    def seconds(count: int) -> float:
        with tempfile.TemporaryDirectory() as photos, tempfile.TemporaryDirectory() as out:
            for number, file in zip(range(count), cycle(files)):
                Path(photos, f"{number}.jpg").symlink_to(file.absolute())
            start = time.monotonic()
            command = sys.executable, "-P", "-m", "dcformer.cli", "classify", photos, "--out", out, *options
            subprocess.run(command, check=True)
            return time.monotonic() - start

    count = JOB_FILES_A_CORE * core_count()
    least, whole = seconds(core_count()), seconds(core_count() + count)
    return f"{count / (whole - least):.0f} images/s, after {least:.1f} s to start and end"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="JPEGs")
    chosen, ray = spread(images_in(parser.parse_args().folder), FILES), ["--ray", "local"]
    print("serve:", service(chosen, []))
    print("serve --ray:", service(chosen, [*ray, "--min-replicas", str(core_count())]))
    print("classify --out:", job(chosen, []))
    print("classify --out --ray:", job(chosen, ray))
