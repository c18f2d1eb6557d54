"""A stand-in for the noise of rounding pixels to 8 bits, which pretrained weights have come to rely on.

Resampled coefficients never pass through pixels, so their fine chroma is smoother than any that the weights have
seen, and Swin's first normalisation magnifies the difference. A fixed pattern of the same strength restores it.
"""

import functools

import numpy as np

from ..common.jit import routine
from .dct import block_matrix
from .spec import Scale

_AMPLITUDE = 0.7  # of one level; over a half, as a decoder and a resize each round
_FLAT = 0.0005  # gray pictures and flat areas have no such noise, so it fades out for coefficients below this
NO_GRAIN = np.empty(0, np.float32)


@functools.lru_cache(maxsize=16)
def grain(scale: Scale) -> np.ndarray:
    """The pattern for one grid, flattened."""
    matrix = block_matrix(scale, scale.samples).reshape(len(scale.selection), -1)
    random = np.random.RandomState(0)  # unlike `default_rng`, its numbers are the same in every NumPy release
    noise = random.uniform(-_AMPLITUDE, _AMPLITUDE, (*scale.grid, matrix.shape[1]))
    return np.einsum("ijp,kp->ijk", noise, matrix).astype(np.float32).ravel()


@routine
def add_grain(noise: np.ndarray, values: np.ndarray) -> None:
    for index in range(len(noise)):
        values[index] += noise[index] * min(abs(values[index]) * np.float32(1 / _FLAT), np.float32(1))
