"""Results and errors as HTTP responses."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ...common.errors import DCFormerError
from ..core.request import Call
from ..errors import Overloaded, Refusal
from .schemas import Failure

log = logging.getLogger(__name__)


def reply(content: BaseModel, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(content.model_dump_json(), status, headers, "application/json")


def failure(error: BaseException) -> Failure:
    """What the client is told. The error loses its traceback, whose frames would keep the upload in memory."""
    if not isinstance(error, DCFormerError):
        log.error("a request failed", exc_info=error)
        return Failure.of(DCFormerError("the service failed on this request; its log has the cause"))
    error.__traceback__ = error.__cause__ = error.__context__ = None
    return Failure.of(error)


async def error_reply(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, headers = HTTPStatus(error.status_code), error.headers
        said = f"{request.method} {request.scope['path'][:80]!r}: {status.phrase.lower()}; /docs lists the routes"
        content = Failure(error=said, code=status.name.lower())
    else:
        status = error.status if isinstance(error, DCFormerError) else 500
        headers = error.headers if isinstance(error, Refusal) else None
        content = failure(error)
    await Call.of(request).refuse(content.code, error.hold if isinstance(error, Overloaded) else 0)
    return reply(content, status, headers)
