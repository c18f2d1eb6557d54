"""The task `detect`: a whole image into its bucket, and a detector's outputs to boxes.

Every detector's graph takes `coefficients` [rows, columns, channels], padded with zeros below and to the right, and
`size`, the rows and columns that the image fills. For a fixed number of candidates it gives `scores` [n, classes],
`boxes` [n, 4] as left, top, right and bottom in shares of the image, and perhaps `masks` [n, side, side], each laid
over its box. A candidate whose scores are all 0 is an empty place. A graph may also take
`mask_threshold` [1], and then spends nothing on the masks of candidates that score less.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from ...common.errors import WrongTask
from ...frontend.spec import InputSpec
from ..backend import Arrays
from ..results import Detection, Detections, ModelInfo
from .task import DeclaredTensors, ReadImage, Task, TaskOptions, TensorOutputs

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
    from . import rle  # here, since the command line reads the table of tasks before it prints its help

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


class DetectOptions(TaskOptions):
    threshold: float = Field(default=0.5, ge=0, le=1, description="The lowest score to report")
    masks: bool = Field(default=False, description="Add each object's mask, where the model has them")

    def check(self, model: ModelInfo) -> None:
        if self.masks and not model.masks:
            raise WrongTask(f"{model.name} gives boxes but no masks; leave masks out, or use a Mask R-CNN")


def _detect(image: ReadImage, options: DetectOptions) -> Detections:
    manifest, threshold, masks = image.manifest, options.threshold, options.masks
    bucket = manifest.bucket(image.spec)
    inputs = padded(image.resample(image.spec), manifest.graphs[bucket].spec)
    if MASK_THRESHOLD in manifest.graphs[bucket].shapes:
        inputs = {**inputs, MASK_THRESHOLD: np.array([threshold if masks else NO_MASKS], np.float32)}
    outputs = image.infer(bucket, inputs)
    found = decode(outputs, manifest.labels, manifest.indices, image.width, image.height, threshold, masks)
    return image.answer(Detections, detections=found)


def _warm_up(model: ModelInfo) -> None:
    from . import rle

    if model.masks:
        rle.warm_up()


def _declare(model: ModelInfo) -> DeclaredTensors:
    return {
        "count": ("INT32", [-1]),
        "boxes": ("FP32", [-1, -1, 4]),
        "scores": ("FP32", [-1, -1]),
        "classes": ("INT32", [-1, -1]),
        "labels": ("BYTES", [-1, -1]),
        "size": ("INT32", [-1, 2]),
        **({"masks": ("BYTES", [-1, -1])} if model.masks else {}),
    }


def _stack(answers: Sequence[Detections]) -> dict[str, np.ndarray]:
    """Each image's row is padded to the longest."""
    counts = [len(answer.detections) for answer in answers]
    shape = len(answers), max(counts)
    boxes, scores = np.zeros((*shape, 4), np.float32), np.zeros(shape, np.float32)
    classes, labels, masks = np.full(shape, -1, np.int32), np.full(shape, "", object), np.full(shape, "", object)
    for row, answer in enumerate(answers):
        for column, found in enumerate(answer.detections):
            at = row, column
            boxes[at], scores[at], classes[at], labels[at] = found.box, found.score, found.index, found.label
            masks[at] = found.mask.counts if found.mask else ""
    return {
        "count": np.array(counts, np.int32),
        "boxes": boxes,
        "scores": scores,
        "classes": classes,
        "labels": labels,
        "size": np.array([(answer.height, answer.width) for answer in answers], np.int32),
        "masks": masks,
    }


DETECT = Task(
    name="detect",
    noun="a detector",
    summary="Find the objects",
    default_model="dct-detr-r50",
    options=DetectOptions,
    result=Detections,
    run=_detect,
    tensors=TensorOutputs(declare=_declare, run=_detect, stack=_stack),
    cost=8,
    warm_up=_warm_up,
)
