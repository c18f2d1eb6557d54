"""The end that has the device."""

import ctypes
import os
import select
import threading
import weakref
from collections.abc import Callable

import numpy as np

from ....common.host import memory_file
from ...backend import Arrays, Backend
from ..batcher import BatchQueue, QueuedImage
from .link import TICKET, Link, Memory, Port

_ring = ctypes.PyDLL(None).eventfd_write  # os.eventfd_write would hand the GIL to another lane for each image
_ring.argtypes = (ctypes.c_int, ctypes.c_uint64)


class _Request(QueuedImage):
    """Made once for each port, so that nothing is built when its ticket comes."""

    def __init__(self, graph: str, port: Port, memory: Memory) -> None:
        super().__init__(graph, port.inputs)
        self.port = port
        self.bell = port.bell
        self.outputs = {name: array.data.cast("B") for name, array in port.outputs.items()}
        self.memory = memory  # keeps the bell open while a lane may still ring it


class Owner:
    """Runs a backend for other processes, on one thread for each of its lanes."""

    def __init__(self, backend: Backend, on_batch: Callable[[int], None] | None = None) -> None:
        self._batches = BatchQueue[_Request](backend, on_batch)
        self.depth = self._batches.depth
        self._tickets, self._pipe = os.pipe()
        self._arrivals = select.poll()
        self._arrivals.register(self._tickets, select.POLLIN)
        self._requests: dict[int, _Request] = {}
        self._next_ticket = 0
        self._turn = threading.Lock()
        self._lanes = [threading.Thread(target=self._serve, daemon=True) for _ in range(backend.lanes)]
        for lane in self._lanes:
            lane.start()

    def connect(self, slots: int) -> Link:
        """Fresh memory and tickets for each feeder, so that an answer to a dead one can reach no other."""
        backend = self._batches.backend
        file, bells = memory_file("dcformer"), tuple(os.eventfd(0) for _ in range(slots))
        link = Link(backend.bundle, backend.info, backend.wire_dtype, self._next_ticket, self._pipe, file, bells)
        memory = Memory(link)
        for each in (file, *bells):
            weakref.finalize(memory, os.close, each)
        for slot in memory.slots:
            self._requests |= {port.ticket: _Request(graph, port, memory) for graph, port in slot.items()}
        self._next_ticket = link.tickets.stop
        self._tell_of_failure()
        return link

    def disconnect(self, link: Link) -> None:
        for ticket in link.tickets:
            del self._requests[ticket]

    def close(self) -> None:
        """Waits until every feeder in another process has closed its link's files, or ended."""
        os.close(self._pipe)
        for lane in self._lanes:
            lane.join()
        os.close(self._tickets)
        self._requests.clear()

    def _serve(self) -> None:
        while batch := self._next_batch():
            outputs = self._batches.run(batch, int(batch[0].port.threads))
            if outputs is None:
                self._tell_of_failure()
            else:
                _deliver(outputs, batch)
            for request in batch:
                _ring(request.bell, 1)

    def _next_batch(self) -> list[_Request]:
        waiting = self._batches.waiting
        with self._turn:
            more = not waiting or self._arrivals.poll(0)
            while more:
                tickets = np.frombuffer(os.read(self._tickets, 1 << 14), TICKET).tolist()
                if not tickets:
                    return []
                waiting.extend(filter(None, map(self._requests.get, tickets)))
                more = not waiting
            return self._batches.take()

    def _tell_of_failure(self) -> None:
        if failure := self._batches.failure:
            for memory in {request.memory for request in self._requests.copy().values()}:
                memory.fail(failure)


def _deliver(outputs: Arrays, batch: list[_Request]) -> None:
    """Through memoryviews, since NumPy would hand over the GIL for each row."""
    for name, wanted in batch[0].port.outputs.items():
        rows, size = np.ascontiguousarray(outputs[name], wanted.dtype).data.cast("B"), wanted.nbytes
        for row, request in enumerate(batch):
            request.outputs[name][:] = rows[row * size : (row + 1) * size]
