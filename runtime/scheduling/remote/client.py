"""The end that has the images."""

import os
import queue
import sys

import numpy as np

from ....common.errors import BackendFailed
from ...backend import Arrays
from ..wire import put
from .link import TICKET, Link, Memory, Port


class RemoteDevice:
    """A `Device` whose backend is in another process. If that one dies, `submit` never returns: end this one too."""

    def __init__(self, link: Link) -> None:
        self.info = link.info
        self.depth = len(link.bells)
        self._pipe = link.pipe
        self._memory = Memory(link)
        self._free: queue.SimpleQueue[dict[str, Port]] = queue.SimpleQueue()
        for slot in self._memory.slots:
            self._free.put(slot)
        put(np.zeros(1, link.wire_dtype), np.zeros(1, np.float32))  # loads its kernel

    @property
    def failure(self) -> str | None:
        return self._memory.failure

    def submit(self, graph: str, inputs: Arrays, threads: int = 1) -> Arrays:
        slot = self._free.get()
        try:
            port = slot[graph]
            for name, array in inputs.items():
                put(port.inputs[name], array)
            port.threads[()] = threads
            os.write(self._pipe, port.ticket.to_bytes(TICKET.itemsize, sys.byteorder))
            os.eventfd_read(port.bell)
            if failure := self.failure:
                raise BackendFailed(failure)
            return {name: array.copy() for name, array in port.outputs.items()}
        finally:
            self._free.put(slot)

    def close(self) -> None:
        """The link's files belong to whoever opened them."""
