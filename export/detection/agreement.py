"""How far two detectors find the same objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from ...runtime.results import Detection

SURE, FOUND, OVERLAP = 0.7, 0.5, 0.5  # scores, and the least intersection over union
Objects = Sequence[Detection]  # of one image


def same_objects(answers: Sequence[Objects], reference: Sequence[Objects]) -> float | None:
    """Of the objects that either side is sure of, the share that the other finds too, with the same label."""

    def sized(objects: Objects) -> Any:
        return [[left, top, right - left, bottom - top] for left, top, right, bottom in (each.box for each in objects)]

    def among(found: Detection, others: Objects) -> bool:
        like = [each for each in others if each.index == found.index and each.score >= FOUND]
        return bool(like) and bool(np.max(coco_mask.iou(sized(like), sized([found]), [False])) >= OVERLAP)

    pairs = [pair for a, b in zip(answers, reference, strict=True) for pair in ((a, b), (b, a))]
    hits = [among(found, other) for one, other in pairs for found in one if found.score >= SURE]
    return sum(hits) / len(hits) if hits else None
