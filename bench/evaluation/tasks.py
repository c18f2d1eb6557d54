"""A run of `dcformer eval`, for whichever task the model has."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...hub.load import load
from ...hub.store import resolve
from ...runtime.bundle.folder import Bundle
from ...runtime.model import Model
from ...runtime.tasks.classify import CLASSIFY
from ...runtime.tasks.detect import DETECT
from ...runtime.tasks.table import TASKS
from ...training.detection.layouts import holds_annotations, is_coco
from ...training.mistakes import Review
from ..errors import BadBenchData
from ..progress import progress
from ..tables import Table
from . import classification, detection, tables
from .classes import true_classes
from .unseen import unseen_classes, unseen_objects


@dataclass(frozen=True)
class EvalOptions:
    data: Path
    model: str | None  # None: the default model of the task that the data is labelled for
    backend: str
    precision: str | None
    training_images: bool  # whether to score those too
    results: Path | None  # for COCO's results file

    def load(self, default: str) -> Model:
        return load(self.model or default, backend=self.backend, precision=self.precision)


@dataclass(frozen=True)
class EvaluatedTask[R: Review]:
    evaluate: Callable[[EvalOptions, Bundle | None], R]  # it leaves out the images that this bundle was trained on
    tables: Callable[[R], Iterable[Table | str]]


def evaluate(options: EvalOptions) -> tuple[Review, Iterable[Table | str]]:
    """The result, and the same as tables."""
    bundle = resolve(options.model) if options.model else None
    name = bundle.manifest.task if bundle else (DETECT if is_coco(options.data) else CLASSIFY).name
    if (task := EVALUATED.get(name)) is None:
        raise BadBenchData(f"expected {' or '.join(TASKS[each].noun for each in EVALUATED)}, got {options.model}")
    result = task.evaluate(options, None if options.training_images else bundle)
    return result, task.tables(result)


def _classifier(options: EvalOptions, trained: Bundle | None) -> classification.Evaluation:
    if options.results:
        raise BadBenchData("--results needs a detector, and a data set in COCO's format")
    folder, files, trained_on = unseen_classes(options.data, trained)
    with options.load(CLASSIFY.default_model) as model, progress() as show:
        return classification.evaluate(model, true_classes(folder, files, model.labels), show, trained_on)


def _detector(options: EvalOptions, trained: Bundle | None) -> detection.DetectionEvaluation:
    (split, trained_on), file = unseen_objects(options.data, trained), options.results
    if file and (not file.parent.is_dir() or (file.exists() and holds_annotations(file))):
        raise BadBenchData(f"cannot write {file}: its folder is missing, or it holds a data set's annotations")
    with options.load(DETECT.default_model) as model, progress() as show:
        result, entries = detection.evaluate(model, split, show, trained_on)
    if file:
        file.write_text(json.dumps(entries), encoding="utf-8")
    return result


EVALUATED: dict[str, EvaluatedTask[Any]] = {
    CLASSIFY.name: EvaluatedTask(_classifier, tables.of_classification),
    DETECT.name: EvaluatedTask(_detector, tables.of_detection),
}
