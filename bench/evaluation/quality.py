"""A classifier's accuracy, and its agreement with another classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import AliasChoices, BaseModel, Field

from ...runtime.results import Classification

BINS = 15
# The key that programs read in the JSON.
STORED_AS_SENT_ON = Field(validation_alias=AliasChoices("sent_on", "full_model_share"), serialization_alias="sent_on")


@dataclass(frozen=True, slots=True)
class TopClasses:
    classes: tuple[int, ...]  # the best five, best first
    score: float  # of the best
    passes: int | None = None  # unknown over HTTP

    @classmethod
    def of(cls, result: Classification) -> "TopClasses":
        return cls(tuple(p.index for p in result.predictions[:5]), result.predictions[0].score, result.passes)

    def yes_or_no(self) -> "TopClasses":
        """That of a model with one logit, as one of two classes: 0 for its label, and 1 for anything else."""
        return replace(self, classes=(0, 1)) if self.score >= 0.5 else TopClasses((1, 0), 1 - self.score, self.passes)


def calibration_error(scores: np.ndarray, right: np.ndarray) -> float:
    """Expected calibration error (Guo et al., 2017): the gap between score and accuracy, over bins of equal width."""
    bins = np.clip(np.ceil(scores * BINS).astype(int) - 1, 0, BINS - 1)
    return float(np.abs(np.bincount(bins, scores - right)).sum() / len(scores))


class Accuracy(BaseModel):
    top1: float
    top5: float
    calibration_error: float

    @classmethod
    def of(cls, answers: Sequence[TopClasses], truths: Sequence[int]) -> "Accuracy":
        pairs = list(zip(answers, truths, strict=True))
        right = np.array([answer.classes[0] == truth for answer, truth in pairs])
        return cls(
            top1=right.mean(),
            top5=sum(truth in answer.classes for answer, truth in pairs) / len(pairs),
            calibration_error=calibration_error(np.array([answer.score for answer in answers]), right),
        )


class Agreement(BaseModel):
    same_top_class: float
    top5_overlap: float  # the share of the reference's best five that are among these best five

    @classmethod
    def of(cls, answers: Sequence[TopClasses], reference: Sequence[TopClasses]) -> "Agreement":
        pairs = [(ours.classes, theirs.classes) for ours, theirs in zip(answers, reference, strict=True)]
        return cls(
            same_top_class=sum(ours[0] == theirs[0] for ours, theirs in pairs) / len(pairs),
            top5_overlap=sum(len({*ours} & {*theirs}) / len(theirs) for ours, theirs in pairs) / len(pairs),
        )


def full_model_share(answers: Sequence[TopClasses]) -> float:
    """The share of images that the draft was unsure of, and that needed the full model."""
    return sum((answer.passes or 1) > 1 for answer in answers) / len(answers)


class SkippedImage(BaseModel):
    path: str
    error: str


class Check(BaseModel):
    """A lower precision's answers, beside those of float32 for the same pixels."""

    images: int
    agreement: float | None  # the same top class, or the same objects; None where neither side found an object
    logit_error: float | None = None  # a classifier's, relative to the spread of the logits
    passes: bool
