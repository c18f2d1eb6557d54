"""Which of a task's tensors a request asks for, and those tensors as the body of a response."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic_core import to_json

from ....common.errors import BadOption
from ....runtime.model import Model
from ....runtime.tasks.classify import best_classes
from ....runtime.tasks.task import TaskOptions
from .request import BadInference, Inference, OutputParameters

VERSION = "1"  # a name has one bundle at a time
DTYPES = {"FP32": np.dtype("<f4"), "INT32": np.dtype("<i4"), "BYTES": np.dtype(object)}
_DATATYPES = {dtype: name for name, dtype in DTYPES.items()}

Wanted = dict[str, OutputParameters]


def wanted_outputs(model: Model, inference: Inference) -> Wanted:
    known = model.task.tensors.declare(model.info)
    asked = {output.name: output.parameters or OutputParameters() for output in inference.outputs}
    for name, parameters in asked.items():
        if name not in known:
            raise BadInference(f"expected outputs of {model.name} ({', '.join(known)}), got {name[:40]!r}")
        if parameters.classification and name != model.task.tensors.class_scores:
            raise BadInference(f"{model.name} is {model.task.noun}, so leave classification out")
    return asked or dict.fromkeys(known, OutputParameters())


def task_options(model: Model, inference: Inference, asked: Wanted) -> TaskOptions:
    """`top_k` is refused, since a tensor holds every class and the protocol has `classification` for it."""
    fields, given = model.task.options.model_fields, inference.parameters.model_extra or {}
    if unknown := given.keys() - (fields.keys() - {"top_k"}):
        raise BadInference(f"{model.name} is {model.task.noun}, so leave the parameter {unknown.pop()[:40]!r} out")
    try:
        return model.task.options.of(**given | {name: True for name in asked if name in fields})
    except BadOption as error:
        raise BadInference(str(error)) from None


def _tensors(model: Model, asked: Wanted, answers: Sequence[Any]) -> dict[str, np.ndarray]:
    stacked = model.task.tensors.stack(answers)
    for name, parameters in asked.items():
        if parameters.classification:
            stacked[name] = _best_as_text(stacked[name], model.labels, parameters.classification)
    return stacked


def _best_as_text(scores: np.ndarray, labels: Sequence[str], count: int) -> np.ndarray:
    return np.array([[f"{row[n]:f}:{n}:{labels[n]}" for n in best_classes(row, count)] for row in scores], object)


def serialize(model: Model, inference: Inference, wanted: Wanted, answers: Sequence[Any]) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if any output is binary."""
    outputs: list[dict[str, Any]] = []
    binary: list[bytes] = []
    tensors = _tensors(model, wanted, answers)
    for name, asked in wanted.items():
        tensor = tensors[name]
        output = {"name": name, "datatype": _DATATYPES[tensor.dtype], "shape": tensor.shape}
        if inference.parameters.binary_data_output if asked.binary_data is None else asked.binary_data:
            binary.append(_binary(tensor))
            outputs.append({**output, "parameters": {"binary_data_size": len(binary[-1])}})
        else:
            outputs.append({**output, "data": tensor.ravel().tolist()})
    about = {"model_name": model.name, "model_version": VERSION, "parameters": {"revision": model.info.revision}}
    head = to_json({**about, "id": inference.id, "outputs": outputs})
    return b"".join([head, *binary]), len(head) if binary else None


def _binary(tensor: np.ndarray) -> bytes:
    if tensor.dtype != object:
        return tensor.tobytes()
    return b"".join(len(text).to_bytes(4, "little") + text for text in map(str.encode, tensor.flat))
