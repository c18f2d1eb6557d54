"""uvicorn's HTTP/1.1 connection, fitted for large uploads.

- A body of known length goes from the socket straight into the buffer that the model reads. uvicorn would copy each
  piece four times, which takes 4% longer to classify a 12 MP photo.
- A reply that comes before its request's end still reaches a client that is busy sending.
- A request's head is bounded in size and time, as is the rest of a body that nobody wants.
- Pipelined requests wait in the socket, not in memory.
"""

import asyncio
from collections.abc import Callable, Sized
from types import SimpleNamespace
from typing import Any

import httptools
from starlette.requests import ClientDisconnect
from starlette.types import Scope
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from ..errors import Refusal
from .schemas import Failure

MAX_HEAD = 64 << 10
MAX_UNWANTED = 512 << 20  # of a body, after its reply
_DRAIN = memoryview(bytearray(256 << 10))


def pause_body(scope: Scope) -> None:
    """Free what has come of a body that is not wanted, and leave the rest in the socket until the reply."""
    connection = scope.get("dcformer.connection")
    if connection and connection.cycle.scope is scope and not connection.transport.is_closing():
        connection.cycle.body = bytearray()
        connection.flow.pause_reading()


class _Flow(FlowControl):
    """uvicorn's would read on after each reply, however many requests were already waiting."""

    def __init__(self, transport: asyncio.Transport, pipeline: Sized) -> None:
        super().__init__(transport)
        self._pipeline = pipeline

    def resume_reading(self) -> None:
        if not self._pipeline:
            super().resume_reading()


class Connection(HttpToolsProtocol):
    _running: RequestResponseCycle | None = None
    _head_size = _unwanted = 0
    _lingering = False

    @staticmethod
    def awaiting_body(scope: Scope) -> "Connection | None":
        """The connection on which this request's body is still arriving."""
        connection = scope.get("dcformer.connection")
        return connection if connection and connection.cycle.scope is scope and connection.cycle.more_body else None

    async def read_body(self, buffer: memoryview, on_progress: Callable[[int], None]) -> None:
        """Fill `buffer` with the rest of the body. `on_progress` gets each piece's size, and may raise."""
        cycle = self.cycle
        if cycle.disconnected or self.transport.is_closing():
            raise ClientDisconnect
        start = len(cycle.body)
        on_progress(start)
        buffer[:start] = cycle.body
        cycle.body = bytearray()
        reader = _BodyReader(self, buffer[start:], on_progress)
        self.transport.set_protocol(reader)
        self.flow.resume_reading()
        try:
            await reader.done
        finally:
            reader.space = None

    def end_body(self) -> None:
        self.transport.set_protocol(self)
        self._restart_parser()  # the old one still waits for the bytes that went past it
        self.on_message_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._running:  # uvicorn tells only the newest of pipelined requests
            self._running.disconnected = True
            self._running.message_event.set()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        self.flow = _Flow(transport, self.pipeline)
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    def data_received(self, data: bytes | memoryview) -> None:
        if self.cycle and self.cycle.response_complete:
            self._unwanted += len(data)
            if self._unwanted > MAX_UNWANTED:
                return self.transport.close()
        # Unlike uvicorn's, this leaves the idle timer running until a whole head has come.
        while data and not self._lingering:
            self._head_size += len(data)
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                if self.parser.get_method() == b"CONNECT":
                    return self.send_400_response("this service is not a proxy")
                # Java's client and `curl --http2` offer HTTP/2 unasked, and then the parser would drop the body.
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self._restart_parser()
            except httptools.HttpParserError:
                return self.send_400_response("this is not an HTTP/1.1 request; check the client's URL and headers")
        if self._head_size > MAX_HEAD:
            self.send_400_response(f"the request's headers are over {MAX_HEAD >> 10} KiB; send fewer")

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._head_size = self._unwanted = 0
        self._unset_keepalive_if_required()
        scope: Any = self.scope
        scope["dcformer.connection"] = self
        super().on_headers_complete()
        cycle: Any = self.cycle
        cycle.transport = SimpleNamespace(
            write=self.transport.write, is_closing=self.transport.is_closing, close=self._close_after_body
        )

    def on_body(self, body: bytes) -> None:
        self._head_size = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        body = Failure.of(Refusal(msg)).model_dump_json().encode()
        head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(body)
        self.transport.write(STATUS_LINE[400] + head + body)
        self.transport.close()

    def _close_after_body(self) -> None:
        """Closing a socket with bytes unread resets it, and the client may then never see its reply.

        So only our side ends. What still comes is dropped, until the client closes or the idle timer does.
        """
        if self.cycle.more_body and not self.pipeline and not self.transport.is_closing():
            self._lingering = True
            self.transport.write_eof()
        else:
            self.transport.close()

    def _restart_parser(self) -> None:
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn has it

    def _head_without_upgrade(self) -> bytes:
        lines = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([b"%s %s HTTP/1.1" % (self.parser.get_method(), self.url), *lines, b"", b""])


class _BodyReader(asyncio.BufferedProtocol):
    """Stands in for a connection until the body's last byte. Once `space` is taken away, it discards."""

    def __init__(self, connection: Connection, space: memoryview, on_progress: Callable[[int], None]) -> None:
        self.space: memoryview | None = space
        self.done = connection.loop.create_future()
        self._left = len(space)
        self._connection = connection
        self._on_progress = on_progress

    def get_buffer(self, sizehint: int) -> memoryview:
        return _DRAIN[: self._left] if self.space is None else self.space[-self._left :]

    def buffer_updated(self, nbytes: int) -> None:
        self._left -= nbytes
        if not self.done.done():
            try:
                self._on_progress(nbytes)
            except Refusal as refusal:
                self.done.set_exception(refusal)
        if not self._left:
            self._connection.end_body()
            if not self.done.done():
                self.done.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.done.done():
            self.done.set_exception(ClientDisconnect())
        self._connection.connection_lost(exc)

    def pause_writing(self) -> None:
        self._connection.pause_writing()

    def resume_writing(self) -> None:
        self._connection.resume_writing()
