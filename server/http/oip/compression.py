"""Bodies in gzip and deflate."""

import asyncio
import zlib
from collections.abc import Callable

from ...errors import BadUpload, Refusal, UploadTooLarge

WINDOW_BITS = {b"gzip": 31, b"deflate": 15}  # how zlib is told which wrapper to use
MAX_INFLATED = 64 << 20  # with the body that it came from, it has to fit the budget for uploads
_STEP = 1 << 20


class UnsupportedEncoding(Refusal):
    code = "unsupported_encoding"
    status = 415


async def inflate(body: memoryview, encoding: bytes, claim: Callable[[int], None]) -> memoryview:
    """Step by step, so that `claim` can refuse each piece before the next takes memory."""
    if encoding == b"identity":
        return body
    if encoding not in WINDOW_BITS:
        raise UnsupportedEncoding(f"expected the encoding gzip or deflate, got {encoding[:40].decode('latin-1')!r}")
    stream, inflated, pending = zlib.decompressobj(WINDOW_BITS[encoding]), bytearray(), b""
    damaged = f"the body is not one whole {encoding.decode()} stream, as its Content-Encoding says; send it again"
    while not stream.eof:
        if not pending:
            pending, body = body[:_STEP], body[_STEP:]
        try:
            piece = await asyncio.to_thread(stream.decompress, pending, _STEP)
        except zlib.error:
            raise BadUpload(damaged) from None
        if not (piece or pending):
            raise BadUpload(damaged)
        if len(inflated) + len(piece) > MAX_INFLATED:
            raise UploadTooLarge(f"the body inflates to over {MAX_INFLATED >> 20} MiB; split the batch")
        claim(len(piece))
        inflated += piece
        pending = stream.unconsumed_tail
    if stream.unused_data or body:
        raise BadUpload(damaged)
    return memoryview(inflated).toreadonly()


def deflate(body: bytes, encoding: bytes) -> bytes:
    return zlib.compress(body, 1, WINDOW_BITS[encoding])
