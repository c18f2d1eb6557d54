"""Errors about requests, and about starting the service."""

from collections.abc import Mapping
from types import MappingProxyType

from ..common.errors import DCFormerError


class CannotServe(DCFormerError):
    code = "cannot_serve"


class Refusal(DCFormerError):
    """A request that is turned away, through no fault of an image in it."""

    code = "bad_request"
    status = 400
    headers: Mapping[str, str] = MappingProxyType({})


class BadUpload(Refusal):
    code = "bad_upload"


class Unauthorized(Refusal):
    code = "unauthorized"
    status = 401
    headers = MappingProxyType({"www-authenticate": "Bearer"})


class Forbidden(Refusal):
    code = "forbidden"
    status = 403


class UploadTimeout(Refusal):
    code = "upload_timeout"
    status = 408
    headers = MappingProxyType({"connection": "close"})


class UploadTooLarge(Refusal):
    code = "upload_too_large"
    status = 413
    headers = MappingProxyType({"connection": "close"})


class TooManyFiles(Refusal):
    code = "too_many_files"
    status = 413


class UnsupportedEncoding(Refusal):
    code = "unsupported_encoding"
    status = 415


class BadQuery(Refusal):
    code = "bad_query"
    status = 422


class Overloaded(Refusal):
    code = "overloaded"
    status = 503

    def __init__(self, limit: str, retry_after: int, hold: float) -> None:
        super().__init__(f"the service is at its limit of {limit}; try again in {retry_after} s")
        self.headers = {"retry-after": str(retry_after)}
        self.hold = hold  # seconds before the reply is sent


class ClientLeft(Refusal):
    """Only the log and the metrics see it."""

    code = "client_left"
    status = 499


class DeadlineExceeded(Refusal):
    code = "deadline_exceeded"
    status = 504


class Stopping(Refusal):
    code = "stopping"
    status = 503
    headers = MappingProxyType({"retry-after": "1"})

    def __init__(self) -> None:
        super().__init__("the service stopped before it could answer; send the request again")


class Preparing(Refusal):
    code = "preparing"
    status = 503
    headers = MappingProxyType({"retry-after": "2"})


class PreparationFailed(Refusal):
    code = "preparation_failed"
    status = 503
    wait = 5  # seconds before the next attempt
    headers = MappingProxyType({"retry-after": str(wait)})


class Starting(Refusal):
    code = "starting"
    status = 503
    headers = MappingProxyType({"retry-after": "5"})
