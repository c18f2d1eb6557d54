"""A convolutional network's other steps, on maps of bytes: its first pixels, its pooling and its padding."""

from typing import NamedTuple

from llvmlite import ir
from numba import types

from .....common.jit import subroutine
from .....common.llvm import F32, I8, I32, Builder, Value, apply, broadcast, read, write
from .steps import Place
from .vectors import REGISTER_BYTES, ROUNDER, address, instruction, maximum, minimum

BYTES = ir.VectorType(I8, REGISTER_BYTES)
CHANNELS = 64  # every map's are a multiple of this
BLOCK = 12  # coefficients in a block of 2×2 pixels
COLOURS = ir.VectorType(F32, 16)  # a block's, and four to spare
STEM_PADDING = (2, 1)  # blocks before and after


class MaxPool(NamedTuple):
    """The largest of each 3×3, at a stride of 2, for rows `first` to `end` of the target."""

    source: Place
    top: int  # the row that the source starts at
    rows: int
    columns: int
    channels: int
    first: int
    end: int
    target: Place


class Clear(NamedTuple):
    target: Place
    size: int  # bytes in a run
    runs: int
    pitch: int


class ToPixels(NamedTuple):
    """Blocks of coefficients to their RGB bytes, for rows `first` to `end` of a target that has the stem's padding."""

    source: Place
    pitch: int
    rows: int
    columns: int
    first: int
    end: int
    matrix: Place  # `COLOURS` for the padding, for zero coefficients, and for each coefficient
    target: Place


@instruction(types.void, *[address] * 7)
def _largest_of_nine(builder: Builder, target: Value, *lines: Value) -> None:
    """At the addresses of three rows, and the offsets of three columns."""
    best, *others = (read(builder, row, BYTES, column) for row in lines[:3] for column in lines[3:])
    for other in others:
        best = apply(builder, "umax", best, other)
    write(builder, target, best)


@instruction(types.void, address)
def _clear_register(builder: Builder, at: Value) -> None:
    write(builder, at, BYTES(0))


def _store_colours(builder: Builder, at: Value, colours: Value) -> None:
    clipped = minimum(builder, maximum(builder, colours, COLOURS(0)), COLOURS(255))
    rounded = builder.bitcast(builder.fadd(clipped, COLOURS(ROUNDER)), ir.VectorType(I32, COLOURS.count))
    write(builder, at, builder.trunc(rounded, ir.VectorType(I8, COLOURS.count)))


@instruction(types.void, address, address)
def _padding(builder: Builder, matrix: Value, target: Value) -> None:
    _store_colours(builder, target, read(builder, matrix, COLOURS))


@instruction(types.void, address, address, address)
def _inverse_dct(builder: Builder, block: Value, matrix: Value, target: Value) -> None:
    colours, *waves = (read(builder, matrix, COLOURS, 4 * COLOURS.count * n) for n in range(1, BLOCK + 2))
    for n, wave in enumerate(waves):
        coefficient = broadcast(builder, read(builder, block, F32, 4 * n), COLOURS.count)
        colours = apply(builder, "fmuladd", coefficient, wave, colours)
    _store_colours(builder, target, colours)


@subroutine
def max_pool(_: int, step: MaxPool) -> None:
    across, pitch = (step.columns + 1) // 2, step.columns * step.channels
    for row in range(step.first, step.end):
        level = step.source + (2 * row - step.top) * pitch
        above, below = level - pitch * (row > 0), level + pitch * (2 * row + 1 < step.rows)
        for column in range(across):
            for channel in range(0, step.channels, REGISTER_BYTES):
                middle = 2 * column * step.channels + channel
                left = middle - step.channels * (column > 0)
                right = middle + step.channels * (2 * column + 1 < step.columns)
                target = step.target + (row * across + column) * step.channels + channel
                _largest_of_nine(target, above, level, below, left, middle, right)


@subroutine
def clear(_: int, step: Clear) -> None:
    for run in range(step.runs):
        for at in range(0, step.size, REGISTER_BYTES):
            _clear_register(step.target + run * step.pitch + at)


@subroutine
def to_pixels(_: int, step: ToPixels) -> None:
    (before, after), target = STEM_PADDING, step.target
    for row in range(step.first - before, step.end - before):
        for column in range(-before, step.columns + after):
            if 0 <= row < step.rows and 0 <= column < step.columns:
                _inverse_dct(step.source + row * step.pitch + 4 * BLOCK * column, step.matrix, target)
            else:
                _padding(step.matrix, target)
            target += BLOCK
