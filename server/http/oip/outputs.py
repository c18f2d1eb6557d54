"""What each task gives as tensors."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from ....frontend.sources import Source
from ....runtime.model import Model
from ....runtime.results import Detections
from ....runtime.tasks.classify import Classifier, Scores, best_classes
from .request import BadInference, Inference, OutputParameters
from .response import DTYPES

Wanted = dict[str, OutputParameters]


def declared(model: Model) -> dict[str, tuple[str, list[int]]]:
    """Each output's type and shape."""
    if isinstance(model, Classifier):
        return {"scores": ("FP32", [-1, len(model.labels)])}
    return {
        "count": ("INT32", [-1]),
        "boxes": ("FP32", [-1, -1, 4]),
        "scores": ("FP32", [-1, -1]),
        "classes": ("INT32", [-1, -1]),
        "labels": ("BYTES", [-1, -1]),
        "size": ("INT32", [-1, 2]),
        **({"masks": ("BYTES", [-1, -1])} if model.info.masks else {}),
    }


def wanted(model: Model, inference: Inference) -> Wanted:
    if isinstance(model, Classifier) and "threshold" in inference.parameters.model_fields_set:
        raise BadInference(f"{model.name} is a classifier, so leave threshold out")
    known = declared(model)
    asked = {output.name: output.parameters or OutputParameters() for output in inference.outputs}
    for name, parameters in asked.items():
        if name not in known:
            raise BadInference(f"expected outputs of {model.name} ({', '.join(known)}), got {name[:40]!r}")
        if parameters.classification and not isinstance(model, Classifier):
            raise BadInference(f"{model.name} is a detector, so leave classification out; ask for the output 'labels'")
    return asked or dict.fromkeys(known, OutputParameters())


def starter(model: Model, inference: Inference, asked: Wanted) -> Callable[[Source], Future[Any]]:
    if isinstance(model, Classifier):
        return model.start_scores
    return lambda image: model.start_detect(image, inference.parameters.threshold, "masks" in asked)


def tensors(model: Model, asked: Wanted, answers: Sequence[Any]) -> dict[str, np.ndarray]:
    if isinstance(model, Classifier):
        return {"scores": _scores(answers, model.labels, asked["scores"].classification)}
    return _detections(answers)


def _scores(answers: Sequence[Scores], labels: Sequence[str], count: int) -> np.ndarray:
    scores = np.array([answer.scores for answer in answers], DTYPES["FP32"])
    if not count:
        return scores
    return np.array([[f"{row[n]:f}:{n}:{labels[n]}" for n in best_classes(row, count)] for row in scores], object)


def _detections(answers: Sequence[Detections]) -> dict[str, np.ndarray]:
    """Each image's row is padded to the longest."""
    counts = [len(answer.detections) for answer in answers]
    shape = len(answers), max(counts)
    boxes, scores = np.zeros((*shape, 4), DTYPES["FP32"]), np.zeros(shape, DTYPES["FP32"])
    classes, labels, masks = np.full(shape, -1, DTYPES["INT32"]), np.full(shape, "", object), np.full(shape, "", object)
    for row, answer in enumerate(answers):
        for column, found in enumerate(answer.detections):
            at = row, column
            boxes[at], scores[at], classes[at], labels[at] = found.box, found.score, found.index, found.label
            masks[at] = found.mask.counts if found.mask else ""
    return {
        "count": np.array(counts, DTYPES["INT32"]),
        "boxes": boxes,
        "scores": scores,
        "classes": classes,
        "labels": labels,
        "size": np.array([(answer.height, answer.width) for answer in answers], DTYPES["INT32"]),
        "masks": masks,
    }
