"""Attention, in float32.

Scores are kept as [key, query], for a panel of queries at a time, so that the softmax runs down the lanes and never
across them. They arrive in powers of two.
"""

from typing import NamedTuple

import numpy as np

from .....common.jit import routine, subroutine
from .linear import SLICE, SLICE_BYTES
from .steps import Place
from .tiles import float_tile, tile_height
from .vectors import (
    LANES,
    PANEL,
    PANEL_BYTES,
    ROUNDER,
    Vector,
    fma,
    larger,
    load,
    load_real,
    splat,
    store,
    times_two_to,
    transpose,
)


class Attend(NamedTuple):
    """A plane is one slice of columns for all tokens, as [tokens, SLICE]. A head's planes follow each other."""

    queries: Place
    rows: int  # how many queries
    query_plane: int  # bytes
    keys: Place
    values: Place
    area: int  # how many keys
    key_plane: int
    heads: int
    slices: int  # in a head
    planes: int  # from one head to the next
    biases: Place  # [heads, panels of queries, area, PANEL], or 0
    scratch: Place
    target: Place  # [count, width]
    width: int


def scratch_bytes(head: int, area: int) -> int:
    return (head + area + 4) * PANEL_BYTES


@routine
def _exp2(x: Vector) -> Vector:
    """For x <= 0, within 1e-4 of itself. The floor keeps denormals, which are slow, out of what follows."""
    x = larger(x, -60)
    rounded = x + ROUNDER
    part = x - (rounded - ROUNDER)
    return times_two_to(fma(fma(fma(part, 0.0551716, 0.2426111), part, 0.693261), part, 0.9999281), rounded)


@routine
def _softmax(scores: int, biases: int, keys: int, shares: int) -> None:
    """In place, but for the division: each query's reciprocal of its sum goes to `shares`."""
    top, sums = splat(-np.inf), splat(0)
    for at in range(0, keys * PANEL_BYTES, PANEL_BYTES):
        score = load(scores + at)
        if biases:
            score = score + load(biases + at)
            store(scores + at, score)
        top = larger(top, score)
    for at in range(scores, scores + keys * PANEL_BYTES, PANEL_BYTES):
        power = _exp2(load(at) - top)
        store(at, power)
        sums = sums + power
    store(shares, 1 / sums)


@subroutine
def attend(tile: int, step: Attend) -> None:
    asking, offered, depth = step.query_plane, step.key_plane, step.slices * SLICE
    turned = shares = step.scratch  # a panel of queries as [depth, PANEL], and later the softmax's divisors
    scores, biases = turned + depth * PANEL_BYTES, step.biases
    for head in range(step.heads):
        queries, keys = step.queries + head * step.planes * asking, step.keys + head * step.planes * offered
        values = step.values + head * step.planes * offered
        for first in range(0, step.rows, PANEL):
            for column in range(0, depth, LANES):
                corner = queries + column // SLICE * asking + first * SLICE_BYTES + 4 * (column % SLICE)
                for n in range(0, PANEL, LANES):
                    transpose(corner + n * SLICE_BYTES, SLICE_BYTES, turned + column * PANEL_BYTES + 4 * n, PANEL_BYTES)
            key = 0
            while key < step.area:
                height, out, left = tile_height(step.area - key), scores + key * PANEL_BYTES, keys + key * SLICE_BYTES
                float_tile(out, height, step.slices, SLICE, left, offered, SLICE_BYTES, 4, turned, PANEL_BYTES)
                key += height
            _softmax(scores, biases, step.area, shares)
            biases += step.area * PANEL_BYTES if biases else 0
            for column in range(0, depth, PANEL):
                right, query = values + column // SLICE * offered + 4 * (column % SLICE), 0
                out, end = (
                    step.target + 4 * (first * step.width + head * depth + column),
                    min(PANEL, step.rows - first),
                )
                while query < end:
                    height = tile_height(end - query)
                    float_tile(tile, height, 1, step.area, scores + 4 * query, 0, 4, PANEL_BYTES, right, SLICE_BYTES)
                    for n in range(query, query + height):
                        mixed = load(tile + (n - query) * PANEL_BYTES) * load_real(shares + 4 * n)
                        store(out + 4 * n * step.width, mixed)
                    query += height
