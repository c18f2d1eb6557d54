"""Shares a backend among this process's threads, in batches of the images that wait. It never waits for more."""

import ctypes
import logging
import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence

from ...common import forks
from ...common.errors import BackendFailed, BackendUnavailable
from ..backend import Arrays, Backend
from ..backends.table import BACKENDS, open_backend
from ..bundle.folder import Bundle

log = logging.getLogger(__name__)


class QueuedImage:
    """One image for one graph. Jobs of one kind can share a batch."""

    def __init__(self, graph: str, inputs: Arrays) -> None:
        self.graph = graph
        self.inputs = inputs
        self.kind: Hashable = (graph, *[array.shape for array in inputs.values()])


class BatchQueue[J: QueuedImage]:
    """Whoever holds this guards `waiting` and `take` with a lock, and calls `run` on no more lanes than there are."""

    def __init__(self, backend: Backend, on_batch: Callable[[int], None] | None = None) -> None:
        """`on_batch` is told each batch's size."""
        self._on_batch = on_batch
        self.backend = backend
        self.depth = 0 if backend.max_batch == 1 else backend.max_batch * (backend.lanes + 1)
        self.waiting: deque[J] = deque()
        self.failure: str | None = None

    def take(self) -> list[J]:
        """The oldest job, and as many others as fit with it."""
        waiting, limit = self.waiting, self.backend.max_batch
        batch, passed_over = [waiting.popleft()], []
        kind = batch[0].kind
        while waiting and len(batch) < limit:
            job = waiting.popleft()
            (batch if job.kind == kind else passed_over).append(job)
        waiting.extendleft(reversed(passed_over))
        return batch

    def run(self, batch: Sequence[J], threads: int) -> Arrays | None:
        """The outputs, a row for each job; or None, with the reason in `failure`."""
        if self.failure is None:
            if self._on_batch:
                self._on_batch(len(batch))
            try:
                inputs = {name: [job.inputs[name] for job in batch] for name in batch[0].inputs}
                return self.backend.run(batch[0].graph, inputs, threads)
            except Exception as error:  # inputs have a fixed shape, so the fault is the device's and it may last
                name, cause = self.backend.info.backend, str(error).partition("\n")[0]
                log.exception("the %s backend failed", name)
                self.failure = f"the {name} backend failed ({cause}); restart the service"
        return None


class _Caller(QueuedImage):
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
        self._on_batch = on_batch
        self._lock = threading.Lock()
        self._batches: BatchQueue[_Caller] | None = None
        self._inherited: Bundle | None = None  # in a forked child, until its backend is opened again
        self._free_lanes = 0
        self.depth = self._use(backend).depth
        self.info = backend.info
        forks.register(self)

    @property
    def failure(self) -> str | None:
        return self._batches.failure if self._batches else None

    def after_fork(self) -> None:
        """The backend would wait for threads that are not here, even to be freed."""
        self._lock = threading.Lock()
        if self._batches:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._batches))
            self._inherited, self._batches = self._batches.backend.bundle, None

    def submit(self, graph: str, inputs: Arrays, threads: int = 1) -> Arrays:
        caller = _Caller(graph, inputs)
        with self._lock:
            batches = self._batches or self._use(self._reopened())
            if has_lane := self._free_lanes > 0:
                self._free_lanes -= 1
                caller.leads = [caller]
            else:
                batches.waiting.append(caller)
        if not has_lane:
            caller.wake.acquire()
        if caller.leads is not None:
            batch, caller.leads = caller.leads, None
            self._lead(batches, batch, threads)
        if caller.outputs is None:
            raise BackendFailed(batches.failure)
        return caller.outputs

    def close(self) -> None:
        with self._lock:
            batches, self._batches, self._inherited = self._batches, None, None
        if batches:
            batches.backend.close()

    def _use(self, backend: Backend) -> BatchQueue[_Caller]:
        self._batches, self._free_lanes = BatchQueue[_Caller](backend, self._on_batch), backend.lanes
        return self._batches

    def _reopened(self) -> Backend:
        if not self._inherited:
            raise BackendFailed("the model is closed; load it again")
        if BACKENDS[self.info.backend].kind == "gpu":
            raise BackendUnavailable("CUDA does not work in a forked child; start processes with 'spawn'")
        return open_backend(self._inherited, self.info.backend, self.info.precision)

    def _lead(self, batches: BatchQueue[_Caller], batch: list[_Caller], threads: int) -> None:
        try:
            if (outputs := batches.run(batch, threads)) is not None:
                for row, caller in enumerate(batch):
                    caller.outputs = {name: array[row] for name, array in outputs.items()}
        finally:
            self._hand_over(batches)
            for caller in batch[1:]:
                caller.wake.release()

    def _hand_over(self, batches: BatchQueue[_Caller]) -> None:
        with self._lock:
            if not batches.waiting:
                self._free_lanes += 1
                return
            batch = batches.take()
        batch[0].leads = batch
        batch[0].wake.release()
