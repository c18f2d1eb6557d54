"""A model's accuracy on a folder of classes."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict

from ...common.errors import ImageError
from ...common.text import stored_path
from ...runtime.model import Model
from ...runtime.results import ModelInfo
from ...training.mistakes import Outcome, Review, review
from ..errors import BadBenchData
from ..progress import Show
from .quality import STORED_AS_SENT_ON, Accuracy, SkippedImage, TopClasses, full_model_share


class ClassAccuracy(BaseModel):
    index: int
    label: str
    images: int
    top1: float
    top5: float


class Evaluation(Review, Accuracy):
    model_config = ConfigDict(serialize_by_alias=True)

    format_version: int = 1
    model: ModelInfo
    images: int  # those that were answered; the figures are over them
    trained_on: int  # further images, which were left out since the model was trained on them
    full_model_share: Annotated[float, STORED_AS_SENT_ON]
    classes: list[ClassAccuracy]
    skipped: list[SkippedImage]


def evaluate(model: Model, truths: Mapping[Path, int], show: Show, trained_on: int = 0) -> Evaluation:
    by_class: defaultdict[int, list[TopClasses]] = defaultdict(list)
    skipped, outcomes, binary = [], [], len(model.labels) == 1
    labels = [*model.labels, f"not {model.labels[0]}"] if binary else model.labels
    for done, (outcome, file) in enumerate(zip(model.classify_each(truths), truths, strict=True)):
        show(f"classifying {len(truths)} images", done / len(truths))
        if isinstance(outcome, ImageError):
            skipped.append(SkippedImage(path=stored_path(file), error=str(outcome)))
        else:
            answer = TopClasses.of(outcome).yes_or_no() if binary else TopClasses.of(outcome)
            by_class[truths[file]].append(answer)
            outcomes.append(Outcome(file, truths[file], answer.classes[0], answer.score))
    if not by_class:
        raise BadBenchData(f"none of the {len(skipped)} images could be read; {skipped[0].path}: {skipped[0].error}")

    def of_class(index: int, answers: list[TopClasses]) -> ClassAccuracy:
        own = Accuracy.of(answers, [index] * len(answers))
        return ClassAccuracy(index=index, label=labels[index], images=len(answers), top1=own.top1, top5=own.top5)

    answers = [answer for group in by_class.values() for answer in group]
    overall = Accuracy.of(answers, [index for index, group in by_class.items() for _ in group])
    return Evaluation(
        **overall.model_dump(),
        **dict(review(labels, outcomes)),
        model=model.info,
        trained_on=trained_on,
        images=len(answers),
        full_model_share=full_model_share(answers),
        classes=[of_class(index, by_class[index]) for index in sorted(by_class)],
        skipped=skipped,
    )
