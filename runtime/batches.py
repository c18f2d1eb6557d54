"""Gathers waiting images into batches and runs them. It never waits for more."""

import logging
from collections import deque
from collections.abc import Callable, Hashable, Sequence

from .backend import Arrays, Backend

log = logging.getLogger(__name__)


class Job:
    """One image for one graph. Jobs of one kind can share a batch."""

    def __init__(self, graph: str, inputs: Arrays) -> None:
        self.graph = graph
        self.inputs = inputs
        self.kind: Hashable = (graph, *[array.shape for array in inputs.values()])


class Batches[J: Job]:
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
