"""A request's body, read into memory within the limits on size and time."""

import asyncio
import time
from collections.abc import AsyncIterator

import numpy as np
from starlette.requests import ClientDisconnect

from ..errors import ClientLeft, UploadTimeout, UploadTooLarge
from .compression import inflate
from .connection import Connection
from .route import HttpRequest

MIN_RATE = 8 << 10  # bytes a second
TRUSTED_SHARE = 8  # once this part of a body has come, its length is believed and its buffer is allocated


class RequestBody:
    """Read it inside `async with`, which applies the time limits. `limit` holds before and after inflating."""

    def __init__(self, http: HttpRequest, limit: int, advice: str) -> None:
        self._http, self._request, self._limit, self._advice = http, http.request, limit, advice
        self._patience = http.service.settings.upload_timeout
        self._length = int(http.raw_headers.get(b"content-length", 0))  # 0 where the body is chunked
        self._encoding = http.raw_headers.get(b"content-encoding", b"").lower().replace(b"identity", b"")
        self._received = self._held = 0
        self._clock = asyncio.get_running_loop().time
        self._deadline = self._clock() + self._request.deadline - time.monotonic()
        self._due = min(self._clock() + self._patience, self._deadline)
        self._timeout = asyncio.timeout_at(self._due)

    async def __aenter__(self) -> "RequestBody":
        self._check_size(self._length)
        self._request.expect(self._length)
        await self._timeout.__aenter__()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: None) -> None:
        try:
            await self._timeout.__aexit__(kind, error, traceback)
        except TimeoutError:
            cause = f"stalled for {self._patience:g} s or came slower than {MIN_RATE >> 10} KiB/s"
            if self._timeout.when() == self._deadline:
                cause = "did not end before the request's deadline"
            raise UploadTimeout(f"the upload {cause}; send it again") from None
        if isinstance(error, ClientDisconnect):
            error.__traceback__ = None  # its frames hold the upload
            raise ClientLeft from None

    async def whole(self) -> memoryview:
        start = bytearray()
        if self._encoding:
            async for chunk in self.chunks():
                start += chunk
            return memoryview(start).toreadonly()
        while True:
            chunk, more = await self._receive()
            self._hold(len(chunk))
            if not more and not start:
                return memoryview(chunk)
            start += chunk
            if not more:
                return memoryview(start).toreadonly()
            trusted = self._length and len(start) * TRUSTED_SHARE >= self._length
            if trusted and (connection := Connection.awaiting_body(self._http.scope)):
                buffer = np.empty(self._length, np.uint8).data  # its pages take memory only as they are written
                buffer[: (filled := len(start))] = start
                del start, chunk
                await connection.read_body(buffer[filled:], self._note_direct)
                return buffer.toreadonly()

    async def chunks(self) -> AsyncIterator[bytes]:
        async for chunk in inflate(self._sent(), self._encoding) if self._encoding else self._sent():
            self._hold(len(chunk))
            yield chunk

    async def _sent(self) -> AsyncIterator[bytes]:
        more = True
        while more:
            chunk, more = await self._receive()
            yield chunk

    async def _receive(self) -> tuple[bytes, bool]:
        self._http.body_asked_for = True
        message = await self._http.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk = message.get("body", b"")
        self._note_progress(len(chunk))
        return chunk, message.get("more_body", False)

    def _note_direct(self, size: int) -> None:
        self._note_progress(size)
        self._hold(size)

    def _note_progress(self, size: int) -> None:
        self._received += size
        self._check_size(self._received)
        self._due = min(self._due + size / MIN_RATE, self._clock() + self._patience, self._deadline)
        later = self._due > (self._timeout.when() or 0) + 0.1 or self._due == self._deadline  # a new timer is dear
        if later and not self._timeout.expired():
            self._timeout.reschedule(self._due)

    def _hold(self, size: int) -> None:
        self._held += size
        self._check_size(self._held)
        self._request.reservation.add_bytes(size)

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise UploadTooLarge(f"the upload is larger than {self._limit >> 20} MiB; {self._advice}")
