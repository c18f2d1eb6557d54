"""Short forms for writing LLVM IR. Memory is named by 64-bit addresses."""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any

from llvmlite import ir

F32, I8, I16, I32, I64 = ir.FloatType(), *map(ir.IntType, (8, 16, 32, 64))
Builder = Value = Any


def call(builder: Builder, name: str, result: Any, *values: Value, **options: Any) -> Value:
    kind = ir.FunctionType(result, [value.type for value in values])
    function = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return builder.call(function, values, **options)


def apply(builder: Builder, name: str, *vectors: Value, **options: Any) -> Value:
    """One of LLVM's own functions that take and give vectors of one type."""
    kind = vectors[0].type
    return call(builder, f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *vectors, **options)


def pointer(builder: Builder, at: Value, kind: Any, offset: Value = 0) -> Value:
    offset = I64(offset) if isinstance(offset, int) else offset
    return builder.bitcast(builder.gep(builder.inttoptr(at, I8.as_pointer()), [offset]), kind.as_pointer())


def read(builder: Builder, at: Value, kind: Any, offset: Value = 0) -> Value:
    return builder.load(pointer(builder, at, kind, offset), align=1)


def write(builder: Builder, at: Value, value: Value, offset: Value = 0) -> None:
    builder.store(value, pointer(builder, at, value.type, offset), align=1)


def prefetch(builder: Builder, at: Value, offset: int = 0, locality: int = 2) -> None:
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer(builder, at, I8, offset), I32(0), I32(locality), I32(1))


def pick(builder: Builder, lanes: Iterable[int], vector: Value, other: Value = None) -> Value:
    """Lanes are counted on from `vector` into `other`."""
    lanes = list(lanes)
    return builder.shuffle_vector(vector, other or vector, ir.VectorType(I32, len(lanes))(lanes))


def broadcast(builder: Builder, value: Value, count: int) -> Value:
    return pick(builder, [0] * count, builder.insert_element(ir.VectorType(value.type, count)(None), value, I32(0)))


def split(builder: Builder, vector: Value, count: int) -> list[Value]:
    """Into vectors of `count` lanes."""
    return [pick(builder, lanes, vector) for lanes in batched(range(vector.type.count), count)]


def join(builder: Builder, vectors: Sequence[Value]) -> Value:
    """A power of two of them."""
    while len(vectors) > 1:
        vectors = [pick(builder, range(2 * a.type.count), a, b) for a, b in batched(vectors, 2)]
    return vectors[0]


def recast(builder: Builder, vector: Value, element: Any) -> Value:
    """The same bits as lanes of another integer type."""
    return builder.bitcast(
        vector, ir.VectorType(element, vector.type.count * vector.type.element.width // element.width)
    )


def pinned(builder: Builder, value: Value, register: str) -> Value:
    """The value, through an empty statement that LLVM cannot move. `register` is its kind, as GCC names it."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", f"={register},0", [value], side_effect=True)


def compile_for(builder: Builder, features: Iterable[str]) -> None:
    """Sets the features of the function that is being written. llvmlite's own `add` takes no such attribute."""
    set.add(builder.function.attributes, f'"target-features"="{",".join(features)}"')


class Variable:
    """A value that a loop changes."""

    def __init__(self, builder: Builder, value: Value) -> None:
        with builder.goto_entry_block():
            self._builder, self._cell = builder, builder.alloca(value.type)
        self.set(value)

    def get(self) -> Value:
        return self._builder.load(self._cell)

    def set(self, value: Value) -> None:
        self._builder.store(value, self._cell)

    def advance(self, step: Value) -> Value:
        """Gives the value before."""
        value = self.get()
        self.set(self._builder.add(value, I64(step) if isinstance(step, int) else step))
        return value
