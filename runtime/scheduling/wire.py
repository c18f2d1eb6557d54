"""Copies an input to where a device reads it, in the type that it travels in."""

import numpy as np

from ...common.jit import kernel


@kernel
def _halve(halves: np.ndarray, singles: np.ndarray) -> None:
    """Both arrays hold bit patterns. NumPy's own cast takes ten times as long, which is a GPU's time for the model."""
    for at in range(len(singles)):
        bits = singles[at]
        size = np.int32(min(bits & 0x7FFFFFFF, 0x477FE000))  # saturates, so that no infinity reaches the model
        half = np.int32(size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13  # new exponent bias; ties to even
        halves[at] = (half if half >= 0x400 else 0) | (bits >> 16 & 0x8000)  # below 2⁻¹⁴ it becomes zero


def put(target: np.ndarray, source: np.ndarray) -> None:
    """`target[...] = source`, for a contiguous `target`."""
    if target.shape == source.shape and (target.dtype, source.dtype) == (np.float16, np.float32):
        _halve(target.reshape(-1, copy=False).view(np.uint16), source.ravel().view(np.int32))  # pyright: ignore[reportCallIssue]
    else:
        np.copyto(target, source)
