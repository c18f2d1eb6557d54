"""3×3 convolutions by Winograd's F(2×2, 3×3): a square of four outputs takes 16 products a channel, and not 36.

The input holds `TOP` at most, so that its sums and differences of four are exact in a byte.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numba import types

from .....common.jit import subroutine
from .....common.llvm import I64, Builder, Value, apply, read, write
from .convolution import FLOAT, HEIGHT, REGISTERS, WIDE, panel_bytes, pixel_tile
from .maps import BYTES
from .steps import Place
from .vectors import ISA, REGISTER_BYTES, REGISTER_FLOATS, address, instruction, store_address

TOP = 63
TERMS, SUM_TERM = 16, 5  # every other term is a difference, and has `MIDDLE` added
MIDDLE = 128
FILTER = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.float32) / 2  # a term's weights, from three taps
_PRODUCTS = 128  # offsets in `scratch`, after a tile's places
_SPARE = _PRODUCTS + HEIGHT * TERMS * 4 * WIDE
_TERMS = _SPARE + 64


class Winograd(NamedTuple):
    """Whole rows. Past an odd edge it reads one more row or column, whose values reach no output."""

    scratch: Place
    rows: int
    columns: int
    source: Place  # the corner of the first pixel's window
    pitch: int
    inputs: int
    weights: Place  # for each panel and each term, a 1×1 convolution to floats
    outputs: int
    target: Place  # a buffer that holds these rows alone


def scratch_bytes(squares: int, inputs: int) -> int:
    return _TERMS + (squares + HEIGHT) * TERMS * inputs


def _both_ways(transform: Callable[..., Sequence[Value]], square: Sequence[Value]) -> list[Value]:
    """Of 4×4 values, row by row: along the rows, and then down the columns."""
    along = [transform(*square[start : start + 4]) for start in range(0, TERMS, 4)]
    down = [transform(*column) for column in zip(*along, strict=True)]
    return [value for row in zip(*down, strict=True) for value in row]


@instruction(types.void, *[address] * 5)
def _to_terms(builder: Builder, corner: Value, pitch: Value, inputs: Value, target: Value, apart: Value) -> None:
    """One register's channels of 4×4 pixels."""

    def terms(a: Value, b: Value, c: Value, d: Value) -> Sequence[Value]:
        return builder.sub(a, c), builder.add(b, c), builder.sub(c, b), builder.sub(b, d)

    def pixel(row: int, column: int) -> Value:
        offset = builder.add(builder.mul(pitch, I64(row)), builder.mul(inputs, I64(column)))
        return apply(builder, "umin", read(builder, corner, BYTES, offset), BYTES(TOP))

    for n, term in enumerate(_both_ways(terms, [pixel(*divmod(n, 4)) for n in range(TERMS)])):
        write(builder, target, term if n == SUM_TERM else builder.sub(term, BYTES(-MIDDLE)), builder.mul(apart, I64(n)))


@instruction(types.void, *[address] * 5)
def _to_pixels(builder: Builder, products: Value, *targets: Value) -> None:
    """One panel of 2×2 pixels, from float32 [TERMS, WIDE]."""

    def pixels(a: Value, b: Value, c: Value, d: Value) -> Sequence[Value]:
        return builder.fadd(builder.fadd(b, c), a), builder.fsub(builder.fsub(b, c), d)

    def product(term: int, n: int) -> Value:
        return read(builder, products, REGISTER_FLOATS, (term * REGISTERS + n) * REGISTER_BYTES)

    squares = [_both_ways(pixels, [product(term, n) for term in range(TERMS)]) for n in range(REGISTERS)]
    for target, *values in zip(targets, *squares, strict=True):
        write(builder, target, ISA.pack(builder, values))


@subroutine
def convolve_squares(totals: int, step: Winograd) -> None:
    scratch, rows, columns, source, pitch, inputs, weights, outputs, target = step
    across, size = (columns + 1) // 2, panel_bytes(inputs)
    squares = (rows + 1) // 2 * across
    for n in range(squares):  # terms lie as [squares / HEIGHT, TERMS, HEIGHT, inputs]
        corner = source + 2 * (n // across * pitch + n % across * inputs)
        terms = scratch + _TERMS + (n // HEIGHT * TERMS * HEIGHT + n % HEIGHT) * inputs
        for channel in range(0, inputs, REGISTER_BYTES):
            _to_terms(corner + channel, pitch, inputs, terms + channel, HEIGHT * inputs)
    for panel in range(outputs // WIDE):
        row = column = 0
        for first in range(0, squares, HEIGHT):
            for term in range(TERMS):
                for n in range(HEIGHT):
                    store_address(scratch + 16 * n, scratch + _TERMS + (first * TERMS + term * HEIGHT + n) * inputs)
                    store_address(scratch + 16 * n + 8, scratch + _PRODUCTS + n * TERMS * 4 * WIDE)
                here = weights + (panel * TERMS + term) * size
                pixel_tile(totals, scratch, 1, 0, inputs, here, here + size, term * 4 * WIDE, FLOAT)
            for n in range(min(HEIGHT, squares - first)):
                at, spare = target + (row * columns + column) * outputs + panel * WIDE, scratch + _SPARE
                right, below, under = column + 1 < columns, row + 1 < rows, at + columns * outputs
                _to_pixels(
                    scratch + _PRODUCTS + n * TERMS * 4 * WIDE,
                    at,
                    at + outputs if right else spare,
                    under if below else spare,
                    under + outputs if right and below else spare,
                )
                row, column = (row, column + 2) if column + 2 < columns else (row + 2, 0)
