"""What every network's program is made of: steps in chains, chains in phases, and places in memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from ...backend import Arrays
from .kernels.dispatch import KINDS
from .kernels.linear import SLICE, SLICE_BYTES
from .kernels.steps import CONSTANT, Step
from .kernels.tiles import LINE

Chain = list[Step]  # steps that one thread runs in order
Phase = list[Chain]  # chains that may run at once
SLACK = SLICE * SLICE_BYTES  # tiles and transposes read past a buffer's last row
_NUMBERS = {kind: number for number, kind in enumerate(KINDS)}
_FIELDS = max(len(kind._fields) for kind in KINDS)


@dataclass(frozen=True)
class Schedule:
    steps: np.ndarray
    chains: np.ndarray

    @classmethod
    def of(cls, phases: Iterable[Phase]) -> "Schedule":
        steps, chains = [], []
        for phase in phases:
            before = len(chains)
            for chain in phase:
                chains.append((len(steps), len(steps) + len(chain), before))
                steps += [(_NUMBERS[type(step)], *step, *[0] * (_FIELDS - len(step))) for step in chain]
        return cls(np.array(steps, np.int64), np.array(chains, np.int64))


class Program(Protocol):
    """A network's packed weights, and the layout of an image's memory."""

    constants: np.ndarray
    shared_bytes: int
    own_bytes: int

    def begin(self, inputs: Arrays, shared: np.ndarray, threads: int) -> tuple[Schedule, np.ndarray]:
        """Set an image up in `shared`. Gives its steps, and the array that they know as `INPUT`."""
        ...

    def outputs(self, shared: np.ndarray) -> tuple[np.ndarray, ...]: ...


def aligned(size: int) -> np.ndarray:
    """Zeroed bytes that start on a cache line."""
    spare = np.zeros(size + LINE, np.uint8)
    return spare[-spare.ctypes.data % LINE :][:size]


class Constants:
    """Arrays laid end to end, in the order of their use, so that fetching ahead runs from one into the next."""

    def __init__(self) -> None:
        self._parts: list[tuple[int, np.ndarray]] = []
        self._size = 0

    def keep(self, array: np.ndarray) -> int:
        """Gives its place."""
        offset = self._size
        self._parts.append((offset, np.ascontiguousarray(array).reshape(-1).view(np.uint8)))
        self._size += -(-array.nbytes // LINE) * LINE
        return CONSTANT + offset

    def join(self) -> np.ndarray:
        memory = aligned(self._size)
        while self._parts:
            offset, part = self._parts.pop()
            memory[offset : offset + len(part)] = part
        return memory


def shares(count: int, parts: int) -> list[tuple[int, int]]:
    """(first, how many) for at most `parts` even shares."""
    parts = min(parts, count)
    return [(start, end - start) for start, end in pairwise(count * n // parts for n in range(parts + 1))]


def shares_up_to(count: int, most: int, threads: int = 1) -> list[tuple[int, int]]:
    """Even shares of at most `most`, as many for each thread."""
    return shares(count, -(-count // (most * threads)) * threads)


def lay_out(space: int, start: int, sizes: Iterable[int]) -> list[int]:
    """A place for each size, then the total."""
    places = []
    for size in sizes:
        places.append(space + start)
        start += -(-size // LINE) * LINE + SLACK
    return [*places, start]


def floats_at(memory: np.ndarray, place: int, *shape: int) -> np.ndarray:
    return np.ndarray(shape, np.float32, memory, place & (CONSTANT - 1))
