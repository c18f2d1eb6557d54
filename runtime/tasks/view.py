"""A model's input, turned back into a picture."""

import base64
import functools
import io

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from ...frontend.dct import LEVEL_SHIFT, YCBCR_TO_RGB, block_matrix
from ...frontend.spec import Channel, InputSpec, Scale
from ..results import Answer
from .task import ReadImage, TaskOptions


class Kept(BaseModel):
    block: int = Field(description="A block has this many frequencies a side")
    frequencies: tuple[Channel, ...] = Field(description="Plane (Y, Cb, Cr), vertical and horizontal frequency")


class View(Answer):
    rows: int = Field(description="Of blocks")
    columns: int
    drafts: list[tuple[int, int]] = Field(description="Rows and columns of any cheaper passes, which come first")
    kept: list[Kept] = Field(description="One for each size of block that the model reads")
    png: str = Field(description="The inverse transform of the model's input, in base64")


def view_of(image: ReadImage, _: TaskOptions) -> View:
    """The picture that the model's input holds. Where there are several passes, it is the last one's."""
    manifest, spec, file = image.manifest, image.spec, io.BytesIO()
    Image.fromarray(picture(image.resample(spec), spec)).save(file, "PNG", compress_level=1)
    return image.answer(
        View,
        rows=spec.shape[0],
        columns=spec.shape[1],
        drafts=[manifest.graphs[step.graph].spec.shape[:2] for step in manifest.passes[:-1]],
        kept=[Kept(block=scale.block, frequencies=scale.selection) for scale in spec.scales],
        png=base64.b64encode(file.getvalue()).decode(),
    )


def picture(coefficients: np.ndarray, spec: InputSpec) -> np.ndarray:
    """8-bit RGB [height, width, 3], with every frequency that the model does not get at zero."""
    rows, columns, _ = coefficients.shape
    inverse = _inverse(spec.with_grid(1, 1).scales)
    side = inverse.shape[1]
    blocks = np.tensordot(coefficients, inverse, 1) + LEVEL_SHIFT  # [rows, columns, side, side, 3]
    return blocks.swapaxes(1, 2).reshape(rows * side, columns * side, 3).round().clip(0, 255).astype(np.uint8)


@functools.lru_cache(16)
def _inverse(scales: tuple[Scale, ...]) -> np.ndarray:
    """[channel, row, column, colour]. Scales repeat each other's frequencies, hence least squares.

    It is solved in YCbCr: the smallest RGB answer would put colour where only luma was kept.
    """
    side = max(scale.samples for scale in scales)
    forward = np.concatenate([block_matrix(scale, side) for scale in scales]) @ YCBCR_TO_RGB
    inverse = np.linalg.pinv(forward.reshape(len(forward), -1), 1e-6).T.reshape(forward.shape)
    return (inverse @ YCBCR_TO_RGB.T).astype(np.float32)
