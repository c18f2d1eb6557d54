"""A request's images, read into memory within the limits on size and time."""

import asyncio
from collections.abc import AsyncIterator, Mapping

import numpy as np
from starlette.requests import ClientDisconnect, Request

from ...frontend.limits import MAX_BYTES
from ..core.admission import Claim
from ..errors import BadUpload, ClientLeft, UploadTimeout, UploadTooLarge
from .connection import Connection
from .forms import Form, FormParts, form_boundary

MAX_BATCH_FILES = 128
MAX_BATCH_BYTES = 128 << 20
FORM_ALLOWANCE = 64 << 10  # for the boundaries and headers around files that are just within the limit
MIN_RATE = 8 << 10  # bytes a second


class Upload:
    def __init__(
        self,
        request: Request,
        headers: Mapping[bytes, bytes],
        claim: Claim,
        patience: float,
        deadline: float,
        many: bool,
    ) -> None:
        self._request = request
        self._claim = claim
        self._patience = patience
        self._deadline = deadline
        self._many = many
        self._length = int(headers.get(b"content-length", 0))  # 0 where the body is chunked
        self._boundary = form_boundary(headers.get(b"content-type", b""))
        self._limit = (MAX_BATCH_BYTES if many else MAX_BYTES) + (FORM_ALLOWANCE if self._boundary else 0)
        self._received = 0
        self._clock = asyncio.get_running_loop().time
        self._due = min(self._clock() + patience, deadline)
        self._timeout = asyncio.timeout_at(self._due)

    @property
    def is_form(self) -> bool:
        return bool(self._boundary)

    async def images(self) -> FormParts:
        if self._many and not self._boundary:
            raise BadUpload("a batch is a multipart form; send each image in a field named 'file'")
        return await self._read(self._boundary)

    async def body(self) -> memoryview:
        return (await self._read(None)).files[0]

    async def _read(self, boundary: bytes | None) -> FormParts:
        self._check_size(self._length)
        self._claim.expect(self._length)
        try:
            async with self._timeout:
                if boundary:
                    return await Form(boundary, MAX_BATCH_FILES if self._many else 1).read(self._chunks())
                return FormParts([await self._raw()], [])
        except ClientDisconnect as error:
            error.__traceback__ = None  # its frames hold the upload
            raise ClientLeft from None
        except TimeoutError:
            cause = f"stalled for {self._patience:g} s or came slower than {MIN_RATE >> 10} KiB/s"
            if self._timeout.when() == self._deadline:
                cause = "did not end before the request's deadline"
            raise UploadTimeout(f"the upload {cause}; send it again") from None

    async def _raw(self) -> memoryview:
        if self._length and (connection := Connection.awaiting_body(self._request.scope)):
            buffer = np.empty(self._length, np.uint8).data  # its pages take memory only as they are written
            await connection.read_body(buffer, self._count)
            return buffer.toreadonly()
        body = bytearray()
        async for chunk in self._chunks():
            body += chunk
        return memoryview(body).toreadonly()

    async def _chunks(self) -> AsyncIterator[bytes]:
        async for chunk in self._request.stream():
            self._count(len(chunk))
            yield chunk

    def _count(self, size: int) -> None:
        self._received += size
        self._check_size(self._received)
        self._claim.add_bytes(size)
        self._due = min(self._due + size / MIN_RATE, self._clock() + self._patience, self._deadline)
        later = self._due > (self._timeout.when() or 0) + 0.1 or self._due == self._deadline  # a new timer is dear
        if later and not self._timeout.expired():
            self._timeout.reschedule(self._due)

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            advice = "split the batch" if self._many else "save the image smaller"
            raise UploadTooLarge(f"the upload is larger than {self._limit >> 20} MiB; {advice}")
