"""GELU and QuickGELU. Each is max(x, 0) plus a tail that depends on |x| alone, and ends at a reach.

The tail is a polynomial in how far |x| lies within the reach: a quadratic for each entry of the instruction set's
table, or without a table one of a higher degree.
"""

import math

import numpy as np

from .....common.llvm import Builder, Value, apply, join, read, split
from .vectors import (
    ISA,
    LANES,
    REGISTER_BYTES,
    REGISTER_FLOATS,
    REGISTER_INTS,
    ROUNDER,
    address,
    instruction,
    maximum,
    vector,
)

_PIECES = ISA.table_size
_POWERS = (2, 1, 0) if _PIECES > 1 else (8, 7, 6, 5, 4, 3, 2, 1)
_TAILS = {  # the reach, and the tail
    "gelu": (4.0, lambda size: -size * math.erfc(size / math.sqrt(2)) / 2),
    "quick_gelu": (5.5, lambda size: -size / (1 + math.exp(1.702 * size))),
}


def activation_table(name: str) -> np.ndarray:
    """A register each for the reach, the pieces in a unit, and the coefficients."""
    reach, tail = _TAILS[name]
    density = (_PIECES - 1) / reach

    def fit(low: float, high: float) -> np.ndarray:
        within = low + (high - low) * np.sin(np.linspace(0, np.pi / 2, 64)) ** 2  # denser at the ends
        return np.linalg.lstsq(within[:, None] ** _POWERS, [tail(reach - x) for x in within])[0]

    if _PIECES == 1:
        pieces = [fit(0, reach)] * LANES
    else:  # the first stands for all beyond the reach
        pieces = [np.zeros(3), *(fit((n - 0.5) / density, min((n + 0.5) / density, reach)) for n in range(1, _PIECES))]
    return np.vstack([np.full(LANES, reach), np.full(LANES, density), np.transpose(pieces)]).astype("f", "C")


@instruction(vector, vector, address)
def activate(builder: Builder, values: Value, table: Value) -> Value:
    reach, density, *coefficients = registers = [
        read(builder, table, REGISTER_FLOATS, n * REGISTER_BYTES) for n in range(2 + len(_POWERS))
    ]
    for register in registers:
        register.set_metadata("invariant.load", builder.module.add_metadata([]))  # so that it leaves the loop

    def activated(x: Value) -> Value:
        within = maximum(builder, builder.fsub(reach, apply(builder, "fabs", x)), REGISTER_FLOATS(0))
        piece = builder.bitcast(apply(builder, "fmuladd", within, density, REGISTER_FLOATS(ROUNDER)), REGISTER_INTS)
        tail, *rest = (ISA.look_up(builder, coefficient, piece) for coefficient in coefficients)
        for coefficient in rest:
            tail = apply(builder, "fmuladd", tail, within, coefficient)
        ramp = maximum(builder, x, REGISTER_FLOATS(0))
        return apply(builder, "fmuladd", tail, within, ramp) if _POWERS[-1] else builder.fadd(tail, ramp)

    return join(builder, [activated(x) for x in split(builder, values, LANES)])
