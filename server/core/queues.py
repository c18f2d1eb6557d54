"""Where a model's images wait for a thread: how long the wait is, in which order they run, and in whose memory.

Each model has its own threads and each task its own memory, so no image waits behind one of another task. Images that
need much memory move to a second queue, so that none of usual size waits behind them either.
"""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ...common.errors import ImageTooLarge
from ...common.host import core_count, release_memory
from ...runtime.scheduling.workers import MEMORY_BUDGET, Budget, JobQueue, QueuedJob, Shrink, Workers
from ...runtime.tasks.table import TASKS
from ...runtime.tasks.task import Task
from .memory import MIB, MemoryPlan, thread_limit, usual_image_budget
from .state import SharedState

LARGE_IMAGE = 192 * MIB  # for each unit of a task's cost; a PNG of 16 MP
LARGE_THREADS = 2
REVIEW_SECONDS = 0.25
TOO_LATE = "what it can answer by this request's deadline"
_current = threading.local()  # the job that this thread runs


class Shed(Exception):
    """The outcome of a job that was dropped before it began, and may succeed later. It names the limit that it met."""


class _NeedsMoreMemory(Exception):
    """Ends a job before it has decoded anything, so that it can begin again in the queue for large images."""


@dataclass(eq=False, frozen=True, slots=True)
class Arrival:
    """What the queues know of a request, whose images stay together. Times are those of `time.monotonic`."""

    time: float
    deadline: float


@dataclass(slots=True)
class TimedJob(QueuedJob):
    arrival: Arrival
    is_large: bool = False


class Patience:
    """How long clients have lately waited before they gave up. They do not say so in advance."""

    def __init__(self) -> None:
        self._seconds = self._expiry = 0.0

    def note_departure(self, waited: float) -> None:
        now = time.monotonic()
        if now > self._expiry or waited > 0.8 * self._seconds:
            self._seconds = waited if now > self._expiry else max(waited, self._seconds)
            self._expiry = now + max(2, waited)

    def may_give_up(self, arrival: Arrival) -> bool:
        """One that has outlasted the clients who left is taken to wait for good."""
        now = time.monotonic()
        return now < self._expiry and now - arrival.time < 1.25 * self._seconds + 0.1


class TimedQueue(JobQueue[TimedJob]):
    """First in, first out while clients wait for their answers, and last in, first out while they give up.

    In the first order, an overloaded service works only on requests whose clients are about to leave. In the second
    alone, it would keep patient clients waiting for no gain.
    """

    def __init__(self, threads: int, patience: Patience, state: SharedState, large: Self | None = None) -> None:
        """`large` takes the jobs that turn out to need more memory."""
        super().__init__(threads)
        self.seconds_a_job = 0.0  # between two answers, when every thread is busy
        self._patience, self._state, self._large = patience, state, large
        self._measured = 0
        self._next_review = 0.0
        self._rest: list[Future] = []  # of the request that was taken from the end

    def expected_wait(self, count: int) -> float:
        """Seconds until `count` more images would be answered, or 0 if no other is waiting."""
        return (len(self.waiting) + self.threads + count) * self.seconds_a_job if self.waiting else 0

    def take(self) -> TimedJob:
        waiting = self.waiting
        while self._rest:
            if job := waiting.pop(self._rest.pop(), None):
                return job
        if self._patience.may_give_up(next(iter(waiting.values())).arrival):
            _, newest = next(itertools.groupby(reversed(waiting.values()), _arrival))
            self._rest = [job.future for job in newest]
            return waiting.pop(self._rest.pop())
        if len(waiting) > 1 and (now := time.monotonic()) > self._next_review:
            self._next_review = now + REVIEW_SECONDS
            self._drop_late(now)
        return super().take()

    def run(self, job: TimedJob) -> None:
        start, share = time.monotonic(), _share(self._state)
        _current.job = job
        super().run(job)
        del _current.job, job
        # An image that is alone spreads over several cores, and gains about the square root of their number.
        self.measure((time.monotonic() - start) * math.sqrt(share) / self.threads)

    def fail(self, job: TimedJob, error: BaseException) -> None:
        if self._large and isinstance(error, _NeedsMoreMemory):
            self._large.put(TimedJob(job.work, job.future, job.arrival, is_large=True))
        else:
            super().fail(job, error)

    def measure(self, seconds: float) -> None:
        """A running mean over some ten seconds. It starts low, since the first jobs of a burst are slowed by it."""
        self._measured += 1
        count = min(self._measured + 8, 256, max(8, 10 / (self.seconds_a_job or 1e-6)))
        self.seconds_a_job += (seconds - self.seconds_a_job) / count

    def _drop_late(self, now: float) -> None:
        """For requests that were accepted before the jobs had been measured, or before they became slower."""
        ahead = 0
        for arrival, group in itertools.groupby(list(self.waiting.values()), _arrival):
            jobs = list(group)
            if ahead and now + (ahead + len(jobs) + self.threads) * self.seconds_a_job > arrival.deadline:
                for job in jobs:
                    del self.waiting[job.future]
                    if job.begin():
                        job.future.set_exception(Shed(TOO_LATE))
            else:
                ahead += len(jobs)


def _arrival(job: TimedJob) -> Arrival:
    return job.arrival


def _share(state: SharedState) -> int:
    return max(1, core_count() // max(1, state.total_images))


class ImageMemory:
    """One process's budgets for decoding images. They follow the service's `MemoryPlan` as models come and go."""

    def __init__(self, state: SharedState, lock_file: int | None = None) -> None:
        """Several processes decode one large image at a time, under a lock on `lock_file` that dies with its holder."""
        self._state, self._lock_file = state, lock_file
        self._usual = {name: (Budget(), usual_image_budget(task, state.processes)) for name, task in TASKS.items()}
        self._large = Budget()

    def usual(self, task: Task[Any, Any], size: int) -> Budget | None:
        """None for an image that would leave too little of the task's budget to the others."""
        budget, most = self._usual[task.name]
        budget.size = min(most, MemoryPlan.read(self._state).each_task // self._state.processes)
        return budget if size <= min(budget.size * 3 // 4, LARGE_IMAGE * task.cost) else None

    def check(self, size: int) -> None:
        *_, large, largest = MemoryPlan.read(self._state)
        if size > largest:
            raise ImageTooLarge(
                f"decoding the image takes up to {size // MIB} MiB, and the service has memory for {largest // MIB}; "
                "scale it down, send it as a JPEG, or give the service more memory"
            )
        if size > large:
            raise Shed("memory while it loads a model")

    @contextlib.contextmanager
    def reserve_large(self, size: int) -> Iterator[Shrink]:
        self.check(size)
        self._large.size = min(MemoryPlan.read(self._state).large, MEMORY_BUDGET)
        with self._large.reserve(size) as shrink, contextlib.ExitStack() as decoding:
            if self._lock_file is not None:
                import fcntl  # Windows lacks it, and has one process

                # A lock belongs to one opening of its file.
                fcntl.flock(decoding.enter_context(Path(f"/proc/self/fd/{self._lock_file}").open("rb")), fcntl.LOCK_EX)
            decoding.callback(release_memory)  # or each thread's allocator would keep the room for another such image

            def end_decoding(size: int) -> None:
                decoding.close()
                shrink(size)

            yield end_decoding


class ServiceWorkers(Workers):
    """One model's threads and queues in one HTTP process. Only the event loop submits to it."""

    def __init__(self, task: Task[Any, Any], depth: int, memory: ImageMemory, state: SharedState) -> None:
        super().__init__()
        self.size = thread_limit(task) + depth if state.processes == 1 else depth  # one for each slot of its link
        self.patience = Patience()
        self.arrival = Arrival(0, math.inf)  # of the request whose images are being submitted
        self._task, self._memory, self._state = task, memory, state
        self._large = TimedQueue(LARGE_THREADS, self.patience, state)
        self._usual = TimedQueue(self.size, self.patience, state, self._large)

    def expected_wait(self, count: int) -> float:
        return self._usual.expected_wait(count)

    def enqueue(self, job: Callable[[], Any], future: Future) -> None:
        self._usual.put(TimedJob(job, future, self.arrival))

    def reserve(self, size: int) -> contextlib.AbstractContextManager[Shrink]:
        if _current.job.is_large:
            return self._memory.reserve_large(size)
        if budget := self._memory.usual(self._task, size):
            return budget.reserve(size)
        self._memory.check(size)
        raise _NeedsMoreMemory

    def abandon(self, future: Future) -> None:
        with self._large.lock:
            moved = self._large.waiting.pop(future, None)
        if moved:  # it counts as running, and so cannot be cancelled
            future.set_exception(CancelledError())
        super().abandon(future)

    def share(self) -> int:
        return _share(self._state)
