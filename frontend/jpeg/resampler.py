"""A band to the model's grid: `out = Ry · (Q ⊙ C) · Rxᵀ` for each plane.

Each R is one banded matrix that holds the inverse DCT, chroma upsampling, the crop, Pillow's resize filter, the EXIF
flip and the forward DCT along its axis.
"""

import functools

import numpy as np

from ...common.jit import kernel, routine
from ..geometry import Span
from ..grain import NO_GRAIN, add_grain, grain
from ..spec import InputSpec, Scale
from .band import ZIGZAG, Band
from .intrinsics import TILE_COLUMNS, TILE_ROWS, copy_four, copy_one, load, multiply_tile, scale_row
from .matrices import Tiles, forward_tiles, pixel_tiles, plane_tiles

_POSITIONS = np.argsort(ZIGZAG @ (8, 1)).reshape(8, 8)  # frequencies -> zigzag position


def resample_band(band: Band, spec: InputSpec) -> np.ndarray:
    (rows, columns, transposed, _), bicubic = band.crop, spec.filter == "bicubic"
    grids = []
    for scale in spec.scales:
        grids.append(np.empty((*scale.grid, len(scale.selection)), np.float32))
        noise = grain(scale) if spec.grain else NO_GRAIN
        project(*band[1:], rows, columns, bicubic, *_plan(scale, transposed), noise, grids[-1])
    return grids[0] if len(grids) == 1 else np.concatenate(grids, axis=2)


@functools.lru_cache(maxsize=64)
def _plan(scale: Scale, transposed: bool) -> tuple[Tiles, Tiles, np.ndarray, tuple[int, int], bool]:
    """The forward DCT down and across the stored picture, and how to pick the selection from the planes."""
    rows, columns = scale.grid[:: -1 if transposed else 1]
    down, across = (forward_tiles(scale.block, scale.samples, blocks) for blocks in (rows, columns))
    height, width = len(down[0]) * TILE_COLUMNS, len(across[0]) * TILE_COLUMNS
    strides = (1, width) if transposed else (width, 1)
    offsets = np.array(scale.selection, np.int64) @ (height * width, *strides)
    in_fours = len(offsets) % 4 == 0 and bool((np.diff(offsets.reshape(-1, 4)) == 1).all())
    return down, across, offsets, (scale.samples * strides[0], scale.samples * strides[1]), in_fours


@routine
def _dequantize(
    values: np.ndarray, steps: np.ndarray, down: np.record, across: np.record, left: int, factors: np.ndarray,
    strip: np.ndarray,
) -> None:  # fmt: skip
    """One tile's width of a plane, from column `left`, as floats."""
    u = left % across.frequencies
    for column in range(TILE_COLUMNS):
        for v in range(down.frequencies):
            factors[v, column] = steps[_POSITIONS[v, u]]
        u = u + 1 if u + 1 < across.frequencies else 0
    v = 0
    for row in range(down.blocks * down.frequencies):
        scale_row(values, row * values.shape[1] + left, factors, v * TILE_COLUMNS, strip, row * TILE_COLUMNS)
        v = v + 1 if v + 1 < down.frequencies else 0


@routine
def _multiply_down(tiles: Tiles, strip: np.ndarray, left: int, out: np.ndarray) -> None:
    (ranges, matrix), width = tiles, out.shape[1]
    for row in range(0, len(out), TILE_ROWS):
        tile = row // TILE_COLUMNS
        start, depth = ranges[tile, 0], ranges[tile, 1] - ranges[tile, 0]
        at = tile * matrix.shape[1] * TILE_COLUMNS + row % TILE_COLUMNS
        multiply_tile(matrix, at, 1, TILE_COLUMNS, strip, start * TILE_COLUMNS, depth, out, row * width + left, width)


@routine
def _multiply_across(tiles: Tiles, half: np.ndarray, out: np.ndarray) -> None:
    (ranges, matrix), stride, width = tiles, half.shape[1], out.shape[1]
    for row in range(0, len(out), TILE_ROWS):
        for tile in range(len(ranges)):
            start, depth = ranges[tile, 0], ranges[tile, 1] - ranges[tile, 0]
            at, to = tile * matrix.shape[1] * TILE_COLUMNS, row * width + tile * TILE_COLUMNS
            multiply_tile(half, row * stride + start, stride, 1, matrix, at, depth, out, to, width)


@routine
def _select(planes: np.ndarray, offsets: np.ndarray, strides: tuple[int, int], in_fours: bool, out: np.ndarray) -> None:
    rows, columns, channels = out.shape
    for row in range(rows):
        for column in range(columns):
            corner, to = row * strides[0] + column * strides[1], (row * columns + column) * channels
            if in_fours:
                for channel in range(0, channels, 4):
                    copy_four(planes, corner + load(offsets, channel), out, to + channel)
            else:
                for channel in range(channels):
                    copy_one(planes, corner + load(offsets, channel), out, to + channel)


@kernel
def project(
    axes: np.ndarray, values: np.ndarray, quantizers: np.ndarray, rows: Span, columns: Span, bicubic: bool,
    down: Tiles, across: Tiles, offsets: np.ndarray, strides: tuple[int, int], in_fours: bool,
    noise: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    down, across = pixel_tiles(rows, bicubic, down), pixel_tiles(columns, bicubic, across)
    height, width = len(down[0]) * TILE_COLUMNS, len(across[0]) * TILE_COLUMNS
    factors, strip = np.empty((8, TILE_COLUMNS), np.float32), np.empty((values.shape[1], TILE_COLUMNS), np.float32)
    half, planes = np.empty((height, values.shape[2]), np.float32), np.empty((3, height, width), np.float32)
    planes[len(values) :] = 0  # gray has no chroma
    for plane in range(len(values)):
        y, x = axes[plane, 0], axes[plane, 1]
        tiles = plane_tiles(rows, y, down)
        for left in range(0, x.blocks * x.frequencies, TILE_COLUMNS):
            _dequantize(values[plane], quantizers[plane], y, x, left, factors, strip)
            _multiply_down(tiles, strip, left, half)
        _multiply_across(plane_tiles(columns, x, across), half, planes[plane])
    _select(planes, offsets, strides, in_fours, out)
    add_grain(noise, out.reshape(-1))
