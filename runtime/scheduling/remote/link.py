"""What the two ends agree on.

A feeder writes an image into one of its slots, sends that slot's ticket down the owner's pipe, and sleeps on the
slot's bell. The owner reads all the tickets that have come, writes outputs into their slots, and rings their bells.
Nothing is locked across processes, so a feeder may die at any point without harm to the others.
"""

import math
import mmap
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...backend import Arrays
from ...bundle.folder import Bundle
from ...bundle.manifest import Tensor
from ...results import BackendInfo

TICKET = np.dtype(np.uint64)  # far below PIPE_BUF, so tickets from several feeders never mingle
_ALIGNMENT = 64
_FAILURE_BYTES = 1024


@dataclass(frozen=True)
class Link:
    """One feeder's way to an owner. It can be pickled to a process that is also given its `files`."""

    bundle: Bundle
    info: BackendInfo
    wire_dtype: np.dtype | None
    first_ticket: int
    pipe: int
    memory: int  # a memfd, since /dev/shm holds only 64 MB in a container
    bells: tuple[int, ...]  # an eventfd for each slot

    @property
    def tickets(self) -> range:
        """One for each slot and graph."""
        return range(self.first_ticket, self.first_ticket + len(self.bells) * len(self.bundle.manifest.served_graphs))

    @property
    def files(self) -> tuple[int, ...]:
        return self.pipe, self.memory, *self.bells

    def over(self, files: Sequence[int]) -> "Link":
        """The same link, where its files have come under other numbers."""
        return replace(self, pipe=files[0], memory=files[1], bells=tuple(files[2:]))


@dataclass(frozen=True)
class Port:
    """A slot, as one graph uses it."""

    ticket: int
    bell: int
    threads: np.ndarray
    inputs: Arrays
    outputs: Arrays


class Memory:
    """A link's slots, mapped into this process."""

    def __init__(self, link: Link) -> None:
        graphs = link.bundle.manifest.served_graphs
        layouts = {
            name: [_layout(graph.inputs, link.wire_dtype), _layout(graph.outputs, None)]
            for name, graph in graphs.items()
        }
        slot_size = _ALIGNMENT + max(inputs.itemsize + outputs.itemsize for inputs, outputs in layouts.values())
        size = _FAILURE_BYTES + slot_size * len(link.bells)
        os.ftruncate(link.memory, size)
        self._map = mmap.mmap(link.memory, size)
        tickets = iter(link.tickets)
        self.slots: list[dict[str, Port]] = []
        for start, bell in zip(range(_FAILURE_BYTES, size, slot_size), link.bells, strict=True):
            threads, data = np.ndarray((), np.int32, self._map, start), start + _ALIGNMENT
            self.slots.append(
                {
                    name: Port(next(tickets), bell, threads, self._at(data, ins), self._at(data + ins.itemsize, outs))
                    for name, (ins, outs) in layouts.items()
                }
            )

    @property
    def failure(self) -> str | None:
        return self._map[1:_FAILURE_BYTES].rstrip(b"\0").decode(errors="replace") if self._map[0] else None

    def fail(self, reason: str) -> None:
        text = reason.encode(errors="replace")[: _FAILURE_BYTES - 1]
        self._map[1 : 1 + len(text)] = text
        self._map[0] = 1

    def _at(self, offset: int, layout: np.dtype) -> Arrays:
        record = np.ndarray((), layout, self._map, offset)
        return {name: record[name] for name in layout.names or ()}


def _layout(tensors: Sequence[Tensor], wire_dtype: np.dtype | None) -> np.dtype:
    """One image's tensors as a record, each on a cache line's start."""
    formats, offsets = [], [0]
    for tensor in tensors:
        dtype = wire_dtype if wire_dtype is not None and tensor.dtype == "float32" else tensor.dtype
        formats.append(np.dtype((dtype, tensor.shape[1:])))
        offsets.append(offsets[-1] + math.ceil(formats[-1].itemsize / _ALIGNMENT) * _ALIGNMENT)
    names = [tensor.name for tensor in tensors]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets[:-1], "itemsize": offsets[-1]})
