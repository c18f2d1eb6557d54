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

from ...frontend.packet import MAX_LAYOUT_WORDS, MAX_STREAM_WORDS
from ..backend import JPEG, Arrays
from ..bundle import Bundle
from ..manifest import Tensor
from ..results import BackendInfo

TICKET = np.dtype(np.uint64)  # far below PIPE_BUF, so tickets from several feeders never mingle
KEPT_BYTES = 6 << 20  # of each input of a slot
_ALIGNMENT = 64
_FAILURE_BYTES = 1024


@dataclass(frozen=True)
class Link:
    """One feeder's way to an owner. It can be pickled to a process that is also given its `files`."""

    bundle: Bundle
    info: BackendInfo
    wire_dtype: np.dtype | None
    reads_jpeg: bool
    first_ticket: int
    pipe: int
    memory: int  # a memfd, since /dev/shm holds only 64 MB in a container
    bells: tuple[int, ...]  # an eventfd for each slot

    @property
    def graphs(self) -> dict[str, tuple[Sequence[Tensor], Sequence[Tensor]]]:
        """The inputs and the outputs of all that can be run. A packet's arrays are given at their longest."""
        manifest = self.bundle.manifest
        graphs = {name: (graph.inputs, graph.outputs) for name, graph in manifest.served_graphs.items()}
        if self.reads_jpeg:
            lengths = {"layout": MAX_LAYOUT_WORDS, "stream": MAX_STREAM_WORDS, "passes": 1}
            *packet, passes = (Tensor(name=name, dtype="int32", shape=(None, n)) for name, n in lengths.items())
            logits = Tensor(name="logits", dtype="float32", shape=(None, len(manifest.labels)))
            graphs[JPEG] = tuple(packet), (logits, passes)
        return {**graphs}

    @property
    def tickets(self) -> range:
        """One for each slot and graph."""
        return range(self.first_ticket, self.first_ticket + len(self.bells) * len(self.graphs))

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
        layouts = {
            name: [_layout(ins, link.wire_dtype), _layout(outs, None)] for name, (ins, outs) in link.graphs.items()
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

    def trim(self, array: np.ndarray) -> None:
        """Give back the pages of a long input's end, so that a few large files do not leave every slot large."""
        start = array.ctypes.data - np.frombuffer(self._map, np.uint8).ctypes.data
        first, end = ((start + size) // mmap.PAGESIZE * mmap.PAGESIZE for size in (KEPT_BYTES, array.nbytes))
        self._map.madvise(mmap.MADV_REMOVE, first, end - first)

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
