"""Steps that pass over float32 tokens once or twice: norms, sums and means."""

from typing import NamedTuple

import numpy as np

from .....common.jit import subroutine
from .steps import Place
from .tiles import MAX_ROWS
from .vectors import PANEL_BYTES, fma, load, load_index, load_real, splat, store, store_real, total

MOMENTS_BYTES = 8 * MAX_ROWS


class Normalize(NamedTuple):
    """LayerNorm of rows that each join `pieces` of the source's."""

    source: Place
    order: Place  # int32 [rows, pieces]
    rows: int
    pieces: int
    width: int  # of a piece
    weights: Place  # the gains, the biases, and epsilon
    target: Place


class Add(NamedTuple):
    a: Place
    b: Place
    floats: int
    target: Place


class Average(NamedTuple):
    source: Place
    rows: int
    width: int
    target: Place


@subroutine
def normalize(moments: int, step: Normalize) -> None:
    span, pieces = 4 * step.width, step.pieces
    share, epsilon = np.float32(1 / (pieces * step.width)), load_real(step.weights + 2 * pieces * span)
    for row in range(step.rows):
        sums = squares = splat(0)
        for piece in range(row * pieces, (row + 1) * pieces):
            start = step.source + load_index(step.order + 4 * piece) * span
            for at in range(start, start + span, PANEL_BYTES):
                sums, squares = sums + load(at), fma(load(at), load(at), squares)
        mean = total(sums) * share
        store_real(moments + 8 * row, mean)
        store_real(moments + 8 * row + 4, total(squares) * share - mean * mean)
    for row in range(step.rows):
        scale = np.float32(1) / np.sqrt(max(load_real(moments + 8 * row + 4), np.float32(0)) + epsilon)
        offset = -scale * load_real(moments + 8 * row)
        for piece in range(pieces):
            start = step.source + load_index(step.order + 4 * (row * pieces + piece)) * span
            out, gains = step.target + (row * pieces + piece) * span, step.weights + piece * span
            for at in range(0, span, PANEL_BYTES):
                standard = fma(load(start + at), scale, offset)
                store(out + at, fma(standard, load(gains + at), load(gains + pieces * span + at)))


@subroutine
def add(_: int, step: Add) -> None:
    for at in range(0, 4 * step.floats, PANEL_BYTES):
        store(step.target + at, load(step.a + at) + load(step.b + at))


@subroutine
def average(_: int, step: Average) -> None:
    for at in range(0, 4 * step.width, PANEL_BYTES):
        sums = splat(0)
        for row in range(step.rows):
            sums = sums + load(step.source + 4 * row * step.width + at)
        store(step.target + at, sums * (1 / step.rows))
