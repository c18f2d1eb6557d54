"""The threads and the memory that images are read and run on."""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from ...common import forks
from ...common.errors import CorruptImage, TruncatedImage
from ...common.host import can_allocate, core_count
from ...frontend.formats.pillow import out_of_memory

MEMORY_BUDGET = 512 << 20
Shrink = Callable[[int], None]  # gives back all of a reservation but this many bytes


class Budget:
    """Memory for images that are being decoded. Several models may share one."""

    def __init__(self, size: int = MEMORY_BUDGET) -> None:
        self.size = size
        self.after_fork()
        forks.register(self)

    def after_fork(self) -> None:
        self._held = 0
        self._turn = threading.Lock()
        self._freed = threading.Condition()

    @contextlib.contextmanager
    def reserve(self, size: int) -> Iterator[Shrink]:
        """Wait, in turn, until `size` bytes fit. An image larger than the whole budget runs alone."""
        held = size
        with self._turn, self._freed:
            self._freed.wait_for(lambda: not self._held or self._held + held <= self.size)
            self._held += held

        def shrink(size: int) -> None:
            nonlocal held
            with self._freed:
                self._held -= max(held - size, 0)
                held = min(held, size)
                self._freed.notify()

        try:
            yield shrink
        except MemoryError:
            raise out_of_memory() from None
        except (CorruptImage, TruncatedImage):
            if can_allocate(size):  # some decoders report a failed allocation as bad data
                raise
            raise out_of_memory() from None
        finally:
            shrink(0)


@dataclass(slots=True)
class QueuedJob:
    work: Callable[[], Any]
    future: Future

    def begin(self) -> bool:
        """False if it has been cancelled."""
        return self.future.running() or self.future.set_running_or_notify_cancel()


class JobQueue[J: QueuedJob]:
    """Runs jobs on up to `threads` threads, the oldest first. A subclass may choose another order."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.running = 0
        self.waiting: OrderedDict[Future, J] = OrderedDict()
        self.lock = threading.RLock()
        self._pool = ThreadPoolExecutor(threads, "dcformer")

    def put(self, job: J) -> None:
        with self.lock:
            self.waiting[job.future] = job
            job.future.add_done_callback(self._discard)
            if self.running < self.threads:
                self._pool.submit(self._drain)
                self.running += 1

    def take(self) -> J:
        """The job to run next. The caller holds the lock, and some job is waiting."""
        return self.waiting.popitem(last=False)[1]

    def run(self, job: J) -> None:
        try:
            job.future.set_result(job.work())
        except BaseException as error:
            self.fail(job, error)
            del job  # the traceback holds this frame, and so would hold its own future

    def fail(self, job: J, error: BaseException) -> None:
        job.future.set_exception(error)

    def close(self) -> None:
        with self.lock:
            for future in list(self.waiting):
                future.cancel()
        self._pool.shutdown()

    def _discard(self, future: Future) -> None:
        with self.lock:
            self.waiting.pop(future, None)

    def _drain(self) -> None:
        while True:
            with self.lock:
                if not self.waiting:
                    self.running -= 1
                    return
                job = self.take()
            if job.begin():
                self.run(job)
            del job  # it holds the image and the model


class Workers:
    """One model's threads: one a core, and `depth` more that wait on its device."""

    def __init__(self, cores: int | None = None, depth: int = 0, budget: Budget | None = None) -> None:
        self.cores = cores or core_count()
        self.size = self.cores + depth
        self._budget = budget or Budget()
        self.after_fork()
        forks.register(self)

    def after_fork(self) -> None:
        self._queue = JobQueue[QueuedJob](self.size)
        self._stops: dict[Future, Callable[[], None] | None] = {}

    def submit[T](self, job: Callable[[], T], stop: Callable[[], None] | None = None) -> Future[T]:
        """`stop` asks the job to end early, once it has begun."""
        future: Future[T] = Future()
        self._stops[future] = stop
        future.add_done_callback(self._stops.pop)
        self.enqueue(job, future)
        return future

    def enqueue(self, job: Callable[[], Any], future: Future) -> None:
        self._queue.put(QueuedJob(job, future))

    def reserve(self, size: int) -> contextlib.AbstractContextManager[Shrink]:
        """A job calls this before it decodes an image that needs `size` bytes."""
        return self._budget.reserve(size)

    def abandon(self, future: Future) -> None:
        if not future.cancel() and (stop := self._stops.get(future)):
            stop()

    def share(self) -> int:
        """How many cores a running job may spread over now: all when it is alone, one under load."""
        return max(1, self.cores // max(1, len(self._stops)))

    def close(self) -> None:
        self._queue.close()
