"""What any transport needs for one request: its id, deadline, admission, images, metrics and line in the log."""

import asyncio
import itertools
import logging
import re
import secrets
import time
import weakref
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from typing import Any

from ...common.errors import BackendFailed, DCFormerError
from ...runtime.model import Model
from ...runtime.results import Answer
from ...runtime.tasks.table import TASKS
from ...runtime.tasks.task import ReadImage, TaskOptions
from ..errors import ClientLeft, DeadlineExceeded, Overloaded, Preparing, Starting
from ..logs import request_id
from .admission import Reservation
from .queues import TOO_LATE, Arrival, ServiceWorkers, Shed
from .registry import FIRST_TASK, ServedModel
from .service import ServiceState

log = logging.getLogger(__name__)
STUCK_SECONDS = 30  # longer than any stage takes, however short the deadline
WATCH_AFTER = 0.05  # seconds; watching for a client's departure takes a task, which a quick answer can do without
USABLE_TIME = 0.9  # the share of the time to its deadline that a request's expected wait may take

Departure = Callable[[], Coroutine[Any, Any, None]]  # returns once the client has left
_GIVEN_ID = re.compile(rb"[\w.:=-]{1,128}")  # nothing that could pass for more in a log or a header
_PREFIX, _NUMBERS = secrets.token_hex(6), itertools.count(1)
_ROUTINE = (Overloaded.code, Starting.code, Preparing.code)


class ServiceRequest:
    """A transport calls `use`, reads the images within `reservation`, calls `run`, and in every case `finish`."""

    def __init__(self, service: ServiceState, given_id: bytes | None, departure: Departure) -> None:
        self.id = given_id.decode() if given_id and _GIVEN_ID.fullmatch(given_id) else f"{_PREFIX}-{next(_NUMBERS)}"
        self.start = time.monotonic()
        self.deadline = self.start + service.settings.request_timeout
        self.reservation = Reservation(service.admission, FIRST_TASK)
        self.timings: dict[str, float] = {}  # milliseconds by stage
        self._service, self._departure = service, departure
        self._served: ServedModel | None = None
        self._name = self._revision = ""
        request_id.set(self.id)

    def use(self, name: str, task: str | None = None) -> Model:
        """The model that this request is for. With no name, the first for the task."""
        self._served = self._service.registry.find(name, task)
        model = self._served.model
        self._name, self._revision, self.reservation.task = model.name, model.info.revision, model.task
        return model

    def await_model(self, task: str) -> None:
        """In place of `use`, until the body has named the model."""
        self._service.registry.check_started()
        self.reservation.task = TASKS[task]

    def expect(self, size: int) -> None:
        """Refuse now, before its upload of `size` bytes, a request that would be refused after it."""
        self.reservation.expect(size)
        if self._served:
            self._check_wait(self._served.workers, 1, self.deadline)

    def uploaded(self) -> None:
        self.timings["upload"] = (time.monotonic() - self.start) * 1000
        self._service.metrics.stages(self._name, self.timings)

    async def run[O: TaskOptions, A: Answer](
        self,
        work: Callable[[ReadImage, O], A],
        images: Sequence[bytes | memoryview],
        options: O,
        timeout: float | None = None,
    ) -> list[A | BaseException]:
        """An outcome for each image. Once the deadline has passed or the client has left, the rest are dropped."""
        assert self._served, "`use` comes before `run`"
        model, workers = self._served
        options.check(model.info)
        deadline = self.deadline if timeout is None else min(self.deadline, time.monotonic() + timeout)
        self._check_wait(workers, len(images), deadline)
        self.reservation.add_images(len(images))
        workers.arrival = Arrival(self.start, deadline)
        futures = [model.start(work, image, options) for image in images]
        ending = "cancelled"
        try:
            ending = await self._wait(futures, deadline)
        finally:
            if ending != "finished":
                self._drop(futures, workers)
        if ending == "left":
            workers.patience.note_departure(time.monotonic() - self.start)
            raise ClientLeft
        if ending == "late":
            limit = min(self._service.settings.request_timeout, timeout or float("inf"))
            raise DeadlineExceeded(f"the request was not answered within {limit:g} s; send fewer at a time")
        for future in futures:
            if isinstance(shed := future.exception(), Shed):
                raise self._service.admission.refusal(str(shed))
        return [self._outcome(future) for future in futures]

    def release(self) -> None:
        self.reservation.release()
        self._served = None

    def finish(self, route: str, status: int, code: str, **fields: object) -> float:
        """Count and log it, and give its seconds. `route` is a template, since a path or a query could hold a key."""
        self.release()
        metrics, seconds = self._service.metrics, time.monotonic() - self.start
        metrics.request(route, self._name, status, seconds)
        if code:
            metrics.count("errors", code)
        is_fault = status >= 500 and code not in _ROUTINE
        if is_fault or self._service.settings.access_log:
            fields |= {"route": route, "model": self._name, "revision": self._revision}
            fields |= {"status": status, "code": code, "ms": round(seconds * 1000, 2)}
            log.log(logging.ERROR if is_fault else logging.INFO, "request", extra={"fields": fields})
        return seconds

    def _check_wait(self, workers: ServiceWorkers, count: int, deadline: float) -> None:
        wait = workers.expected_wait(count)
        if wait and wait > USABLE_TIME * (deadline - time.monotonic()):
            raise self._service.admission.refusal(TOO_LATE)

    async def _wait(self, futures: Sequence[Future], deadline: float) -> str:
        """Until all have "finished", the client has "left", or it is too "late"."""
        loop = asyncio.get_running_loop()
        ended: asyncio.Future[str] = loop.create_future()
        count, finished = len(futures), itertools.count(1)

        def end(cause: str) -> None:
            if not ended.done():
                ended.set_result(cause)

        def one_finished(_: object) -> None:
            if next(finished) == count and not ended.done():
                loop.call_soon_threadsafe(end, "finished")

        for future in futures:
            future.add_done_callback(one_finished)
        first = loop.call_later(min(WATCH_AFTER, deadline - time.monotonic()), end, "")
        try:
            if cause := await ended:
                return cause
        finally:
            first.cancel()
        ended = loop.create_future()
        if all(future.done() for future in futures):
            return "finished"
        timer, watcher = loop.call_later(deadline - time.monotonic(), end, "late"), loop.create_task(self._departure())
        watcher.add_done_callback(lambda _: end("left"))
        try:
            return await ended
        finally:
            timer.cancel()
            watcher.cancel()

    def _outcome[A: Answer](self, future: Future[A]) -> A | BaseException:
        metrics = self._service.metrics
        if error := future.exception():
            metrics.count("images", self._name, (error if isinstance(error, DCFormerError) else DCFormerError).code)
            if isinstance(error, BackendFailed):
                raise BackendFailed(str(error))
            return error
        answer = future.result()
        metrics.count("images", self._name, "ok")
        metrics.stages(self._name, answer.timings)
        for stage, taken in answer.timings.items():
            self.timings[stage] = self.timings.get(stage, 0) + taken
        return answer

    def _drop(self, futures: Sequence[Future], workers: ServiceWorkers) -> None:
        stuck, process = self._service.shared.stuck, self._service.process
        for future in futures:
            workers.abandon(future)
            if not future.done():
                asyncio.get_running_loop().call_later(STUCK_SECONDS, _follow, weakref.ref(future), stuck, process)


def _follow(job: weakref.ref[Future], stuck: memoryview, process: int, counted: bool = False) -> None:
    """A dropped job stops at the end of its stage. One that is still in it long after is stuck."""
    future = job()
    running = future is not None and not future.done()
    stuck[process] += running - counted
    if running:
        asyncio.get_running_loop().call_later(0.2, _follow, job, stuck, process, True)
