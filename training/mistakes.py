"""What a model got wrong: each mistake, and the confusion matrix."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from ..common.text import stored_path

LISTED = 20  # in a terminal; the JSON has them all


class Outcome(NamedTuple):
    """Of one image, or of one object in it. `truth` and `answer` are positions among the labels."""

    path: Path
    truth: int
    answer: int
    score: float | None  # of the answer; a missed object has none


class Mistake(BaseModel):
    path: str
    truth: str
    answer: str
    score: float | None


class Confusion(BaseModel):
    labels: list[str]
    counts: list[tuple[int, int, int]]  # truth, answer, and how often; the rest of the matrix is 0

    def matrix(self, most: int) -> tuple[list[str], list[list[int]]]:
        """Names and rows. Of over `most` classes, those with the fewest mistakes share the last row and column."""
        wrong = Counter[int]()
        for truth, answer, count in self.counts:
            for index in truth, answer:
                wrong[index] += count * (truth != answer)
        kept = sorted(wrong if len(wrong) <= most else (index for index, _ in wrong.most_common(most - 1)))
        names = [self.labels[index] for index in kept] + [f"({len(wrong) - len(kept)} others)"] * (len(wrong) > most)
        places, rows = {index: place for place, index in enumerate(kept)}, [[0] * len(names) for _ in names]
        for truth, answer, count in self.counts:
            rows[places.get(truth, -1)][places.get(answer, -1)] += count
        return names, rows


class Review(BaseModel):
    mistakes: list[Mistake]  # the surest first
    confusion: Confusion


def review(labels: Sequence[str], outcomes: Iterable[Outcome]) -> Review:
    outcomes = sorted(outcomes, key=lambda each: -(each.score or 0))
    mistakes = [
        Mistake(path=stored_path(path), truth=labels[truth], answer=labels[answer], score=score)
        for path, truth, answer, score in outcomes
        if truth != answer
    ]
    counts = Counter((each.truth, each.answer) for each in outcomes)
    confusion = Confusion(labels=list(labels), counts=sorted((*pair, count) for pair, count in counts.items()))
    return Review(mistakes=mistakes, confusion=confusion)
