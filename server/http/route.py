"""What every route has in common: the guard, the request's id and metrics, and errors as JSON."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from http import HTTPStatus
from typing import Any

from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ...common.errors import DCFormerError
from ...frontend.formats.pillow import out_of_memory
from ...runtime.results import Answer
from ..core.request import ServiceRequest
from ..core.service import ServiceState
from ..errors import Overloaded, Refusal, Stopping
from .connection import pause_body
from .schemas import Failure

log = logging.getLogger(__name__)
OPEN: dict[str, Any] = {"security": []}  # as `openapi_extra`, for a route that neither runs nor names a model


class HttpRequest(Request):
    """What a route is given. `request` is the part that does not depend on HTTP."""

    def __init__(self, plain: Request) -> None:
        super().__init__(plain.scope, receive := plain.receive)

        async def departure() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        self.service: ServiceState = self.app.state.service
        self.raw_headers: dict[bytes, bytes] = dict(self.scope["headers"])
        self.request = ServiceRequest(self.service, self.raw_headers.get(b"x-request-id"), departure)
        self.body_asked_for = False


class ServiceRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler, path, guarded = super().get_route_handler(), self.path, self.openapi_extra != OPEN

        async def handle(request: Request) -> Response:
            return await respond(HttpRequest(request), handler, path, guarded)

        return handle


async def no_route(request: Request, error: Exception) -> Response:
    """For an unknown path or method."""

    async def refuse(_: Request) -> Response:
        raise error

    return await respond(HttpRequest(request), refuse, getattr(request.scope.get("route"), "path", "other"), True)


async def respond(
    http: HttpRequest, handler: Callable[[Request], Awaitable[Response]], route: str, guarded: bool
) -> Response:
    """The request is released and counted before its reply leaves, so that the client's next one finds it so."""
    request, code = http.request, ""
    try:
        if guarded:
            http.app.state.guard.check(http.raw_headers)
        response = await handler(http)
    except (Exception, asyncio.CancelledError) as error:  # the server cancels what outlasts its time to stop
        request.release()
        response, code = await _error_reply(http, error if isinstance(error, Exception) else Stopping())
    client = (http.scope.get("client") or [None])[0]
    seconds = request.finish(route, response.status_code, code, client=client, method=http.method)
    response.raw_headers.append((b"x-request-id", request.id.encode()))
    if request.timings and not code:
        stages = "".join([f"{stage};dur={taken:.3f}, " for stage, taken in request.timings.items()])
        response.raw_headers.append((b"server-timing", f"{stages}total;dur={seconds * 1000:.3f}".encode()))
    if b"expect" in http.raw_headers and not http.body_asked_for:
        response.headers["connection"] = "close"  # or the next request would be read as the body that was held back
    return response


async def _error_reply(http: HttpRequest, error: Exception) -> tuple[Response, str]:
    if isinstance(error, MemoryError):
        error = out_of_memory()
    if isinstance(error, HTTPException):
        status, headers = HTTPStatus(error.status_code), error.headers
        said = f"{http.method} {http.scope['path'][:80]!r}: {status.phrase.lower()}; /docs lists the routes"
        content = Failure(error=said, code=status.name.lower())
    else:
        status = error.status if isinstance(error, DCFormerError) else 500
        headers = error.headers if isinstance(error, Refusal) else None
        content = failure(error)
    if isinstance(error, Overloaded) and error.hold:
        pause_body(http.scope)
        await asyncio.sleep(error.hold)
    return reply(content, status, headers), content.code


def reply(content: BaseModel, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(content.model_dump_json(), status, headers, "application/json")


def only[A: Answer](outcomes: list[A | BaseException]) -> A:
    """The answer to a request of one image, whose error is the request's."""
    (outcome,) = outcomes
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def failure(error: BaseException) -> Failure:
    """What the client is told. The error loses its traceback, whose frames would keep the upload in memory."""
    if not isinstance(error, DCFormerError):
        log.error("a request failed", exc_info=error)
        return Failure.of(DCFormerError("the service failed on this request; its log has the cause"))
    error.__traceback__ = error.__cause__ = error.__context__ = None
    return Failure.of(error)
