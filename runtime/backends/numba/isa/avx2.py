"""AVX2: Haswell, Zen 1 and later.

It has no dot product of bytes. `vpmaddubsw` adds pairs of products in 16 bits, and widening each result would cost
as much again. So sums stay in 16 bits for a whole group of inputs, whose operands are scaled so that they fit.
"""

from llvmlite import ir

from .....common.llvm import I8, I16, I32, Builder, Value, call, recast
from ....bundle.manifest import NUMBA_AVX2
from .plain import Plain

WORDS = ir.VectorType(I16, 16)


class Avx2(Plain):
    name = "avx2"
    needs = frozenset({"avx2", "fma"})
    gate_key = NUMBA_AVX2
    register = "v"
    lanes = 8
    heights = (1, 4, 5, 6)
    vectors = 2
    pixel_tile = (6, 2)
    sum_bits = 16
    middle = 128

    def dot(self, builder: Builder, sums: Value, quad: Value, weights: Value) -> Value:
        operands = (recast(builder, each, I8) for each in (quad, weights))
        added = builder.add(recast(builder, sums, I16), call(builder, "llvm.x86.avx2.pmadd.ub.sw", WORDS, *operands))
        return recast(builder, added, I32)

    def widen(self, builder: Builder, sums: Value) -> Value:
        return call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, recast(builder, sums, I16), WORDS(1))

    def pause(self, builder: Builder) -> None:
        call(builder, "llvm.x86.sse2.pause", ir.VoidType())
