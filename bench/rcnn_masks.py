"""Measures the time and memory to encode 100 masks of a 12 MP photo: `python -m dcformer.bench.rcnn_masks`."""

import timeit
import tracemalloc
from functools import partial

import numpy as np

from ..runtime.tasks.detect import MAX_DETECTIONS, decode

WIDTH, HEIGHT, SIDE = 4032, 3024, 28


def main() -> None:
    y, x = np.indices((SIDE, SIDE))
    places = {"scores": np.ones((MAX_DETECTIONS, 1)), "boxes": np.tile([0.0, 0, 1, 1], (MAX_DETECTIONS, 1))}
    for name, cells in ("discs", np.hypot(x - SIDE / 2, y - SIDE / 2) < SIDE / 2), ("stripes, the worst", y % 2):
        outputs = places | {"masks": np.tile(cells.astype(np.float32), (MAX_DETECTIONS, 1, 1))}
        encode = partial(decode, outputs, ["thing"], (), WIDTH, HEIGHT, threshold=0, masks=True)
        seconds = np.median(timeit.repeat(encode, number=1, repeat=7))
        tracemalloc.start()
        encode()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(f"{name}: {seconds * 1000:.0f} ms, {peak / 1e6:.1f} MB at the peak")


if __name__ == "__main__":
    main()
