"""uvicorn, set up for large bodies and short requests."""

import asyncio
import logging
import os
import socket
import threading

import uvicorn

from ..core.service import ServiceState
from .app import create_app
from .connection import Connection

log = logging.getLogger(__name__)
IDLE_SECONDS = 75  # longer than the 60 s for which load balancers reuse a connection
BACKLOG = 2048
EXIT_SECONDS = 3  # after the last reply, for the jobs of requests that are gone


class Server(uvicorn.Server):
    def __init__(self, service: ServiceState) -> None:
        logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # its complaints quote bytes of the upload
        config = uvicorn.Config(
            create_app(service),
            http=Connection,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=service.settings.stop_timeout,
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        if cancelled := self.server_state.tasks:  # uvicorn would end before they had sent their refusals
            await asyncio.wait(cancelled, timeout=0.5)


class ServerThread(Server):
    """It serves from now on, and leaves the calling thread to load the models and to receive signals."""

    def __init__(self, service: ServiceState, listener: socket.socket) -> None:
        super().__init__(service)
        self._thread = threading.Thread(target=self.run, args=([listener],), name="dcformer-http", daemon=True)
        self._thread.start()

    def join(self) -> None:
        while self._thread.is_alive():
            self._thread.join(0.5)  # on Windows, a signal's handler runs only between waits

    def stop_now(self) -> None:
        self.should_exit = self.force_exit = True
        self.join()


def end_within(seconds: float) -> None:
    """Python waits for its threads at exit, and one that is stuck in a backend would keep the process for ever."""

    def end() -> None:
        log.warning("ending without the work that is still running")
        os._exit(0)

    timer = threading.Timer(seconds, end)
    timer.daemon = True
    timer.start()
