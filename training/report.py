"""A run's report on its validation set."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from .mistakes import LISTED, Outcome, Review, review

FORMAT_VERSION = 1
REPORT = "report.json"
CHART = "confusion.png"


def mistake_lines(found: Review) -> list[str]:
    if not found.mistakes:
        return []
    lines = ["", f"Mistakes, the surest first: {len(found.mistakes)}; {REPORT} has them all."]
    for each in found.mistakes[:LISTED]:
        score = "" if each.score is None else f" ({each.score:.2f})"
        lines.append(f"  {each.path}: {each.truth}, taken for {each.answer}{score}")
    return lines


class ClassScore(BaseModel):
    label: str
    images: int
    correct: int
    taken_for: str | None  # the commonest wrong answer


class RunReport(Review):
    format_version: int = FORMAT_VERSION


class DetectionReport(RunReport):
    precision: dict[str, dict[str, float]]  # by "box" and "mask", then by COCO's name for each figure


class ClassificationReport(RunReport):
    accuracy: float
    classes: list[ClassScore]

    @classmethod
    def of(cls, labels: Sequence[str], outcomes: Sequence[Outcome]) -> "ClassificationReport":
        given = [Counter[int]() for _ in labels]
        for _, truth, answer, _ in outcomes:
            given[truth][answer] += 1
        classes = [
            ClassScore(
                label=labels[index],
                images=counts.total(),
                correct=counts[index],
                taken_for=next((labels[answer] for answer, _ in counts.most_common(2) if answer != index), None),
            )
            for index, counts in enumerate(given)
        ]
        accuracy = sum(score.correct for score in classes) / len(outcomes)
        return cls(accuracy=accuracy, classes=classes, **dict(review(labels, outcomes)))

    def lines(self) -> list[str]:
        correct, images = (sum(getattr(score, name) for score in self.classes) for name in ("correct", "images"))
        rows = [*self.classes, ClassScore(label="all classes", images=images, correct=correct, taken_for=None)]
        width = min(max(len(row.label) for row in rows), 40)
        lines = [f"{'class':<{width}}  accuracy  {'correct':>13}  most often taken for"]
        for row in rows:
            share = f"{row.correct / row.images:.1%}" if row.images else "-"
            count = f"{row.correct}/{row.images}"
            lines.append(f"{row.label:<{width}}  {share:>8}  {count:>13}  {row.taken_for or ''}".rstrip())
        return lines + mistake_lines(self)


class LabelScore(BaseModel):
    label: str
    images: int  # that have it
    given: int  # to which the model gives it
    correct: int


class MultiLabelReport(RunReport):
    """A label is given where its score is over 0.5."""

    accuracy: float  # the share of images that get just their own labels
    labels: list[LabelScore]

    @classmethod
    def of(
        cls, labels: Sequence[str], paths: Sequence[Path], truths: np.ndarray, scores: np.ndarray
    ) -> "MultiLabelReport":
        """`truths` and `scores` are [images, labels]."""
        given, none = scores > 0.5, len(labels)
        outcomes = [
            Outcome(paths[n], label if truths[n, label] else none, label, float(scores[n, label]))
            if given[n, label]
            else Outcome(paths[n], label, none, None)
            for n, label in np.argwhere(given | truths).tolist()
        ]
        counts = zip(labels, *(each.sum(0).tolist() for each in (truths, given, truths & given)), strict=True)
        return cls(
            accuracy=float((given == truths).all(1).mean()),
            labels=[LabelScore(label=name, images=has, given=gets, correct=both) for name, has, gets, both in counts],
            **dict(review([*labels, "(no label)"], outcomes)),
        )

    def lines(self) -> list[str]:
        width = min(max(len("label"), *(len(row.label) for row in self.labels)), 40)
        lines = [f"{'label':<{width}}  precision  recall  images"]
        for row in self.labels:
            precision, recall = (f"{row.correct / count:.1%}" if count else "-" for count in (row.given, row.images))
            lines.append(f"{row.label:<{width}}  {precision:>9}  {recall:>6}  {row.images:>6}")
        return [*lines, f"All labels are right on {self.accuracy:.1%} of the images.", *mistake_lines(self)]
