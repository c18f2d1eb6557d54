"""Bodies in gzip and deflate."""

import asyncio
import zlib
from collections.abc import AsyncIterator

from ..errors import BadUpload, UnsupportedEncoding

WINDOW_BITS = {b"gzip": 31, b"deflate": 15}  # how zlib is told which wrapper to use
_STEP = 1 << 20


async def inflate(chunks: AsyncIterator[bytes], encoding: bytes) -> AsyncIterator[bytes]:
    """In pieces of bounded size, so that the caller can refuse each before the next takes memory."""
    if encoding not in WINDOW_BITS:
        raise UnsupportedEncoding(f"expected the encoding gzip or deflate, got {encoding[:40].decode('latin-1')!r}")
    damaged = f"the body is not one whole {encoding.decode()} stream, as its Content-Encoding says; send it again"
    stream = zlib.decompressobj(WINDOW_BITS[encoding])
    async for pending in chunks:
        while pending:
            try:
                yield await asyncio.to_thread(stream.decompress, pending, _STEP)
            except zlib.error:
                raise BadUpload(damaged) from None
            if stream.unused_data:
                raise BadUpload(damaged)
            pending = stream.unconsumed_tail
    if not stream.eof:
        raise BadUpload(damaged)


def deflate(body: bytes, encoding: bytes) -> bytes:
    return zlib.compress(body, 1, WINDOW_BITS[encoding])
