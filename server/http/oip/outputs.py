"""Which of a task's tensors a request asks for, and with which options."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....runtime.model import Model
from ....runtime.tasks.classify import best_classes
from ....runtime.tasks.task import TaskOptions
from .request import BadInference, Inference, OutputParameters

Wanted = dict[str, OutputParameters]


def wanted(model: Model, inference: Inference) -> Wanted:
    known = model.task.tensors.declare(model.info)
    asked = {output.name: output.parameters or OutputParameters() for output in inference.outputs}
    for name, parameters in asked.items():
        if name not in known:
            raise BadInference(f"expected outputs of {model.name} ({', '.join(known)}), got {name[:40]!r}")
        if parameters.classification and name != model.task.tensors.class_scores:
            raise BadInference(f"{model.name} is {model.task.noun}, so leave classification out")
    return asked or dict.fromkeys(known, OutputParameters())


def options(model: Model, inference: Inference, asked: Wanted) -> TaskOptions:
    fields = model.task.options.model_fields
    given = inference.parameters.model_dump(include={"threshold"}, exclude_unset=True)
    if unknown := given.keys() - fields:
        raise BadInference(f"{model.name} is {model.task.noun}, so leave {unknown.pop()} out")
    return model.task.options.of(**given, **{name: True for name in asked if name in fields})


def tensors(model: Model, asked: Wanted, answers: Sequence[Any]) -> dict[str, np.ndarray]:
    stacked = model.task.tensors.stack(answers)
    for name, parameters in asked.items():
        if parameters.classification:
            stacked[name] = _best_as_text(stacked[name], model.labels, parameters.classification)
    return stacked


def _best_as_text(scores: np.ndarray, labels: Sequence[str], count: int) -> np.ndarray:
    return np.array([[f"{row[n]:f}:{n}:{labels[n]}" for n in best_classes(row, count)] for row in scores], object)
