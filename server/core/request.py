"""One request, from its headers to its reply. Every route that runs a model does so through this."""

import asyncio
import itertools
import logging
import re
import secrets
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future

from starlette.requests import Request
from starlette.types import Message, Send

from ...common.errors import BackendFailed, DCFormerError
from ...runtime.model import Model
from ...runtime.results import Answer
from ..errors import ClientLeft, DeadlineExceeded, Overloaded, Preparing, Starting
from ..http.connection import shelve_body, watch_departure
from ..http.schemas import Query
from ..http.uploads import Upload
from ..logs import request_id
from ..settings import Settings
from .admission import Admission, Claim
from .metrics import Metrics
from .registry import Registry

log = logging.getLogger(__name__)
STUCK_SECONDS = 30  # longer than any stage takes, however short the deadline

_KEY = "dcformer.call"
_GIVEN_ID = re.compile(rb"[\w.:=-]{1,128}")  # nothing that could pass for more in a log or a header
_PREFIX, _NUMBERS = secrets.token_hex(6), itertools.count(1)
_ROUTINE = (Overloaded.code, Starting.code, Preparing.code)


class Desk:
    """What all of one process's requests share."""

    def __init__(self, settings: Settings, registry: Registry) -> None:
        self.settings = settings
        self.registry = registry
        self.admission = Admission(settings.max_requests, registry.ledger, registry.process)
        self.metrics = Metrics(registry.ledger, registry.process)


class Call:
    def __init__(self, desk: Desk, request: Request, headers: Mapping[bytes, bytes], route: str, send: Send) -> None:
        given = headers.get(b"x-request-id")
        self.id = given.decode() if given and _GIVEN_ID.fullmatch(given) else f"{_PREFIX}-{next(_NUMBERS)}"
        self.registry = desk.registry
        self.answered = False
        self._desk, self._request, self._headers, self._route, self._send = desk, request, headers, route, send
        self._start = time.perf_counter()
        self._loop = asyncio.get_running_loop()
        self._deadline = self._loop.time() + desk.settings.request_timeout
        self._claim = Claim(desk.admission)
        self._model: Model | None = None
        self._name = self._code = ""
        self._timings: dict[str, float] = {}
        request.scope[_KEY] = self
        request_id.set(self.id)

    @staticmethod
    def of(request: Request) -> "Call":
        return request.scope[_KEY]

    def use(self, name: str, task: str | None = None) -> Model:
        """The model that this request is for."""
        model = self.registry.find(name, task)
        self._model, self._name = model, model.name
        self._claim.detects = model.info.task == "detect"
        return model

    async def read_images[Q: Query](self, kind: type[Q], many: bool) -> tuple[Q, Model, list[memoryview]]:
        """The options, the model that they name, and the raw body or the form's fields named `file`."""
        given, upload = self._request.scope["query_string"], self._upload(many)
        query = kind.parse(given)
        if query.model or not upload.is_form:  # what can be refused before the upload is
            self.use(query.model, query.task)
        else:
            self.registry.check_started()
            self._claim.detects = query.task == "detect"
        images, fields = await upload.images()
        if fields:
            query = kind.with_fields(given, fields)
        model = self._model or self.use(query.model, query.task)
        self._note_upload()
        return query, model, images

    async def read_body(self) -> memoryview:
        body = await self._upload(many=True).body()
        self._note_upload()
        return body

    def hold(self, size: int) -> None:
        """Count memory that the request takes beyond its upload."""
        self._claim.add_bytes(size)

    async def run[Image, A: Answer](
        self, images: Sequence[Image], start: Callable[[Image], Future[A]], timeout: float | None = None
    ) -> list[A | BaseException]:
        """An outcome for each image. Once the deadline has passed or the client has left, the rest are dropped."""
        self._claim.add_images(len(images))
        allowed = self._desk.settings.request_timeout
        deadline = self._deadline if timeout is None else min(self._deadline, self._loop.time() + timeout)
        woken: asyncio.Future[str] = self._loop.create_future()
        finished = itertools.count(1)

        def wake(cause: str) -> None:
            if not woken.done():
                woken.set_result(cause)

        def one_finished(_: object) -> None:
            if next(finished) == count and not woken.done():
                woken.get_loop().call_soon_threadsafe(wake, "finished")

        count, futures, cause = len(images), [], ""
        stop_watching = watch_departure(self._request, lambda: wake("left"))
        timer = self._loop.call_later(deadline - self._loop.time(), wake, "late")
        try:
            for image in images:
                futures.append(start(image))
                futures[-1].add_done_callback(one_finished)
            cause = await woken if count else "finished"
        finally:
            timer.cancel()
            stop_watching()
            if cause != "finished":
                woken.cancel()
                self._drop(futures)
        if cause == "left":
            raise ClientLeft
        if cause == "late":
            limit = allowed if timeout is None else min(allowed, timeout)
            raise DeadlineExceeded(f"the request was not answered within {limit:g} s; send fewer at a time")
        return [self._outcome(future) for future in futures]

    async def refuse(self, code: str, hold: float) -> None:
        """Before an error is sent."""
        self._code = code
        self._claim.release()
        if hold:
            shelve_body(self._request)
            await asyncio.sleep(hold)

    def close(self) -> None:
        self._claim.release()
        self._model = None
        self._request.scope.pop(_KEY, None)

    async def send(self, message: Message) -> None:
        """The request is released and counted before its reply leaves, so that the client's next one finds it so."""
        if message["type"] == "http.response.start":
            self.answered = True
            self._claim.release()
            seconds = time.perf_counter() - self._start
            message["headers"] = headers = [*message.get("headers", ()), (b"x-request-id", self.id.encode())]
            if self._timings and message["status"] == 200:
                stages = "".join([f"{stage};dur={taken:.3f}, " for stage, taken in self._timings.items()])
                headers.append((b"server-timing", f"{stages}total;dur={seconds * 1000:.3f}".encode()))
            self._record(message["status"], seconds)
        await self._send(message)

    def _upload(self, many: bool) -> Upload:
        patience = self._desk.settings.upload_timeout
        return Upload(self._request, self._headers, self._claim, patience, self._deadline, many)

    def _note_upload(self) -> None:
        self._timings["upload"] = (time.perf_counter() - self._start) * 1000
        self._desk.metrics.stages(self._name, self._timings)

    def _outcome[A: Answer](self, future: Future[A]) -> A | BaseException:
        metrics = self._desk.metrics
        if error := future.exception():
            metrics.count("images", self._name, (error if isinstance(error, DCFormerError) else DCFormerError).code)
            if isinstance(error, BackendFailed):
                raise BackendFailed(str(error))
            return error
        answer = future.result()
        metrics.count("images", self._name, "ok")
        metrics.stages(self._name, answer.timings)
        for stage, taken in answer.timings.items():
            self._timings[stage] = self._timings.get(stage, 0) + taken
        return answer

    def _drop(self, futures: Sequence[Future]) -> None:
        assert self._model, "`use` comes before `run`"
        for future in futures:
            self._model.abandon(future)
            if not future.done():
                stuck, process = self.registry.ledger.stuck, self.registry.process
                self._loop.call_later(STUCK_SECONDS, _follow, weakref.ref(future), stuck, process)

    def _record(self, status: int, seconds: float) -> None:
        """The route is its template. A path or a query could hold a key, so neither is ever logged."""
        scope = self._request.scope
        route = getattr(scope.get("route"), "path", self._route)
        self._desk.metrics.request(route, self._name, status, seconds)
        if self._code:
            self._desk.metrics.count("errors", self._code)
        is_fault = status >= 500 and self._code not in _ROUTINE
        if is_fault or self._desk.settings.access_log:
            fields = {
                "client": (scope.get("client") or [None])[0],
                "method": scope["method"],
                "route": route,
                "model": self._name,
                "status": status,
                "code": self._code,
                "ms": round(seconds * 1000, 2),
            }
            log.log(logging.ERROR if is_fault else logging.INFO, "request", extra={"fields": fields})


def _follow(job: weakref.ref[Future], stuck: memoryview, process: int, counted: bool = False) -> None:
    """A dropped job stops at the end of its stage. One that is still in it long after is stuck."""
    future = job()
    running = future is not None and not future.done()
    stuck[process] += running - counted
    if running:
        asyncio.get_running_loop().call_later(0.2, _follow, job, stuck, process, True)
