"""AVX2 with VNNI's dot product: Alder Lake and later."""

from .....common.llvm import Builder, Value, call
from .avx2 import Avx2
from .plain import Plain


class AvxVnni(Avx2):
    name = "avxvnni"
    needs = Avx2.needs | {"avxvnni"}
    gate_key, sum_bits, middle, widen = Plain.gate_key, Plain.sum_bits, Plain.middle, Plain.widen

    def dot(self, builder: Builder, sums: Value, quad: Value, weights: Value) -> Value:
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * self.lanes}", sums.type, sums, quad, weights)
