"""Armv8.2's dot product: Graviton 2, Apple's M1, the Raspberry Pi 5, and later."""

from llvmlite import ir

from .....common.llvm import I8, I32, Builder, Value, call, pick, read, recast
from .plain import Plain

BYTES = ir.VectorType(I8, 16)


class Neon(Plain):
    name = "neon"
    needs = frozenset({"dotprod"})
    register = "w"
    heights = (1, 4, 5)
    pixel_tile = (5, 4)
    middle = 128  # `sdot` takes two signed operands

    def quad(self, builder: Builder, chunk: Value, number: int) -> Value:
        """LLVM loads the chunk once, and `sdot` picks the lane itself."""
        return pick(builder, [number] * 4, recast(builder, builder.xor(read(builder, chunk, BYTES), BYTES(-128)), I32))

    def dot(self, builder: Builder, sums: Value, quad: Value, weights: Value) -> Value:
        operands = (recast(builder, each, I8) for each in (weights, quad))
        return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *operands)

    def pause(self, builder: Builder) -> None:
        call(builder, "llvm.aarch64.hint", ir.VoidType(), I32(1))  # yield
