"""Linear layers, in bytes and in float32."""

from typing import NamedTuple

import numpy as np

from .....common.jit import routine, subroutine
from .activation import activate
from .quantize import OFFSETS
from .steps import Place
from .tiles import CHUNK, FETCHING_TILES, SHORT_SUMS, byte_tile, float_tile, tile_height
from .vectors import PANEL, PANEL_BYTES, Vector, fma, larger, load, load_index, load_real, splat, store

SLICE = 32  # columns. Every width is a multiple of it, and attention takes its operands as [slices, tokens, SLICE]
SLICE_BYTES = 4 * SLICE
STORE, ACTIVATE, RELU, ADD = range(4)  # how a linear layer finishes


class Linear(NamedTuple):
    source: Place  # as `Quantize` left it, with its steps
    steps: Place
    rows: int
    inputs: int
    group: int
    weights: Place  # each panel is its bytes, then its columns' scales, scaled sums and biases
    outputs: int
    target: Place
    down: int  # bytes from one row of the target to the next
    across: int  # and from one slice
    finish: int
    table: Place  # the activation's, or for ADD the target's row for each of ours


class FloatLinear(NamedTuple):
    source: Place
    rows: int
    inputs: int
    weights: Place  # each panel is its biases, then [inputs, PANEL]
    outputs: int
    target: Place
    rectify: bool = False


@routine
def _dequantized(tile: int, offset: int, scales: Vector, sums: Vector, biases: Vector) -> Vector:
    return fma(load(tile), scales, biases if SHORT_SUMS else fma(sums, load_real(offset), biases))


@subroutine
def linear(tile: int, step: Linear) -> None:
    groups, chunks, weights = step.inputs // step.group, step.group // CHUNK, step.weights
    size = step.inputs * PANEL + SHORT_SUMS * groups * PANEL_BYTES
    share = (size + 3 * PANEL_BYTES) // FETCHING_TILES
    for column in range(0, step.outputs, PANEL):
        columns = weights + size
        ahead = following = columns + 3 * PANEL_BYTES
        out, row = step.target + column // SLICE * step.across + 4 * (column % SLICE), 0
        while row < step.rows:
            height = tile_height(step.rows - row)
            byte_tile(
                tile, height, groups, chunks, step.source + row * step.inputs, step.steps + 4 * row, weights, ahead
            )
            ahead = min(ahead + share, following + (FETCHING_TILES - 1) * share)
            scales, sums, biases = load(columns), load(columns + PANEL_BYTES), load(columns + 2 * PANEL_BYTES)
            rows, offsets = tile - row * PANEL_BYTES, step.steps + OFFSETS
            if step.finish == ACTIVATE:
                for n in range(row, row + height):
                    value = _dequantized(rows + n * PANEL_BYTES, offsets + 4 * n, scales, sums, biases)
                    store(out + n * step.down, activate(value, step.table))
            elif step.finish == ADD:
                for n in range(row, row + height):
                    at = out + load_index(step.table + 4 * n) * step.down
                    store(at, load(at) + _dequantized(rows + n * PANEL_BYTES, offsets + 4 * n, scales, sums, biases))
            else:
                floor = splat(0 if step.finish == RELU else -np.inf)
                for n in range(row, row + height):
                    value = _dequantized(rows + n * PANEL_BYTES, offsets + 4 * n, scales, sums, biases)
                    store(out + n * step.down, larger(floor, value))
            row += height
        weights = following


@subroutine
def float_linear(tile: int, step: FloatLinear) -> None:
    floor, down = splat(0 if step.rectify else -np.inf), 4 * step.inputs
    for panel in range(step.outputs // PANEL):
        row, biases = 0, step.weights + panel * (step.inputs + 1) * PANEL_BYTES
        while row < step.rows:
            height, left = tile_height(step.rows - row), step.source + row * down
            float_tile(tile, height, 1, step.inputs, left, 0, down, 4, biases + PANEL_BYTES, PANEL_BYTES)
            for n in range(height):
                value = larger(floor, load(tile + n * PANEL_BYTES) + load(biases))
                store(step.target + 4 * (row + n) * step.outputs + panel * PANEL_BYTES, value)
            row += height
