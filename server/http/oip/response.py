"""Output tensors to the body of a response."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic_core import to_json

from .request import Inference, OutputParameters

VERSION = "1"  # a name has one bundle at a time
DTYPES = {"FP32": np.dtype("<f4"), "INT32": np.dtype("<i4"), "BYTES": np.dtype(object)}
_DATATYPES = {dtype: name for name, dtype in DTYPES.items()}


def serialize(
    model: str, inference: Inference, wanted: Mapping[str, OutputParameters], tensors: Mapping[str, np.ndarray]
) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if any output is binary."""
    outputs: list[dict[str, Any]] = []
    binary: list[bytes] = []
    for name, asked in wanted.items():
        tensor = tensors[name]
        output = {"name": name, "datatype": _DATATYPES[tensor.dtype], "shape": tensor.shape}
        if inference.parameters.binary_data_output if asked.binary_data is None else asked.binary_data:
            binary.append(_binary(tensor))
            outputs.append({**output, "parameters": {"binary_data_size": len(binary[-1])}})
        else:
            outputs.append({**output, "data": tensor.ravel().tolist()})
    head = to_json({"model_name": model, "model_version": VERSION, "id": inference.id, "outputs": outputs})
    return b"".join([head, *binary]), len(head) if binary else None


def _binary(tensor: np.ndarray) -> bytes:
    if tensor.dtype != object:
        return tensor.tobytes()
    return b"".join(len(text).to_bytes(4, "little") + text for text in map(str.encode, tensor.flat))
