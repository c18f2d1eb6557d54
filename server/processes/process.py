"""uvicorn, and the process that it runs in, set up for large bodies and short requests."""

import asyncio
import logging
import os
import socket
import sys
import threading

import uvicorn

from ..core.memory import tidy
from ..http.app import App
from ..http.connection import Connection

log = logging.getLogger(__name__)
IDLE_SECONDS = 75  # longer than the 60 s for which load balancers reuse a connection
BACKLOG = 2048
EXIT_SECONDS = 3  # after the last reply, for the jobs of requests that are gone


class Server(uvicorn.Server):
    def __init__(self, app: App) -> None:
        logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # its complaints quote bytes of the upload
        config = uvicorn.Config(
            app,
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
            timeout_graceful_shutdown=app.settings.stop_timeout,
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        if cancelled := self.server_state.tasks:  # uvicorn would end before they had sent their refusals
            await asyncio.wait(cancelled, timeout=0.5)


def settle() -> None:
    """Call once the models are loaded."""
    if sys.platform == "linux":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # at the usual 1,024, clients get resets, not replies
    tidy()


def end_within(seconds: float) -> None:
    """Python waits for its threads at exit, and one that is stuck in a backend would keep the process for ever."""

    def end() -> None:
        log.warning("ending without the work that is still running")
        os._exit(0)

    timer = threading.Timer(seconds, end)
    timer.daemon = True
    timer.start()
