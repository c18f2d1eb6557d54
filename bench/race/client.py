"""The HTTP client that loads a service. It shares the cores with that service, so it does as little as it can."""

import asyncio
import contextlib
import multiprocessing
import secrets
import signal
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlsplit

import httptools
import uvloop

from ...common.errors import ImageError
from ..errors import BenchFailed
from .turns import Turn, passes

TIMEOUT = 120  # seconds for one reply
_BOUNDARY = secrets.token_hex(16)


class Refused(ImageError):
    """The service answered an image with an error."""


@dataclass(frozen=True)
class Endpoint:
    url: str
    form_field: str | None = None  # without one, the image is the whole body
    key: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            parts, valid = None, False
        if not (parts and valid) or parts.username:
            raise BenchFailed("expected a URL such as http://localhost:8000/classify, with no user or password in it")
        if not f"{self.key}{self.form_field}".isprintable():
            raise BenchFailed("expected a key and a form field with no control characters")

    @property
    def name(self) -> str:
        """The query is left out, since it may hold a secret."""
        return urlsplit(self.url).netloc


class _Reply:
    """What httptools calls as it parses."""

    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.body, self.status = bytearray(), 0
        self.complete = self.keep_alive = self.framed = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.framed |= name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        self.status, self.keep_alive = self.parser.get_status_code(), self.parser.should_keep_alive()

    def on_body(self, part: bytes) -> None:
        self.body += part

    def on_message_complete(self) -> None:
        self.complete = self.status >= 200


class _Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self._name, self._url = endpoint.name, urlsplit(endpoint.url)
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        kind, self._before, self._after = "image/jpeg", b"", b""
        if endpoint.form_field:
            part = f'Content-Disposition: form-data; name="{endpoint.form_field}"; filename="image.jpg"'
            self._before = f"--{_BOUNDARY}\r\n{part}\r\nContent-Type: {kind}\r\n\r\n".encode()
            kind, self._after = f"multipart/form-data; boundary={_BOUNDARY}", f"\r\n--{_BOUNDARY}--\r\n".encode()
        target = self._url.path or "/classify"
        target = quote(target + (self._url.query and f"?{self._url.query}"), safe="/?&=%:@+,;")
        key = f"Authorization: Bearer {endpoint.key}\r\n" if endpoint.key else ""
        self._head = f"POST {target} HTTP/1.1\r\nHost: {self._name}\r\n{key}Content-Type: {kind}\r\n".encode()

    async def post(self, image: bytes) -> bytes:
        try:
            async with asyncio.timeout(TIMEOUT):
                reply = await self._exchange(image)
        except (OSError, httptools.HttpParserError) as error:
            raise BenchFailed(f"no reply from {self._name}: {str(error) or 'it timed out'}") from error
        if not 200 <= reply.status < 300:
            raise Refused(f"{self._name} answered {reply.status}: {reply.body[:200].decode(errors='replace')}")
        return bytes(reply.body)

    async def _exchange(self, image: bytes) -> _Reply:
        secure = self._url.scheme == "https"
        self._streams = reader, writer = self._streams or await asyncio.open_connection(
            self._url.hostname, self._url.port or (443 if secure else 80), ssl=secure or None
        )
        start = self._before + image[:2]
        if image.startswith(b"\xff\xd8"):  # a comment of its own, so that no cache on the way can answer
            start += b"\xff\xfe\x00\x0a" + secrets.token_hex(4).encode()
        rest = memoryview(image)[2:]
        length = b"Content-Length: %d\r\n\r\n" % (len(start) + len(rest) + len(self._after))
        writer.writelines((self._head + length + start, rest, self._after))
        reply = _Reply()
        while not reply.complete and (received := await reader.read(1 << 16)):
            reply.parser.feed_data(received)
        if not reply.complete and (reply.framed or not reply.status):
            raise ConnectionError("it closed the connection")
        if not reply.keep_alive:
            self.close()
        return reply

    def close(self) -> None:
        if self._streams:
            self._streams[1].transport.abort()
        self._streams = None


def ask(endpoint: Endpoint, image: bytes) -> bytes:
    """The body of the reply to one image."""

    async def once() -> bytes:
        with contextlib.closing(_Connection(endpoint)) as connection:
            return await connection.post(image)

    return uvloop.run(once())


async def _drive(endpoint: Endpoint, queue: Iterator[bytes], clients: int) -> Turn:
    turn = Turn()

    async def client() -> None:
        with contextlib.closing(_Connection(endpoint)) as connection:
            for image in queue:
                start = time.perf_counter()
                await connection.post(image)
                turn.latencies.append((time.perf_counter() - start) * 1000)

    await asyncio.gather(*(client() for _ in range(clients)))
    turn.end = time.monotonic()
    return turn


_together: Barrier | None = None


def _join_pool(barrier: Barrier) -> None:
    global _together
    _together = barrier
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its pool


def _share(endpoint: Endpoint, files: Sequence[Path], clients: int, seconds: float) -> Turn:
    images = [file.read_bytes() for file in files] if clients else []
    if _together:
        _together.wait(TIMEOUT)
    return uvloop.run(_drive(endpoint, passes(images, clients, seconds), clients))


class Clients:
    """Connections that each send their next image as soon as they have a reply, spread over `processes`."""

    def __init__(self, processes: int = 1) -> None:
        context = multiprocessing.get_context("spawn")
        self._processes = processes
        self._pool = context.Pool(processes, _join_pool, [context.Barrier(processes)]) if processes > 1 else None

    def drive(self, endpoint: Endpoint, files: Sequence[Path], clients: int, seconds: float) -> Turn:
        if self._pool is None:
            return _share(endpoint, files, clients, seconds)
        shares = [(endpoint, files, len(range(n, clients, self._processes)), seconds) for n in range(self._processes)]
        return Turn.joined([turn for turn in self._pool.starmap(_share, shares, chunksize=1) if turn.latencies])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.terminate()
