"""A run's report on its validation set."""

from collections import Counter
from collections.abc import Sequence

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
