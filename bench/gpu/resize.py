"""Crop, orientation and antialiased bicubic resize of a batch of pictures of any sizes, as one Triton kernel."""

# Triton reads the annotations itself, and its tensors are no Python types.
# ruff: noqa: ANN001, ANN202
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false, reportOperatorIssue=false

import triton
import triton.language as tl
from torch import Tensor

from ...frontend.spec import InputSpec
from ...runtime.backends.cuda.triton.launch import Launch
from .nvjpeg import GpuPicture

FIELDS = tl.constexpr(10)
TILE = tl.constexpr(32)
STEP = tl.constexpr(64)


def table_row(picture: GpuPicture, spec: InputSpec) -> list[float]:
    """What the kernel needs to know of one picture. It is read from memory, so one CUDA graph fits all sizes."""
    turn = picture.orientation
    row: list[float] = [picture.address, picture.pitch, picture.plane, turn > 4]
    for side, flipped in ((picture.height, turn in (3, 4, 6, 7)), (picture.width, turn in (2, 3, 7, 8))):
        resized = int(spec.resize * side / min(picture.height, picture.width))
        start, length = spec.margin(resized) * side / resized, spec.crop * side / resized
        row += (int(side), side - start, -length) if flipped else (int(side), start, length)
    return row


def resize(table: Tensor, picks: Tensor, patches: Tensor, side: int) -> Launch:
    """Fills `patches`, [batch, grid, grid, side * side * 3], with level-shifted RGB of the pictures picked."""
    size = patches.shape[1] * side
    return Launch(
        _resize, len(patches) * 3 * triton.cdiv(size, TILE.value) ** 2, (table, picks, patches, size, side), {}
    )


@triton.jit
def _axis(fields, places, SIZE: tl.constexpr):
    """The centre of each output among the source's pixels, the filter's stretch, and the pixels that it reaches."""
    side, start, step = tl.load(fields).to(tl.int32), tl.load(fields + 1), tl.load(fields + 2) / SIZE
    centres = (start + (tl.minimum(places, SIZE - 1) + 0.5) * step - 0.5).to(tl.float32)
    stretch = tl.maximum(tl.abs(step), 1.0).to(tl.float32)
    first = tl.maximum(tl.min(centres) - 2 * stretch, 0.0).to(tl.int32) // 16 * 16
    return centres, 1 / stretch, first, tl.minimum((tl.max(centres) + 2 * stretch).to(tl.int32) + 1, side)


@triton.jit
def _cubic(distance):
    x = tl.abs(distance)
    return tl.where(x < 1, (1.5 * x - 2.5) * x * x + 1, tl.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0.0))


@triton.jit
def _resize(table, picks, out, SIZE: tl.constexpr, SIDE: tl.constexpr):
    tiles: tl.constexpr = (SIZE + TILE - 1) // TILE
    at = tl.program_id(0)
    image, colour = at // (3 * tiles * tiles), at // (tiles * tiles) % 3
    down, across = at // tiles % tiles * TILE + tl.arange(0, TILE), at % tiles * TILE + tl.arange(0, TILE)
    fields = table + tl.load(picks + image) * FIELDS
    source = (tl.load(fields) + colour * tl.load(fields + 2)).to(tl.int64).to(tl.pointer_type(tl.uint8))
    source = tl.multiple_of(source, 16)
    pitch = tl.load(fields + 1).to(tl.int32) // 16 * 16
    ys, y_scale, top, bottom = _axis(fields + 4, down, SIZE)
    xs, x_scale, left, right = _axis(fields + 7, across, SIZE)
    total = tl.zeros((TILE, TILE), tl.float32)
    weight = tl.zeros((TILE, TILE), tl.float32)
    for x in range(left, right, STEP):
        columns = tl.multiple_of(x, 16) + tl.arange(0, STEP)
        strip = tl.zeros((TILE, STEP), tl.float32)
        sums = tl.zeros((TILE,), tl.float32)
        for y in range(top, bottom, STEP):
            rows = y + tl.arange(0, STEP)
            pixels = tl.load(
                source + tl.minimum(rows, bottom - 1)[:, None] * pitch + columns[None, :], (columns < pitch)[None, :], 0
            )
            taps = tl.where((rows < bottom)[None, :], _cubic((rows[None, :] - ys[:, None]) * y_scale) * y_scale, 0.0)
            strip = tl.dot(taps.to(tl.float16), pixels.to(tl.float16) - 128, strip)
            sums += tl.sum(taps, 1)
        mix = tl.where((columns < right)[:, None], _cubic((columns[:, None] - xs[None, :]) * x_scale) * x_scale, 0.0)
        total = tl.dot(strip.to(tl.float16), mix.to(tl.float16), total)
        weight += sums[:, None] * tl.sum(mix, 0)[None, :]
    transposed = tl.load(fields + 3) != 0
    row = tl.where(transposed, across[None, :], down[:, None])
    column = tl.where(transposed, down[:, None], across[None, :])
    patch = (image * (SIZE // SIDE) + row // SIDE) * (SIZE // SIDE) + column // SIDE
    to = ((patch * SIDE + row % SIDE) * SIDE + column % SIDE) * 3 + colour
    tl.store(out + to, tl.clamp(total / weight, -128.0, 127.0), (row < SIZE) & (column < SIZE))
