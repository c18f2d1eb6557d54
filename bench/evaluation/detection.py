"""A detector's AP on a COCO data set."""

from dataclasses import replace

from ...common.errors import ImageError
from ...common.text import loosely, stored_path
from ...runtime.model import Model
from ...runtime.results import ModelInfo
from ...training.detection.coco import Split
from ...training.detection.matching import review_objects
from ...training.detection.scores import Result, average_precision, coco_results
from ...training.mistakes import Review
from ..errors import BadBenchData
from ..progress import Show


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
