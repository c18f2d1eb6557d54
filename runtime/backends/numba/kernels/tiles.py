"""The inner loops of every matrix product: a few rows by one panel of columns, held in registers.

A tile is written whole, as float32 [height, PANEL]. Its height is the next of `ISA.heights` that holds the rows asked
for, so operands are read up to three rows past their end, and every buffer has slack for that.
"""

from collections.abc import Callable, Iterator, Sequence

from numba import types
from numba.core import cgutils

from .....common.jit import routine, target_features
from .....common.llvm import (
    F32,
    I64,
    Builder,
    Value,
    Variable,
    apply,
    broadcast,
    compile_for,
    join,
    pinned,
    prefetch,
    read,
    write,
)
from .vectors import FLOATS, ISA, PANEL, PANEL_BYTES, REGISTER_BYTES, REGISTER_INTS, address, instruction

TALLEST = ISA.heights[-1]
TILE_BYTES = TALLEST * PANEL_BYTES
CHUNK = 16  # inputs that one turn of a byte product takes
LINE = 64  # bytes in the cache
SHORT_SUMS = ISA.sum_bits == 16  # then inputs come in groups, and sums are widened after each
MAX_ROWS = 160  # in one linear step
FETCHING_TILES = 2 if TALLEST >= 12 else 4  # that bring in the next panel between them; a window has at least as many

Sums = list[list[Value]]  # [row][register]


@routine
def tile_height(rows: int) -> int:
    """How many of the remaining rows the next tile should take, so that all come out about even."""
    if rows > TALLEST * (TALLEST - 1):
        return TALLEST
    tiles = (rows + TALLEST - 1) // TALLEST
    return (rows + tiles - 1) // tiles


def _heights(builder: Builder, rows: Value) -> Iterator[int]:
    """Has the caller emit its loop once for each height, behind a jump to the one that fits."""
    done = builder.append_basic_block()
    jump = builder.switch(rows, done)
    for shorter, height in zip((0, *ISA.heights), ISA.heights, strict=False):
        start = builder.append_basic_block()
        for fitting in range(shorter + 1, height + 1):
            jump.add_case(I64(fitting), start)
        builder.position_at_end(start)
        yield height
        builder.branch(done)
    builder.position_at_end(done)


def group_sums(
    builder: Builder,
    registers: int,
    chunks: Value,
    next_chunk: Callable[[], Sequence[Value]],
    rows: int,
    weights: Variable,
) -> Sums:
    """Sums of (byte - `ISA.middle`) × weight over one group of inputs. `next_chunk` gives each row's 16 bytes.

    `weights` is int8 [chunks, 4, columns, 4]. With short sums, what they start from comes before it.
    """

    # Numba's target can lack them: LLVM does not look for Arm's, and `NUMBA_CPU_NAME=generic` leaves out all.
    features = list(filter(None, target_features().split(",")))
    if missing := sorted({f"+{name}" for name in ISA.needs}.difference(features)):
        compile_for(builder, features + missing)

    def next_weights() -> list[Value]:
        at = weights.advance(registers * REGISTER_BYTES)
        return [read(builder, at, REGISTER_INTS, n * REGISTER_BYTES) for n in range(registers)]

    starts = next_weights() if SHORT_SUMS else [REGISTER_INTS(0)] * registers
    sums = [[Variable(builder, start) for start in starts] for _ in range(rows)]
    with cgutils.for_range(builder, chunks):
        inputs = next_chunk()
        for number in range(CHUNK // 4):
            columns = next_weights()
            for chunk, row in zip(inputs, sums, strict=True):
                quad = ISA.quad(builder, chunk, number)
                for so_far, column in zip(row, columns, strict=True):
                    added = ISA.dot(builder, so_far.get(), quad, column)
                    # Left to itself, LLVM reorders these and runs out of registers.
                    so_far.set(pinned(builder, added, ISA.register) if ISA.register else added)
    return [[ISA.widen(builder, each.get()) for each in row] for row in sums]


@instruction(types.void, *[address] * 8)
def byte_tile(
    builder: Builder, out: Value, rows: Value, groups: Value, chunks: Value, left: Value, steps: Value, right: Value,
    ahead: Value,
) -> None:  # fmt: skip
    """uint8 `left` [groups * chunks, rows, 16], with its float32 `steps` [groups, MAX_ROWS], times a panel of weights.

    A share of the next panel is fetched on the way, from `ahead` on.
    """
    fetched = CHUNK * PANEL // FETCHING_TILES
    for height in _heights(builder, rows):
        inputs, step, weights, coming = (Variable(builder, at) for at in (left, steps, right, ahead))

        def next_chunk(inputs: Variable = inputs, coming: Variable = coming, height: int = height) -> list[Value]:
            chunk, lines = inputs.advance(builder.mul(rows, I64(CHUNK))), coming.advance(fetched)
            for line in range(0, fetched, LINE):
                prefetch(builder, lines, line)
            return [builder.add(chunk, I64(row * CHUNK)) for row in range(height)]

        for row in range(height * SHORT_SUMS):
            write(builder, out, FLOATS(0), row * PANEL_BYTES)
        with cgutils.for_range(builder, groups if SHORT_SUMS else I64(1)):
            sums, at = group_sums(builder, ISA.vectors, chunks, next_chunk, height, weights), step.advance(4 * MAX_ROWS)
            for row, registers in enumerate(sums):
                factors = builder.sitofp(join(builder, registers), FLOATS), _splat_at(builder, at, 4 * row)
                if SHORT_SUMS:
                    value = apply(builder, "fmuladd", *factors, read(builder, out, FLOATS, row * PANEL_BYTES))
                else:
                    value = builder.fmul(*factors)
                write(builder, out, value, row * PANEL_BYTES)


def _splat_at(builder: Builder, at: Value, offset: Value) -> Value:
    return broadcast(builder, read(builder, at, F32, offset), PANEL)


@instruction(types.void, *[address] * 10)
def float_tile(
    builder: Builder, out: Value, rows: Value, pieces: Value, depth: Value, left: Value, apart: Value, down: Value,
    along: Value, right: Value, right_down: Value,
) -> None:  # fmt: skip
    """`left` [pieces, rows, depth], whose strides are `apart`, `down` and `along`, times [pieces * depth, PANEL]."""
    for height in _heights(builder, rows):
        sums, weights = [Variable(builder, FLOATS(0)) for _ in range(height)], Variable(builder, right)
        with cgutils.for_range(builder, pieces) as piece:
            inputs = Variable(builder, builder.add(left, builder.mul(piece.index, apart)))
            with cgutils.for_range(builder, depth):
                at, columns = inputs.advance(along), read(builder, weights.advance(right_down), FLOATS)
                for row, so_far in enumerate(sums):
                    value = _splat_at(builder, at, builder.mul(down, I64(row)))
                    so_far.set(apply(builder, "fmuladd", value, columns, so_far.get()))
        for row, so_far in enumerate(sums):
            write(builder, out, so_far.get(), row * PANEL_BYTES)
