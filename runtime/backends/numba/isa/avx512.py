"""AVX-512 with VNNI: Cascade Lake, Zen 4 and later."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
from llvmlite import ir

from .....common.llvm import I8, I16, I32, Builder, Value, call
from .avxvnni import AvxVnni


class Avx512(AvxVnni):
    name = "avx512"
    needs = frozenset({"avx512vnni", "avx512bw", "avx512dq"})
    lanes = 16
    heights = (4, 8, 12, 13)  # windows of 25 and 49 tokens split into twelves and thirteens
    pixel_tile = (6, 4)
    table_size = 16

    def look_up(self, builder: Builder, table: Value, indices: Value) -> Value:
        return call(builder, "llvm.x86.avx512.permvar.sf.512", table.type, table, indices)

    def pack(self, builder: Builder, values: Sequence[Value]) -> Value:
        ints, words = ir.VectorType(I32, 16), ir.VectorType(I16, 32)
        whole = [call(builder, "llvm.x86.avx512.mask.cvtps2dq.512", ints, x, ints(0), I16(-1), I32(4)) for x in values]
        halves = [call(builder, "llvm.x86.avx512.packssdw.512", words, *pair) for pair in batched(whole, 2)]
        return call(builder, "llvm.x86.avx512.packuswb.512", ir.VectorType(I8, 64), *halves)

    @property
    def packed_order(self) -> np.ndarray:
        """Packing takes four lanes from each register in turn."""
        return np.arange(64).reshape(4, 4, 4).swapaxes(0, 1).ravel()
