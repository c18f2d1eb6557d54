"""Runs a program. Any number of threads may join in, at any moment."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .....common.jit import kernel, routine
from .....common.llvm import I32, I64, Builder, Value, call, pointer
from . import attention, convolution, linear, maps, quantize, rows, winograd
from .steps import SPACE_BITS, Place
from .tiles import TILE_BYTES
from .vectors import ISA, address, instruction

KINDS = {  # each function takes its record, after the address of `RESERVED` bytes that it may use
    quantize.Quantize: quantize.quantize,
    linear.Linear: linear.linear,
    linear.FloatLinear: linear.float_linear,
    attention.Attend: attention.attend,
    rows.Normalize: rows.normalize,
    rows.Add: rows.add,
    rows.Average: rows.average,
    convolution.Convolve: convolution.convolve,
    winograd.Winograd: winograd.convolve_squares,
    maps.MaxPool: maps.max_pool,
    maps.Clear: maps.clear,
    maps.ToPixels: maps.to_pixels,
}
RESERVED = max(TILE_BYTES, rows.MOMENTS_BYTES, convolution.TOTALS_BYTES)  # at the start of a thread's own memory
PATIENCE = 400  # spins, about 10 µs, before a waiting thread offers its core to others


def _dispatch(_: Any, row: Any, own: Any, spaces: Any) -> Any:
    """Turn the row at an address back into its record, and call that kind's function."""

    def generate(context: Any, builder: Builder, _: Any, arguments: Any) -> Value:
        row, own, spaces = arguments
        starts = builder.bitcast(cgutils.alloca_once_value(builder, spaces), I64.as_pointer())

        def field(number: int, annotation: Any = int) -> Value:
            value = builder.load(pointer(builder, row, I64, 8 * number))
            if annotation != Place:
                return value
            start = builder.load(builder.gep(starts, [builder.lshr(value, I64(SPACE_BITS))]))
            return builder.add(start, builder.and_(value, I64((1 << SPACE_BITS) - 1)))

        done = builder.append_basic_block()
        jump = builder.switch(field(0), done)
        for kind, (record, function) in enumerate(KINDS.items()):
            jump.add_case(I64(kind), start := builder.append_basic_block())
            builder.position_at_end(start)
            fields = [field(*numbered) for numbered in enumerate(record.__annotations__.values(), 1)]
            shape, callee = types.NamedUniTuple(types.int64, len(fields), record), types.Dispatcher(function)
            signature = context.typing_context.resolve_function_type(callee, (address, shape), {})
            run = context.get_function(callee, signature)
            run(builder, (own, context.make_tuple(builder, shape, fields)))
            context.add_linking_libs(run.libs)
            builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    return types.void(address, address, spaces), generate


_run_step: Any = intrinsic(_dispatch)


@instruction(types.int64, address)
def _increment(builder: Builder, at: Value) -> Value:
    """Atomically; gives the value before."""
    return builder.atomic_rmw("add", pointer(builder, at, I64), I64(1), "acq_rel")


@instruction(types.int64, address)
def _observe(builder: Builder, at: Value) -> Value:
    return builder.load_atomic(pointer(builder, at, I64), "acquire", 8, typ=I64)


@instruction(types.void, types.boolean)
def _pause(builder: Builder, give_way: Value) -> None:
    with builder.if_then(give_way):
        call(builder, "sched_yield", I32)
    ISA.pause(builder)


@routine
def _wait(finished: int, count: int) -> None:
    spins = 0
    while _observe(finished) < count:
        spins += 1
        _pause(spins > PATIENCE)


@kernel
def work(
    program: np.ndarray,
    chains: np.ndarray,
    constants: int,
    shared: int,
    own: int,
    image: int,
    progress: np.ndarray,
    leads: bool,
) -> None:
    """Take chains until none is left; the thread that `leads` also waits for the last to end.

    A chain is (first step, end of its steps, how many chains must have ended before it starts). Nothing is dealt out
    beforehand, so a helper that comes late or never delays no one. `progress` is 16 zeros for each image.
    """
    taken = np.int64(progress.ctypes.data)
    finished = taken + 64
    chain = _increment(taken)
    while chain < len(chains):
        _wait(finished, chains[chain, 2])
        for step in range(chains[chain, 0], chains[chain, 1]):
            _run_step(
                np.int64(program.ctypes.data) + step * program.strides[0], own, (0, constants, shared, own, image)
            )
        _increment(finished)
        chain = _increment(taken)
    if leads:
        _wait(finished, len(chains))


def warm_up() -> None:
    """Load the kernels, compiling them if they are not cached."""
    nothing = np.zeros((0, 3), np.int64)
    work(nothing, nothing, 0, 0, 0, 0, np.zeros(16, np.int64), True)
