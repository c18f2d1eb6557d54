"""Tokens to bytes, each by its own values. So nothing is calibrated, and nothing clips."""

import math
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from .....common.jit import routine, subroutine
from .....common.llvm import I8, I32, I64, Builder, Value, pick, split, write
from .steps import Place
from .tiles import CHUNK, MAX_ROWS, SHORT_SUMS, tile_height
from .vectors import (
    INTS,
    ISA,
    PANEL,
    PANEL_BYTES,
    ROUNDER,
    address,
    fma,
    instruction,
    larger,
    largest,
    load,
    load_real,
    maximum,
    real,
    smaller,
    splat,
    store_real,
    vector,
)

MIDDLE = ISA.middle
# With short sums, a column has two for each group: one takes the first two of every four inputs, and one the others.
GROUP = 64  # inputs, at most
LENGTH = 127  # the Euclidean length that one sum's inputs can have, in steps from the middle
OFFSETS = 4 * MAX_ROWS  # without short sums, each row's offset lies this far after its step


def group_size(inputs: int) -> int:
    return max(size for size in range(CHUNK, GROUP + 1, CHUNK) if inputs % size == 0) if SHORT_SUMS else inputs


def rounding_length(group: int) -> float:
    """The most that rounding adds to the length of one sum's operands."""
    return math.sqrt(group / 2) / 2


_REACH = LENGTH - rounding_length(GROUP) - 0.01


class Quantize(NamedTuple):
    source: Place  # float32 [rows, width]
    rows: int
    width: int
    group: int
    target: Place  # for each tile of rows, uint8 [width / 16, height, 16]
    steps: Place  # float32 [groups, MAX_ROWS]


@instruction(types.void, address, address, vector)
def _store_chunks(builder: Builder, at: Value, stride: Value, rounded: Value) -> None:
    for n, chunk in enumerate(split(builder, builder.bitcast(rounded, INTS), CHUNK)):
        write(builder, at, builder.trunc(chunk, ir.VectorType(I8, CHUNK)), builder.mul(stride, I64(n)))


@instruction(real, vector)
def _larger_sum(builder: Builder, value: Value) -> Value:
    """Of the first two lanes of every four, and of the others."""
    while value.type.count > 4:
        value = builder.fadd(*split(builder, value, value.type.count // 2))
    value = builder.fadd(value, pick(builder, (1, 0, 3, 2), value))
    return builder.extract_element(maximum(builder, value, pick(builder, (2, 3, 0, 1), value)), I32(0))


@routine
def _measure_length(source: int, size: int, step: int) -> None:
    squares = splat(1e-32)
    for at in range(source, source + size, PANEL_BYTES):
        squares = fma(load(at), load(at), squares)
    store_real(step, np.sqrt(_larger_sum(squares)) * np.float32(1 / _REACH))


@routine
def _measure_range(source: int, size: int, step: int) -> None:
    """Zero is one of the levels, or GELU's many near-zeros would all be rounded the same way."""
    low = high = splat(0)
    for at in range(source, source + size, PANEL_BYTES):
        low, high = smaller(low, load(at)), larger(high, load(at))
    below = largest(0 - low)
    store_real(step + OFFSETS, below)
    store_real(step, (largest(high) + below + np.float32(1e-20)) * np.float32(1 / 254))


@routine
def _round(source: int, size: int, step: int, target: int, stride: int) -> None:
    inverse, zero = np.float32(1) / load_real(step), np.float32(MIDDLE)
    if not SHORT_SUMS:
        zero = np.ceil(load_real(step + OFFSETS) * inverse)
        store_real(step + OFFSETS, (np.float32(MIDDLE) - zero) * load_real(step))
    for at in range(source, source + size, PANEL_BYTES):
        _store_chunks(target, stride, fma(load(at), inverse, zero + np.float32(ROUNDER)))
        target += stride * (PANEL // CHUNK)


_measure = _measure_length if SHORT_SUMS else _measure_range


@subroutine
def quantize(_: int, step: Quantize) -> None:
    first, groups, size = 0, step.width // step.group, 4 * step.group
    while first < step.rows:
        height = tile_height(step.rows - first)
        for row in range(first, first + height):
            for group in range(groups):
                _measure(step.source + (row * groups + group) * size, size, step.steps + 4 * (group * MAX_ROWS + row))
        for row in range(first, first + height):
            tile = step.target + first * step.width + (row - first) * CHUNK
            for group in range(groups):
                source, at = step.source + (row * groups + group) * size, step.steps + 4 * (group * MAX_ROWS + row)
                _round(source, size, at, tile + group * step.group * height, height * CHUNK)
        first += height
