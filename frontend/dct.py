"""The fixed linear maps between RGB pixels and block DCT coefficients."""

import numpy as np

from .spec import Scale

LEVEL_SHIFT = 128
RGB_TO_YCBCR = np.array(  # JFIF; applied to level-shifted RGB, it gives level-shifted YCbCr
    [
        [0.299, 0.587, 0.114],
        [-0.299 / 1.772, -0.587 / 1.772, 0.5],
        [0.5, -0.587 / 1.402, -0.114 / 1.402],
    ]
)
YCBCR_TO_RGB = np.linalg.inv(RGB_TO_YCBCR)


def dct_matrix(size: int) -> np.ndarray:
    """The orthonormal DCT-II as [frequency, position]."""
    frequency, position = np.ogrid[:size, :size]
    matrix = np.sqrt(2 / size) * np.cos(np.pi * frequency * (2 * position + 1) / (2 * size))
    matrix[0] /= np.sqrt(2)
    return matrix


def block_matrix(scale: Scale, side: int) -> np.ndarray:
    """Colour transform, DCT and selection of one level-shifted RGB block, as [channel, row, column, colour].

    `side` is the block's size in pixels: `scale.block`, or `scale.samples` for the smaller picture.
    """
    plane, v, u = np.array(scale.selection).T
    dct = dct_matrix(side)
    return scale.block / side * np.einsum("ky,kx,kc->kyxc", dct[v], dct[u], RGB_TO_YCBCR[plane])
