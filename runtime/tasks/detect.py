"""A whole image into its bucket, and a detector's outputs to boxes.

Every detector's graph takes `coefficients` [rows, columns, channels], padded with zeros below and to the right, and
`size`, the rows and columns that the image fills. For a fixed number of candidates it gives `scores` [n, classes],
`boxes` [n, 4] as left, top, right and bottom in shares of the image, and perhaps `masks` [n, side, side], each laid
over its box. A candidate whose scores are all 0 is an empty place. A graph may also take
`mask_threshold` [1], and then spends nothing on the masks of candidates that score less.
"""

from collections.abc import Sequence
from concurrent.futures import Future

import numpy as np

from ...common.errors import BadOption, WrongTask
from ...frontend.image import Header
from ...frontend.sources import Source
from ...frontend.spec import InputSpec
from ..backend import Arrays, Device
from ..bundle.folder import Bundle
from ..model import Model, Stopwatch
from ..results import Detection, Detections
from ..scheduling.workers import Workers
from . import rle

MAX_DETECTIONS = 100
MASK_THRESHOLD = "mask_threshold"
NO_MASKS = 2.0  # a threshold that no score reaches


def padded(coefficients: np.ndarray, bucket: InputSpec) -> Arrays:
    """A graph's inputs for one image."""
    rows, columns, _ = coefficients.shape
    filled = np.zeros(bucket.shape, coefficients.dtype)
    filled[:rows, :columns] = coefficients
    return {"coefficients": filled, "size": np.array([rows, columns], np.int32)}


def decode(
    outputs: Arrays,
    labels: Sequence[str],
    indices: Sequence[int],
    width: int,
    height: int,
    threshold: float,
    masks: bool,
) -> list[Detection]:
    """Only the detections that are kept get a mask."""
    classes: list[int] = outputs["scores"].argmax(1).tolist()
    scores = outputs["scores"].max(1).astype(float)
    boxes = (outputs["boxes"].astype(float).clip(0, 1) * (width, height, width, height)).round(2)
    kept: list[int] = [
        n for n in np.argsort(-scores, kind="stable").tolist() if scores[n] >= threshold and scores[n] > 0
    ]
    return [
        Detection(
            index=indices[classes[n]] if indices else classes[n],
            label=labels[classes[n]],
            score=scores[n],
            box=tuple(boxes[n]),
            mask=rle.encode(outputs["masks"][n], tuple(boxes[n]), width, height) if masks else None,
        )
        for n in kept[:MAX_DETECTIONS]
    ]


class Detector(Model):
    def __init__(self, bundle: Bundle, device: Device, workers: Workers | None = None) -> None:
        super().__init__(bundle, device, workers)
        if self.info.masks:
            rle.warm_up()

    def start_detect(self, image: Source, threshold: float = 0.5, masks: bool = False) -> Future[Detections]:
        if not 0 <= threshold <= 1:
            raise BadOption(f"expected a threshold from 0 to 1, got {threshold}")
        if masks and not self.info.masks:
            raise WrongTask(f"{self.name} gives boxes but no masks; leave masks out, or use a Mask R-CNN")

        def answer(header: Header, spec: InputSpec, spectrum: object, watch: Stopwatch) -> Detections:
            manifest = self.bundle.manifest
            bucket = manifest.bucket(spec)
            inputs = padded(self.front_end.resample(spectrum, spec), manifest.graphs[bucket].spec)
            if MASK_THRESHOLD in manifest.graphs[bucket].shapes:
                inputs = {**inputs, MASK_THRESHOLD: np.array([threshold if masks else NO_MASKS], np.float32)}
            watch.lap("resample")
            outputs = self.device.submit(bucket, inputs, self._workers.share())
            watch.lap("infer")
            found = decode(outputs, self.labels, manifest.indices, header.width, header.height, threshold, masks)
            watch.lap("decode")
            return Detections(
                model=self.name, width=header.width, height=header.height, detections=found, timings=watch.timings
            )

        return self._start(image, answer)
