"""Times each GPU backend and nvJPEG alone, on whole batches: `python -m dcformer.bench.gpu_parts`."""

import argparse
import contextlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from ..frontend.sources import images_under
from ..hub.store import resolve
from ..runtime.backend import Backend
from ..runtime.backends.table import BACKENDS, try_backends
from ..runtime.bundle.folder import Bundle
from ..runtime.bundle.parity import known_answers
from .gpu.nvjpeg import working_methods
from .gpu.rgb import RgbSwin
from .race.gpu import raced_backends

SECONDS = 0.5

type Work = Callable[[Sequence[np.ndarray]], object]


def rate(work: Work, images: Sequence[np.ndarray], threads: int, batch: int) -> float:
    """Images a second. Each thread goes through all of them at least once, after one batch that is not timed."""

    def repeat(start: int, seconds: float, least: int) -> int:
        stream, done, deadline = islice(cycle(images), start, None), 0, time.perf_counter() + seconds
        while done < least or time.perf_counter() < deadline:
            work(list(islice(stream, batch)))
            done += batch
        return done

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda start: repeat(start, SECONDS / 5, 1), range(threads)))
        began = time.perf_counter()
        done = sum(pool.map(lambda start: repeat(start, SECONDS, len(images)), range(threads)))
        return done / (time.perf_counter() - began)


def row(name: str, work: Work, images: Sequence[np.ndarray], lanes: int, batch: int) -> None:
    if not images:
        return
    alone, loaded = 1000 / rate(work, images, 1, 1), rate(work, images, lanes, batch)
    print(f"| {name} | {alone:.2f} | {loaded:,.0f} |", flush=True)


def infer(backend: Backend, graph: str, images: Sequence[np.ndarray]) -> object:
    return backend.run(graph, {backend.bundle.manifest.graphs[graph].inputs[0].name: images}, threads=backend.lanes)


def main(bundle: Bundle, folders: Sequence[Path]) -> None:
    workloads = [(each.name, [np.fromfile(f, np.uint8) for f in islice(images_under(each), 200)]) for each in folders]
    print("| part | ms at batch 1 | images a second |\n|---|--:|--:|")
    for name in (name for name, candidate in BACKENDS.items() if candidate.kind == "gpu"):
        if backend := try_backends(bundle, name, None)[0]:
            with contextlib.closing(backend):
                for graph, known in known_answers(bundle).items():
                    row(
                        f"{name}, {graph}",
                        partial(infer, backend, graph),
                        list(known.inputs["coefficients"]),
                        backend.lanes,
                        backend.max_batch,
                    )
    for method in working_methods() if folders else ():
        rgb = RgbSwin(bundle, raced_backends()[0], method, cascade=False)
        for workload, files in workloads:
            row(f"nvJPEG ({method}) and the full model, {workload}", rgb.logits, files, rgb.lanes, rgb.max_batch)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="JPEGs for the nvJPEG rows")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    main(resolve(arguments.model), arguments.folders)
