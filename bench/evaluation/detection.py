"""A detector's AP on a COCO data set, and its agreement with another detector."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from ...common.errors import ImageError
from ...common.text import loosely, stored_path
from ...runtime.model import Model
from ...runtime.results import Detection, Detections, ModelInfo
from ...training.detection.coco import Split
from ...training.detection.matching import review_objects
from ...training.detection.scores import Result, average_precision, coco_box, coco_results
from ...training.mistakes import Review
from ..errors import BadBenchData
from ..progress import Show

SURE, FOUND, OVERLAP = 0.7, 0.5, 0.5  # scores, and the least intersection over union


class DetectionEvaluation(Review):
    format_version: int = 1
    model: ModelInfo
    annotations: str
    images: int
    trained_on: int  # further images, which were left out since the model was trained on them
    precision: dict[str, dict[str, float]]  # by "box" and "mask", then by COCO's name for each figure
    unknown: list[str]  # categories with objects that the model has no label for; each counts with an AP of 0
    skipped: list[str]  # each image that was left out, and why


def evaluate(model: Model, split: Split, show: Show, trained_on: int = 0) -> tuple[DetectionEvaluation, list[Result]]:
    """The figures, and the entries of COCO's results file."""
    present = {split.categories[each.category] for picture in split.pictures for each in picture.instances}
    known = set(map(loosely, model.labels))
    unknown = sorted(name for name in present if loosely(name) not in known)
    if present and len(unknown) == len(present):
        raise BadBenchData(f"{model.name} has no label for any category of {split.file}, such as {unknown[0]!r}")
    masks, results, read, skipped = model.info.masks and split.has_masks, [], [], [*split.skipped]
    outcomes = model.detect_each((picture.path for picture in split.pictures), threshold=0, masks=masks)
    for done, (outcome, picture) in enumerate(zip(outcomes, split.pictures, strict=True)):
        show(f"detecting in {len(split.pictures)} images", done / len(split.pictures))
        if isinstance(outcome, ImageError):
            skipped.append(f"{picture.path.name!r}: {outcome}")
        else:
            read.append(picture)
            results += coco_results(split, picture, outcome.detections)
    if not read:
        raise BadBenchData(f"none of the {len(skipped)} images could be read, such as {skipped[0]}")
    split = replace(split, pictures=read)
    evaluation = DetectionEvaluation(
        **dict(review_objects(split, results)),
        trained_on=trained_on,
        model=model.info,
        annotations=stored_path(split.file),
        images=len(read),
        precision=average_precision(split, results, masks),
        unknown=unknown,
        skipped=skipped,
    )
    return evaluation, results


def same_objects(answers: Sequence[Detections], reference: Sequence[Detections]) -> float | None:
    """Of the objects that either side is sure of, the share that the other finds too, with the same label."""

    def among(found: Detection, others: Sequence[Detection]) -> bool:
        like: Any = [coco_box(each.box) for each in others if each.index == found.index and each.score >= FOUND]
        own: Any = [coco_box(found.box)]
        return bool(like) and bool(np.max(coco_mask.iou(like, own, [False])) >= OVERLAP)

    pairs = [pair for a, b in zip(answers, reference, strict=True) for pair in ((a, b), (b, a))]
    hits = [among(found, other.detections) for one, other in pairs for found in one.detections if found.score >= SURE]
    return sum(hits) / len(hits) if hits else None
