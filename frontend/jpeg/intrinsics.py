"""Machine operations that Numba lacks, as portable LLVM IR for little-endian processors.

Arrays are C-contiguous and indexed flat, and a negative index does not wrap. With `NUMBA_BOUNDSCHECK=1` every access
here is checked like any other. All integers are int64, because Numba turns mixed signedness into floats.
"""

import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, config, types
from numba.extending import intrinsic

from ...common.jit import target_features
from ...common.llvm import I8, I64, apply, broadcast, call

_SETTINGS = vars(config)
_FEATURES = target_features()

CHUNK = 64  # bytes that `copy_chunk` moves
TILE_ROWS = 8  # enough sums in flight to fill two multiply-add units
TILE_COLUMNS = 16 if "+avx512f" in _FEATURES else 8  # one vector register
HAS_DEPOSIT = "+bmi2" in _FEATURES


class _Array:
    """An array argument of an operation."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.context, self.builder, self.dtype = context, builder, kind.dtype
        self.fields = context.make_array(kind)(context, builder, value)

    def pointer(self, index: Any, count: int = 1, pointee: Any = None) -> Any:
        """The address of `count` elements from `index` on."""
        if _SETTINGS["BOUNDSCHECK"]:
            past = self.builder.icmp_signed(">", self.builder.add(index, I64(count)), self.fields.nitems)
            with self.builder.if_then(self.builder.or_(past, self.builder.icmp_signed("<", index, I64(0)))):
                self.context.call_conv.return_user_exc(self.builder, IndexError, ("index is out of bounds",))
        address = self.builder.gep(self.fields.data, [index])
        return address if pointee is None else self.builder.bitcast(address, pointee.as_pointer())


def _operation(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Make `emit(builder, *arguments)`, which returns an int64 or nothing, callable from kernels."""
    signature = inspect.signature(emit)

    def generate(context: Any, builder: Any, typed: Any, values: Any) -> Any:
        pairs = zip(typed.args, values, strict=True)
        arguments = [_Array(context, builder, *pair) if isinstance(pair[0], types.Array) else pair[1] for pair in pairs]
        return emit(builder, *arguments) or I64(0)

    def typer(_: Any, *kinds: Any) -> Any:
        if all(kind.layout == "C" for kind in kinds if isinstance(kind, types.Array)):
            return types.int64(*(kind if isinstance(kind, types.Array) else types.int64 for kind in kinds)), generate

    vars(typer)["__signature__"] = signature
    typer.__name__ = emit.__name__
    return intrinsic(typer)


@_operation
def load(builder: Any, array: _Array, index: Any) -> Any:
    return array.context.cast(builder, builder.load(array.pointer(index)), array.dtype, types.int64)


@_operation
def store(builder: Any, array: _Array, index: Any, value: Any) -> None:
    builder.store(array.context.cast(builder, value, types.int64, array.dtype), array.pointer(index))


@_operation
def peek(builder: Any, stream: _Array, bit: Any) -> Any:
    """At least 57 bits of a byte array from `bit` on, the first of them highest."""
    word = builder.load(stream.pointer(builder.lshr(bit, I64(3)), 8, I64), align=1)
    return builder.shl(builder.bswap(word), builder.and_(bit, I64(7)))


@_operation
def top(builder: Any, word: Any, count: Any) -> Any:
    """The highest `count` bits, 1 to 64. Only the low six bits of `count` matter."""
    return builder.lshr(word, builder.and_(builder.neg(count), I64(63)))


@_operation
def rarely(builder: Any, condition: Any) -> Any:
    """`condition`, with a hint that keeps its branch out of the way of the usual path."""
    return call(builder, "llvm.expect.i64", I64, condition, I64(0))


@_operation
def count_ones(builder: Any, word: Any) -> Any:
    return builder.ctpop(word)


@_operation
def lowest_one(builder: Any, word: Any) -> Any:
    """The position of the lowest set bit, or 64."""
    return builder.cttz(word, cgutils.false_bit)


@_operation
def deposit(builder: Any, bits: Any, mask: Any) -> Any:
    """The low `bits`, spread over the set positions of `mask`. Gives 0 unless `HAS_DEPOSIT`."""
    return call(builder, "llvm.x86.bmi.pdep.64", I64, bits, mask) if HAS_DEPOSIT else None


@_operation
def copy_chunk(builder: Any, source: _Array, start: Any, target: _Array, at: Any) -> Any:
    """Copy `CHUNK` bytes, and return a mask of those that are 0xFF."""
    vector = ir.VectorType(I8, CHUNK)
    chunk = builder.load(source.pointer(start, CHUNK, vector), align=1)
    builder.store(chunk, target.pointer(at, CHUNK, vector), align=1)
    return builder.bitcast(builder.icmp_unsigned("==", chunk, broadcast(builder, I8(-1), CHUNK)), I64)


@_operation
def copy_one(builder: Any, source: _Array, start: Any, target: _Array, at: Any) -> None:
    builder.store(builder.load(source.pointer(start)), target.pointer(at))


@_operation
def copy_four(builder: Any, source: _Array, start: Any, target: _Array, at: Any) -> None:
    floats = ir.VectorType(ir.FloatType(), 4)
    builder.store(builder.load(source.pointer(start, 4, floats), align=4), target.pointer(at, 4, floats), align=4)


@_operation
def scale_row(builder: Any, values: _Array, at: Any, factors: _Array, factors_at: Any, out: _Array, to: Any) -> None:
    """`TILE_COLUMNS` int16 values times as many float32 factors."""
    shorts, floats = ir.VectorType(ir.IntType(16), TILE_COLUMNS), ir.VectorType(ir.FloatType(), TILE_COLUMNS)
    row = builder.sitofp(builder.load(values.pointer(at, TILE_COLUMNS, shorts), align=2), floats)
    row = builder.fmul(row, builder.load(factors.pointer(factors_at, TILE_COLUMNS, floats), align=4))
    builder.store(row, out.pointer(to, TILE_COLUMNS, floats), align=4)


@_operation
def multiply_tile(
    builder: Any, a: _Array, a_at: Any, a_row: Any, a_step: Any, b: _Array, b_at: Any, depth: Any,
    out: _Array, out_at: Any, out_row: Any,
) -> None:  # fmt: skip
    """One tile of a float32 matrix product, summed in registers:

    out[out_at + r * out_row + c] = sum(a[a_at + r * a_row + k * a_step] * b[b_at + k * TILE_COLUMNS + c], k < depth)
    """
    floats = ir.VectorType(ir.FloatType(), TILE_COLUMNS)

    def offset(start: Any, index: Any, stride: Any) -> Any:
        return builder.add(start, builder.mul(index, stride))

    sums = [cgutils.alloca_once_value(builder, floats(None)) for _ in range(TILE_ROWS)]
    with cgutils.for_range(builder, depth) as loop:
        right = builder.load(b.pointer(offset(b_at, loop.index, I64(TILE_COLUMNS)), TILE_COLUMNS, floats), align=4)
        for row, total in enumerate(sums):
            left = builder.load(a.pointer(offset(offset(a_at, I64(row), a_row), loop.index, a_step)))
            terms = broadcast(builder, left, TILE_COLUMNS), right, builder.load(total)
            builder.store(apply(builder, "fmuladd", *terms), total)
    for row, total in enumerate(sums):
        address = out.pointer(offset(out_at, I64(row), out_row), TILE_COLUMNS, floats)
        builder.store(builder.load(total), address, align=4)
