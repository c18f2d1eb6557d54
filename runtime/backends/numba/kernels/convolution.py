"""Convolutions of maps. A map is uint8 [rows, columns, channels], its rows `pitch` bytes apart.

A step takes a run of pixels, counted row by row. A pitch of 0 means a buffer that holds that run alone.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from .....common.jit import routine, subroutine
from .....common.llvm import I8, I32, I64, Builder, Value, Variable, apply, pick, prefetch, read, recast, write
from .steps import Place
from .tiles import CHUNK, LINE, SHORT_SUMS, group_sums
from .vectors import ISA, LANES, REGISTER_BYTES, REGISTER_FLOATS, REGISTER_INTS, address, instruction, store_address

HEIGHT, REGISTERS = ISA.pixel_tile
WIDE = REGISTERS * LANES  # outputs in a panel
GROUP = 16  # inputs whose products share two short sums
COLUMN_BYTES = 3 * 4 * WIDE  # the scales and biases that follow a panel's weights
TOTALS_BYTES = HEIGHT * 4 * WIDE
MAX_PIXELS = 48 * HEIGHT  # that pass each panel before the next is taken
SMALL = 160 << 10  # weights that stay in the cache, so that pixels may as well be taken in the order of memory
PLACES_BYTES = 16 * MAX_PIXELS
BYTE, ONTO, FLOAT = range(3)  # how a convolution finishes: as bytes, added to those that are there, or as float32


class Convolve(NamedTuple):
    scratch: Place  # `PLACES_BYTES` and one pixel
    first: int
    pixels: int
    columns: int
    source: Place  # the corner of the first pixel's window, in a map that has its padding
    pitch: int
    inputs: int
    side: int
    stride: int
    weights: Place  # each panel is its bytes, then float32 scales, biases, and the scales of what ONTO finds
    outputs: int
    target: Place
    target_pitch: int
    finish: int


@routine
def panel_bytes(inputs: int) -> int:
    return inputs * WIDE + SHORT_SUMS * inputs // GROUP * 4 * WIDE + COLUMN_BYTES


def _finish(builder: Builder, finish: int, sums: list[Value], at: Value, columns: Value) -> None:
    def column(kind: int, n: int) -> Value:
        return read(builder, columns, REGISTER_FLOATS, (kind * REGISTERS + n) * REGISTER_BYTES)

    def scaled(integers: Value, scales: Value, rest: Value) -> Value:
        return apply(builder, "fmuladd", builder.sitofp(integers, REGISTER_FLOATS), scales, rest)

    values = [scaled(total, column(0, n), column(1, n)) for n, total in enumerate(sums)]
    if finish == FLOAT:
        for n, value in enumerate(values):
            write(builder, at, value, n * REGISTER_BYTES)
        return
    if finish == ONTO:
        there = read(builder, at, ir.VectorType(I8, WIDE))
        for n, channels in enumerate(ISA.packed_order.reshape(REGISTERS, LANES)):
            picks = np.pad(channels[:, None], ((0, 0), (0, 3)), constant_values=WIDE).ravel().tolist()
            values[n] = scaled(
                recast(builder, pick(builder, picks, there, there.type(0)), I32), column(2, n), values[n]
            )
    write(builder, at, ISA.pack(builder, values))


@instruction(types.void, *[address] * 9)
def pixel_tile(
    builder: Builder, totals: Value, places: Value, side: Value, pitch: Value, across: Value, panel: Value,
    ahead: Value, offset: Value, finish: Value,
) -> None:  # fmt: skip
    """`HEIGHT` pixels by one panel. Saturating to a byte is the ReLU.

    `places` holds each pixel's window and target. A window is `side` lines of `across` bytes.
    """
    windows = [read(builder, places, I64, 16 * row) for row in range(HEIGHT)]
    weights, coming, line, along = (Variable(builder, start) for start in (panel, ahead, I64(0), I64(0)))
    cells = [[(row * REGISTERS + n) * REGISTER_BYTES for n in range(REGISTERS)] for row in range(HEIGHT)]

    def target(row: int) -> Value:
        return builder.add(read(builder, places, I64, 16 * row + 8), offset)

    def next_chunk() -> list[Value]:
        prefetch(builder, coming.advance(LINE))
        at = builder.add(line.get(), along.advance(CHUNK))
        ended = builder.icmp_signed("==", along.get(), across)
        line.advance(builder.select(ended, pitch, I64(0)))
        along.set(builder.select(ended, I64(0), along.get()))
        return [builder.add(window, at) for window in windows]

    for row in range(HEIGHT):
        prefetch(builder, target(row), locality=3)
    inputs = builder.mul(side, across)
    if SHORT_SUMS:  # no registers are left for the totals
        write(builder, totals, ir.VectorType(I32, HEIGHT * WIDE)(0))
        with cgutils.for_range(builder, builder.udiv(inputs, I64(GROUP))):
            sums = group_sums(builder, REGISTERS, I64(GROUP // CHUNK), next_chunk, HEIGHT, weights)
            for cell, value in zip(chain(*cells), chain(*sums), strict=True):
                write(builder, totals, builder.add(read(builder, totals, REGISTER_INTS, cell), value), cell)
        sums = [[read(builder, totals, REGISTER_INTS, cell) for cell in row] for row in cells]
    else:
        sums = group_sums(builder, REGISTERS, builder.udiv(inputs, I64(CHUNK)), next_chunk, HEIGHT, weights)
    for kind in (BYTE, ONTO, FLOAT):
        with builder.if_then(builder.icmp_signed("==", finish, I64(kind))):
            for row, registers in enumerate(sums):
                _finish(builder, kind, registers, target(row), weights.get())


@subroutine
def convolve(totals: int, step: Convolve) -> None:
    across, depth, places = step.side * step.inputs, 4 if step.finish == FLOAT else 1, step.scratch
    size, fetched = panel_bytes(step.side * across), step.side * across // CHUNK * LINE
    at_once = 4 * HEIGHT if size * (step.outputs // WIDE) <= SMALL else MAX_PIXELS
    row, column = step.first // step.columns, step.first % step.columns
    for start in range(0, step.pixels, at_once):
        pixels = min(at_once, step.pixels - start)
        for n in range(pixels):
            window, out = (start + n) * step.inputs, (start + n) * step.outputs * depth
            if step.pitch:
                window = step.stride * (row * step.pitch + column * step.inputs)
            if step.target_pitch:
                out = row * step.target_pitch + column * step.outputs
            store_address(places + 16 * n, step.source + window)
            store_address(places + 16 * n + 8, step.target + out)
            row, column = (row, column + 1) if column + 1 < step.columns else (row + 1, 0)
        for n in range(pixels, (pixels + HEIGHT - 1) // HEIGHT * HEIGHT):
            store_address(places + 16 * n, step.source)
            store_address(places + 16 * n + 8, places + PLACES_BYTES)
        for panel in range(step.outputs // WIDE):
            here, offset = step.weights + panel * size, panel * WIDE * depth
            for n in range(0, pixels, HEIGHT):
                ahead = here + size + min(n // HEIGHT * fetched, size)
                pixel_tile(totals, places + 16 * n, step.side, step.pitch, across, here, ahead, offset, step.finish)
