"""Box and mask AP, by pycocotools."""

import contextlib
import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ...common.text import loosely
from ...runtime.results import Detection
from .coco import Picture, Split
from .regions import Box, to_rle

Result = dict[str, Any]  # an entry of COCO's results file
FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl")


def coco_results(split: Split, picture: Picture, detections: Iterable[Detection]) -> list[Result]:
    """Categories go by name, since a data set may number them its own way. Objects of any other kind are left out."""
    ids = {loosely(name): number for number, name in split.categories.items()}
    results = []
    for found in detections:
        category = found.index if split.categories.get(found.index) == found.label else ids.get(loosely(found.label))
        if category is None:
            continue
        result = {"image_id": picture.id, "category_id": category, "bbox": coco_box(found.box), "score": found.score}
        results.append(result | ({"segmentation": found.mask.model_dump()} if found.mask else {}))
    return results


def average_precision(split: Split, results: Sequence[Result], masks: bool = False) -> dict[str, dict[str, float]]:
    """`FIGURES` from 0 to 1, under "box" and, if asked for and labelled, "mask". One with no objects is left out."""
    kinds = {"box": "bbox"} | ({"mask": "segm"} if masks and split.has_masks else {})
    with contextlib.redirect_stdout(io.StringIO()):
        return {name: _evaluate(split, results, kind) for name, kind in kinds.items()}


def _evaluate(split: Split, results: Sequence[Result], kind: Any) -> dict[str, float]:
    numbers = {picture.id: number for number, picture in enumerate(split.pictures)}
    truth, found = [], []
    for number, picture in enumerate(split.pictures):
        for each in picture.instances:
            entry = {"image_id": number, "category_id": each.category, "area": each.area, "bbox": coco_box(each.box)}
            if kind == "segm":  # an object with no outline cannot be judged, so its box is ignored as a crowd is
                entry["segmentation"] = to_rle(each.region or _outline(each.box), picture.width, picture.height)
            truth.append(entry | {"iscrowd": int(each.crowd or (kind == "segm" and not each.region))})
    for result in results:
        area = coco_mask.area(result["segmentation"]) if kind == "segm" else result["bbox"][2] * result["bbox"][3]
        found.append(result | {"image_id": numbers[result["image_id"]], "area": area})
    evaluation = COCOeval(_indexed(split, truth), _indexed(split, found), kind)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return {name: float(value) for name, value in zip(FIGURES, evaluation.stats, strict=False) if value >= 0}


def _indexed(split: Split, annotations: list[Result]) -> COCO:
    """Not through `loadRes`, which fails on no results. Ids start at 1, since a match with id 0 counts as none."""
    dataset: Any = {
        "images": [{"id": n, "width": each.width, "height": each.height} for n, each in enumerate(split.pictures)],
        "categories": [{"id": number} for number in split.categories],
        "annotations": [annotation | {"id": number} for number, annotation in enumerate(annotations, 1)],
    }
    coco = COCO()
    coco.dataset = dataset
    coco.createIndex()
    return coco


def coco_box(box: Box) -> list[float]:
    left, top, right, bottom = box
    return [round(number, 2) for number in (left, top, right - left, bottom - top)]


def _outline(box: Box) -> tuple[np.ndarray]:
    left, top, right, bottom = box
    return (np.array([(left, top), (right, top), (right, bottom), (left, bottom)]),)
