"""Right anywhere, because LLVM chooses the instructions. The other instruction sets override parts of it."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from .....common.llvm import I8, I16, I32, Builder, Value, apply, broadcast, call, join, pick, read, recast
from ....bundle.manifest import NUMBA


class Plain:
    name = "plain"
    needs: frozenset[str] = frozenset()  # of `host.cpu_features`
    gate_key = NUMBA  # whose outcome in the gate holds for it
    register = ""  # the letter for a vector register in inline assembly
    lanes = 4  # floats in a register
    heights = (1, 2)  # the rows that a transformer's tile can have; its sums and operands fill the registers
    vectors = 4  # registers across that tile, for 16 or 32 columns
    pixel_tile = (2, 4)  # the rows and registers of a convolution's
    sum_bits = 32  # in which `dot` adds. With 16, operands have to be kept small: see `weights.py`
    middle = 0  # `dot` multiplies each weight by its byte less this
    table_size = 1  # how many entries `look_up` chooses among

    def quad(self, builder: Builder, chunk: Value, number: int) -> Value:
        """Four of the 16 bytes at `chunk`, in every lane."""
        return broadcast(builder, read(builder, chunk, I32, 4 * number), self.lanes)

    def dot(self, builder: Builder, sums: Value, quad: Value, weights: Value) -> Value:
        """Add to each lane the products of its four unsigned bytes and its four signed weights."""
        words, pairs = ir.VectorType(I16, 2 * self.lanes), ir.VectorType(I32, 2 * self.lanes)
        left, right, eight = recast(builder, quad, I16), recast(builder, weights, I16), words(8)
        even = builder.and_(left, words(255)), builder.ashr(builder.shl(right, eight), eight)
        for factors in even, (builder.lshr(left, eight), builder.ashr(right, eight)):
            products = builder.mul(*(builder.sext(factor, pairs) for factor in factors))
            sums = builder.add(sums, builder.add(*(pick(builder, range(n, pairs.count, 2), products) for n in (0, 1))))
        return sums

    def widen(self, builder: Builder, sums: Value) -> Value:
        """What `dot` has added up, as 32-bit integers."""
        return sums

    def look_up(self, builder: Builder, table: Value, indices: Value) -> Value:
        """The lanes of `table` that the low bits of `indices` name."""
        return table

    def pack(self, builder: Builder, values: Sequence[Value]) -> Value:
        """A pixel tile's row of floats, rounded and clipped to unsigned bytes."""
        floats = join(builder, values)
        count = floats.type.count
        ints = ir.VectorType(I32, count)
        whole = call(builder, f"llvm.lrint.v{count}i32.v{count}f32", ints, floats)
        clipped = apply(builder, "smin", apply(builder, "smax", whole, ints(0)), ints(255))
        return builder.trunc(clipped, ir.VectorType(I8, count))

    @property
    def packed_order(self) -> np.ndarray:
        """For each lane that `pack` takes, the byte that it becomes."""
        return np.arange(self.pixel_tile[1] * self.lanes)

    def pause(self, builder: Builder) -> None:
        """Tell the core that this thread is spinning."""
