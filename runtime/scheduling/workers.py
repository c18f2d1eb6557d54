"""The threads and the memory that images are read and run on."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from ...common import forks
from ...common.host import core_count

MEMORY_BUDGET = 512 << 20
Shrink = Callable[[int], None]  # gives back all of a reservation but this many bytes


class Budget:
    """Memory for images that are being decoded. Several models may share one."""

    def __init__(self, size: int = MEMORY_BUDGET) -> None:
        self.size = size
        self.after_fork()
        forks.register(self)

    def after_fork(self) -> None:
        self._free = self.size
        self._turn = threading.Lock()
        self._freed = threading.Condition()

    @contextlib.contextmanager
    def reserve(self, size: int) -> Iterator[Shrink]:
        """Wait, in turn, until `size` bytes fit. An image larger than the whole budget runs alone."""
        held = min(size, self.size)
        with self._turn, self._freed:
            self._freed.wait_for(lambda: self._free >= held)
            self._free -= held

        def shrink(size: int) -> None:
            nonlocal held
            with self._freed:
                self._free += max(held - size, 0)
                held = min(held, size)
                self._freed.notify()

        try:
            yield shrink
        finally:
            shrink(0)


class Workers:
    """One model's threads: one a core, and `depth` more that wait on its device."""

    def __init__(self, cores: int | None = None, depth: int = 0, budget: Budget | None = None) -> None:
        self.cores = cores or core_count()
        self.size = self.cores + depth
        self.reserve = (budget or Budget()).reserve
        self.after_fork()
        forks.register(self)

    def after_fork(self) -> None:
        self._pool = ThreadPoolExecutor(self.size, "dcformer")
        self._jobs: dict[Future, Callable[[], None] | None] = {}

    def submit[T](self, job: Callable[[], T], stop: Callable[[], None] | None = None) -> Future[T]:
        """`stop` asks the job to end early, once it has begun."""
        held = [job]  # a cancelled job stays in the pool's queue, but its image must not

        def forget(future: Future[T]) -> None:
            held.clear()
            del self._jobs[future]

        future = self._pool.submit(lambda: held[0]())
        self._jobs[future] = stop
        future.add_done_callback(forget)
        return future

    def abandon(self, future: Future) -> None:
        if not future.cancel() and (stop := self._jobs.get(future)):
            stop()

    def share(self) -> int:
        """How many cores a running job may spread over now: all when it is alone, one under load."""
        return max(1, self.cores // max(1, len(self._jobs)))

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
