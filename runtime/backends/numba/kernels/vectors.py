"""A row of a tile as one Numba value, which LLVM keeps in two or four registers, and memory by address."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from .....common.llvm import F32, I32, I64, Builder, Value, apply, broadcast, call, pick, read, write
from ..isa import chosen

ISA = chosen()
LANES, REGISTER_BYTES = ISA.lanes, 4 * ISA.lanes
REGISTER_FLOATS, REGISTER_INTS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)
PANEL = ISA.vectors * LANES  # floats in a vector, and columns in a tile
PANEL_BYTES = 4 * PANEL
FLOATS, INTS = ir.VectorType(F32, PANEL), ir.VectorType(I32, PANEL)
ROUNDER = 1.5 * 2**23  # adding it to a float leaves the nearest integer in the low bits


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("vector")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, FLOATS)


Vector = Any  # for annotations
vector, address, real = VectorType(), types.int64, types.float32


def instruction(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)` callable from kernels. A number given for a vector fills every lane."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Builder, signature: Any, packed: Any) -> Value:
            values = []
            for value, given, wanted in zip(
                cgutils.unpack_tuple(builder, packed[0]), signature.args[0], arguments, strict=True
            ):
                if wanted == vector and given != vector:
                    values.append(broadcast(builder, context.cast(builder, value, given, real), PANEL))
                else:
                    values.append(context.cast(builder, value, given, wanted))
            value = emit(builder, *values)
            return context.get_dummy_value() if result == types.void else value

        def typer(_: Any, *given: Any) -> Any:
            return result(types.StarArgTuple.from_types(given)), generate

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return define


@instruction(vector, vector)
def splat(_: Builder, value: Value) -> Value:
    return value


@instruction(vector, address)
def load(builder: Builder, at: Value) -> Value:
    return read(builder, at, FLOATS)


@instruction(types.void, address, vector)
def store(builder: Builder, at: Value, value: Value) -> None:
    write(builder, at, value)


@instruction(real, address)
def load_real(builder: Builder, at: Value) -> Value:
    return read(builder, at, F32)


@instruction(types.void, address, real)
def store_real(builder: Builder, at: Value, value: Value) -> None:
    write(builder, at, value)


@instruction(types.int64, address)
def load_index(builder: Builder, at: Value) -> Value:
    return builder.sext(read(builder, at, I32), I64)


@instruction(types.void, address, address)
def store_address(builder: Builder, at: Value, value: Value) -> None:
    write(builder, at, value)


@instruction(vector, vector, vector, vector)
def fma(builder: Builder, a: Value, b: Value, c: Value) -> Value:
    return apply(builder, "fmuladd", a, b, c)


def maximum(builder: Builder, a: Value, b: Value) -> Value:
    return apply(builder, "maxnum", a, b, fastmath=("nnan", "nsz"))


def minimum(builder: Builder, a: Value, b: Value) -> Value:
    return apply(builder, "minnum", a, b, fastmath=("nnan", "nsz"))


larger, smaller = map(instruction(vector, vector, vector), (maximum, minimum))


@instruction(vector, vector, vector)
def times_two_to(builder: Builder, value: Value, rounded: Value) -> Value:
    """Add the integer in the low bits of `rounded` to the exponent."""
    exponent = builder.shl(builder.bitcast(rounded, INTS), INTS(23))
    return builder.bitcast(builder.add(builder.bitcast(value, INTS), exponent), FLOATS)


@instruction(real, vector)
def total(builder: Builder, value: Value) -> Value:
    return call(builder, f"llvm.vector.reduce.fadd.v{PANEL}f32", F32, F32(-0.0), value, fastmath=("reassoc",))


@instruction(real, vector)
def largest(builder: Builder, value: Value) -> Value:
    return call(builder, f"llvm.vector.reduce.fmax.v{PANEL}f32", F32, value, fastmath=("nnan",))


@instruction(types.void, *[address] * 4)
def transpose(builder: Builder, source: Value, source_stride: Value, target: Value, target_stride: Value) -> None:
    """A square of `LANES` a side. Each round swaps one bit of the row's number with that bit of the lane's."""
    rows = [read(builder, source, REGISTER_FLOATS, builder.mul(source_stride, I64(row))) for row in range(LANES)]
    for bit in (1 << n for n in reversed(range(LANES.bit_length() - 1))):
        lanes = [lane & ~bit | LANES * bool(lane & bit) for lane in range(LANES)]
        rows = [
            pick(builder, (n | row & bit for n in lanes), rows[row & ~bit], rows[row | bit]) for row in range(LANES)
        ]
    for row, values in enumerate(rows):
        write(builder, target, values, builder.mul(target_stride, I64(row)))


def _define_operator(symbol: Any, name: str) -> None:
    operation = instruction(vector, vector, vector)(lambda builder, a, b: getattr(builder, name)(a, b))
    overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if vector in (a, b) else None)


for _symbol, _name in (
    (operator.add, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
):
    _define_operator(_symbol, _name)
