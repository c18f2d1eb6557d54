"""RGB pixels to coefficients in torch (equations 1 and 2): for training, and for the `pixels` entry of a bundle."""

import functools
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..frontend.dct import LEVEL_SHIFT, block_matrix
from ..frontend.spec import InputSpec, Scale


@functools.lru_cache(maxsize=32)
def _matrix(scale: Scale, side: int) -> np.ndarray:
    return np.ascontiguousarray(block_matrix(scale, side).reshape(len(scale.selection), -1).T, np.float32)


def _transformed(pixels: Tensor, matrix: Tensor, side: int) -> Tensor:
    """Colour transform, DCT and selection as one matrix multiply, on [batch, height, width, 3]."""
    rows, columns = pixels.shape[1] // side, pixels.shape[2] // side
    blocks = (pixels - LEVEL_SHIFT).reshape(-1, rows, side, columns, side * 3).transpose(2, 3)
    return blocks.reshape(-1, rows, columns, side**2 * 3) @ matrix


def _mode(filter: str) -> str:
    """torch has only two of Pillow's filters."""
    return filter if filter == "bilinear" else "bicubic"


def pixel_size(spec: InputSpec) -> tuple[int, int]:
    """The height and width that the front end resizes the crop to, for its finest scale."""
    (rows, columns, _), side = spec.shape, max(scale.samples for scale in spec.scales)
    return rows * side, columns * side


def to_coefficients(images: Tensor, spec: InputSpec) -> Tensor:
    """Crops [batch, 3, height, width], from 0 to 255, to float32 [batch, rows, columns, channels].

    They are resized for each scale that needs it. A spec of the whole image takes its grid from them.
    """
    if not spec.crop:
        spec = spec.with_grid(*(length // spec.scales[0].samples for length in images.shape[2:]))
    grids = []
    with torch.autocast(images.device.type, enabled=False):  # in 16 bits, DC's rounding would drown the rest
        for scale in spec.scales:
            pixels, size = images.float(), [blocks * scale.samples for blocks in scale.grid]
            if list(images.shape[2:]) != size:
                pixels = F.interpolate(pixels, size, mode=_mode(spec.filter), antialias=True).round()
            matrix = torch.as_tensor(_matrix(replace(scale, grid=(1, 1)), scale.samples), device=images.device)
            grids.append(_transformed(pixels.permute(0, 2, 3, 1), matrix, scale.samples))
    return torch.cat(grids, -1) if len(grids) > 1 else grids[0]


def _resize_matrix(pixels: int, samples: int, filter: str) -> Tensor:
    return F.interpolate(torch.eye(pixels)[None, None], (pixels, samples), mode=_mode(filter), antialias=True)[0, 0]


class _Scale(nn.Module):
    matrix: Tensor
    down: Tensor | None
    across: Tensor | None

    def __init__(self, scale: Scale, side: int, fed: int, filter: str) -> None:
        """A block is `fed` pixels a side, and is transformed at `side`. Runtimes lack the resize, but not products."""
        super().__init__()
        self.side = side
        self.register_buffer("matrix", torch.from_numpy(_matrix(scale, side)))
        for name, blocks in zip(("down", "across"), scale.grid, strict=True):
            self.register_buffer(name, None if fed == side else _resize_matrix(blocks * fed, blocks * side, filter))

    def forward(self, pixels: Tensor) -> Tensor:
        if self.down is not None and self.across is not None:
            pixels = ((pixels.transpose(2, 3) @ self.across).transpose(1, 3) @ self.down).permute(0, 3, 1, 2)
        return _transformed(pixels, self.matrix, self.side)


class BlockTransform(nn.Module):
    """[batch, height, width, 3], from 0 to 255, to [batch, rows, columns, channels]."""

    def __init__(self, spec: InputSpec, side: int | None = None) -> None:
        """`side` is the size of a block in the pixels that will be fed; by default, the spec's largest."""
        super().__init__()
        fed = self.side = side or max(scale.block for scale in spec.scales)
        self.size = (spec.shape[0] * fed, spec.shape[1] * fed)
        self.scales = nn.ModuleList(_Scale(scale, min(scale.block, fed), fed, spec.filter) for scale in spec.scales)

    def forward(self, pixels: Tensor) -> Tensor:
        pixels = pixels.float()
        grids = [scale(pixels) for scale in self.scales]
        return torch.cat(grids, -1) if len(grids) > 1 else grids[0]
