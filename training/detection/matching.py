"""Matches detections with the labelled objects, for the list of mistakes and the confusion matrix."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from ..mistakes import Outcome, Review, review
from .coco import Picture, Split
from .scores import Result, coco_box

SCORE, OVERLAP = 0.5, 0.5  # the service's default threshold, and the intersection over union of AP50
BACKGROUND = "(background)"  # the truth of a false detection, and the answer for a missed object


def review_objects(split: Split, results: Sequence[Result]) -> Review:
    sure = defaultdict(list)
    for result in sorted(results, key=lambda result: -result["score"]):
        if result["score"] >= SCORE:
            sure[result["image_id"]].append(result)
    places = {category: place for place, category in enumerate(split.categories)}
    outcomes = [each for picture in split.pictures for each in _outcomes(picture, sure[picture.id], places)]
    return review([*split.categories.values(), BACKGROUND], outcomes)


def _outcomes(picture: Picture, results: list[Result], places: dict[int, int]) -> Iterator[Outcome]:
    """Each detection, the surest first, takes an object of its own class; those that are left then take any."""
    path, objects, background = Path(picture.name), picture.instances, len(places)
    found: Any = [result["bbox"] for result in results]
    labelled: Any = [coco_box(each.box) for each in objects]
    overlaps = np.reshape(coco_mask.iou(found, labelled, [each.crowd for each in objects]), (len(found), len(objects)))
    left, missed = dict(enumerate(results)), dict(enumerate(objects))
    for any_class in False, True:
        for row, result in list(left.items()):
            category = result["category_id"]
            near = [
                column
                for column, each in missed.items()
                if overlaps[row, column] >= OVERLAP and (each.category == category or (any_class and not each.crowd))
            ]
            if near:
                column = max(near, key=lambda column: (not objects[column].crowd, overlaps[row, column]))
                del left[row]
                if not objects[column].crowd:  # a detection in a crowd is neither right nor wrong
                    yield Outcome(path, places[missed.pop(column).category], places[category], result["score"])
    yield from (Outcome(path, background, places[each["category_id"]], each["score"]) for each in left.values())
    yield from (Outcome(path, places[each.category], background, None) for each in missed.values() if not each.crowd)
