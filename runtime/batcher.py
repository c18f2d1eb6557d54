"""Shares a backend among the threads of this process."""

import threading
from collections.abc import Callable

from .backend import Arrays, Backend
from .batches import Batches, Job
from .errors import BackendFailed


class _Caller(Job):
    def __init__(self, graph: str, inputs: Arrays) -> None:
        super().__init__(graph, inputs)
        self.wake = threading.Lock()
        self.wake.acquire()
        self.leads: list[_Caller] | None = None
        self.outputs: Arrays | None = None


class Batcher:
    """A `Device` over a backend in this process.

    It has no thread of its own. A caller who finds a lane free runs its image there at once. One who leaves a lane
    hands it to the oldest caller in the queue, along with all the others that fit in the same batch.
    """

    def __init__(self, backend: Backend, on_batch: Callable[[int], None] | None = None) -> None:
        self._batches = Batches[_Caller](backend, on_batch)
        self._lock = threading.Lock()
        self._free_lanes = backend.lanes
        self.backend = backend
        self.info, self.reads_jpeg = backend.info, backend.reads_jpeg
        self.depth = self._batches.depth

    @property
    def failure(self) -> str | None:
        return self._batches.failure

    def submit(self, graph: str, inputs: Arrays, threads: int = 1) -> Arrays:
        caller = _Caller(graph, inputs)
        with self._lock:
            if has_lane := self._free_lanes > 0:
                self._free_lanes -= 1
                caller.leads = [caller]
            else:
                self._batches.waiting.append(caller)
        if not has_lane:
            caller.wake.acquire()
        if caller.leads is not None:
            batch, caller.leads = caller.leads, None
            self._lead(batch, threads)
        if caller.outputs is None:
            raise BackendFailed(self.failure)
        return caller.outputs

    def close(self) -> None:
        self.backend.close()

    def _lead(self, batch: list[_Caller], threads: int) -> None:
        try:
            if (outputs := self._batches.run(batch, threads)) is not None:
                for row, caller in enumerate(batch):
                    caller.outputs = {name: array[row] for name, array in outputs.items()}
        finally:
            self._hand_over()
            for caller in batch[1:]:
                caller.wake.release()

    def _hand_over(self) -> None:
        with self._lock:
            if not self._batches.waiting:
                self._free_lanes += 1
                return
            batch = self._batches.take()
        batch[0].leads = batch
        batch[0].wake.release()
