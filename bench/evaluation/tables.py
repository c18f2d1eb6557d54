"""The result of `dcformer eval` as tables and sentences."""

from collections.abc import Iterator, Sequence

from ...training.detection.scores import FIGURES
from ...training.mistakes import LISTED
from ..tables import Table, figure
from .classification import Evaluation
from .detection import DetectionEvaluation
from .quality import SkippedImage

MATRIX_CLASSES = 12  # so that it fits a terminal


def of_skipped(files: Sequence[SkippedImage]) -> Iterator[Table]:
    if files:
        rows = [(file.path, file.error) for file in files]
        yield Table(f"Left out of every figure: {len(files)}", ["file", "why"], rows, 2)


def _review(result: Evaluation | DetectionEvaluation) -> Iterator[Table | str]:
    names, counts = result.confusion.matrix(MATRIX_CLASSES)
    if names:
        yield Table(
            "Confusion matrix: a row for each true class, and a column for each answer",
            ["", *(f"({number})" for number in range(1, len(names) + 1))],
            [[f"({n}) {name}", *map(str, row)] for n, (name, row) in enumerate(zip(names, counts, strict=True), 1)],
        )
    if mistakes := result.mistakes:
        yield Table(
            f"Mistakes, the surest first: {len(mistakes)}" + ("; --json has them all" if mistakes[LISTED:] else ""),
            ["file", "truth", "answer", "score"],
            [(each.path, each.truth, each.answer, figure(each.score, ".2f")) for each in mistakes[:LISTED]],
            3,
        )
    if result.trained_on:
        yield f"Left out, since the model was trained on them: {result.trained_on} images. --all scores them too."


def of_classification(result: Evaluation) -> Iterator[Table | str]:
    """The totals come last, where a terminal still shows them after a thousand classes."""
    rows = [(str(c.index), c.label, str(c.images), f"{c.top1:.1%}", f"{c.top5:.1%}") for c in result.classes]
    yield Table("By class", ["index", "label", "images", "top-1", "top-5"], rows, 2)
    yield from _review(result)
    yield from of_skipped(result.skipped)
    shares = (f"{share:.1%}" for share in (result.top1, result.top5, result.calibration_error, result.full_model_share))
    yield Table(
        f"All classes, on {result.model.backend} in {result.model.precision}",
        ["model", "images", "left out", "top-1", "top-5", "calibration error", "needed the full model"],
        [(result.model.name, str(result.images), str(len(result.skipped)), *shares)],
    )


def of_detection(result: DetectionEvaluation) -> Iterator[Table | str]:
    yield from _review(result)
    if result.skipped:
        yield Table(f"Left out of every figure: {len(result.skipped)}", ["file"], [[why] for why in result.skipped])
    if result.unknown:
        yield f"The model has no label for these, so each has an AP of 0: {', '.join(result.unknown)}"
    yield Table(
        f"{result.model.name} on the {result.images} images of {result.annotations}, "
        f"on {result.model.backend} in {result.model.precision}",
        ["", *FIGURES],
        [(kind, *(figure(own.get(name), ".1%") for name in FIGURES)) for kind, own in result.precision.items()],
    )
