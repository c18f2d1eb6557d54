"""DETR on RGB pixels, from a file's bytes to its boxes. Run as a module, it serves one over HTTP."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ...models.detr.coco import CATEGORIES
from ...models.detr.preset import DETR_R50
from ...runtime.results import Detection, Detections
from ...runtime.tasks.detect import decode
from ...runtime.tasks.task import Stopwatch
from . import pixels
from .runtimes import TUNED, Mode, Runtime, open_network
from .service import serve_baseline

SPEC = DETR_R50.spec


def resized(picture: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """[1, rows, columns, 3]"""
    return np.array(picture.resize(size, Image.Resampling.BILINEAR))[None]


def detections(outputs: Sequence[np.ndarray], width: int, height: int, threshold: float) -> list[Detection]:
    named: dict[str, np.ndarray] = dict(zip(("scores", "boxes"), outputs, strict=True))
    return decode(named, list(CATEGORIES.values()), list(CATEGORIES), width, height, threshold, masks=False)


class RgbDetector:
    def __init__(self, graph: Path, runtime: Runtime, mode: Mode) -> None:
        self._tuned = mode in TUNED
        self._network = open_network(graph, runtime, mode)
        self._network(np.zeros((1, 64, 64, 3), np.uint8))

    def detect(self, data: bytes, /, threshold: float = 0.5) -> Detections:
        watch = Stopwatch()
        picture = pixels.opened(data)
        width, height = pixels.upright_size(picture)
        size = pixels.whole_size(width, height, SPEC.resize, SPEC.longest)
        watch.lap("probe")
        picture = pixels.decoded(picture, min(size) if self._tuned else None)
        watch.lap("read")
        batch = resized(picture, size)
        watch.lap("resample")
        outputs = self._network(batch)
        watch.lap("infer")
        found = detections(outputs, width, height, threshold)
        watch.lap("decode")
        return Detections(model="rgb", width=width, height=height, detections=found, timings=watch.timings)

    def close(self) -> None:
        del self._network


if __name__ == "__main__":
    serve_baseline("detect", RgbDetector)
