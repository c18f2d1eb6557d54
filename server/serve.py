"""From settings to a running service."""

import contextlib
import logging
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence

from ..common.host import core_count
from ..runtime.backend import Backend
from ..runtime.backends.table import BACKENDS
from .core.loader import open_backends
from .core.registry import Registry
from .errors import CannotServe
from .http.app import App
from .http.guard import check_exposure
from .local import local_app
from .logs import start_logging
from .processes.process import BACKLOG, EXIT_SECONDS, IDLE_SECONDS, Server, end_within, settle
from .settings import Settings

log = logging.getLogger(__name__)
MAX_DEFAULT_PROCESSES = 32
Run = Callable[[socket.socket], None]


def serve(settings: Settings) -> None:
    """Serve until SIGTERM or Ctrl-C, finish what was accepted, and exit with status 0."""
    if (settings.workers or 1) > 1 and sys.platform != "linux":
        raise CannotServe("several HTTP processes need Linux; leave --workers out")
    start_logging(settings)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: sys.exit(0))  # uvicorn raises the signal again once it has finished
    with listen(settings) as listener, contextlib.ExitStack() as stack:
        with _answering_not_ready(settings, listener):
            backends = open_backends(settings)
            processes = settings.workers or _default_processes(backends)
            run = stack.enter_context(
                _one_process(settings, backends) if processes == 1 else _many_processes(settings, backends, processes)
            )
        host, port = listener.getsockname()[:2]
        log.info("ready on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        run(listener)


def listen(settings: Settings) -> socket.socket:
    try:
        found = socket.getaddrinfo(settings.host.strip("[]"), settings.port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4 first
        check_exposure(settings, str(address[0]))
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0].lower()
        raise CannotServe(
            f"cannot listen on {settings.host} port {settings.port}: {cause}; choose another --host or --port"
        ) from error
    if sys.platform == "linux":  # or a client that never reads would hold its reply in our memory for ever
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, IDLE_SECONDS * 1000)
    return listener


@contextlib.contextmanager
def _answering_not_ready(settings: Settings, listener: socket.socket) -> Iterator[None]:
    """A first start takes minutes. Meanwhile probes see a live service, and clients are told to wait."""
    server = Server(App(settings, Registry(settings)))
    thread = threading.Thread(target=server.run, args=([listener.dup()],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = server.force_exit = True
        thread.join()


def _default_processes(backends: Sequence[Backend]) -> int:
    """On a CPU the model is the work, and one event loop keeps up. A GPU leaves the host's cores to read images."""
    if sys.platform != "linux" or all(BACKENDS[backend.info.backend].kind == "cpu" for backend in backends):
        return 1
    return min(core_count() - core_count() // 8, MAX_DEFAULT_PROCESSES)  # the rest are for the device's owner


@contextlib.contextmanager
def _many_processes(settings: Settings, backends: list[Backend], processes: int) -> Iterator[Run]:
    from .processes.supervisor import Supervisor  # it needs Linux

    with contextlib.closing(Supervisor(settings, processes)) as supervisor:
        settle()
        supervisor.start(backends)
        yield supervisor.run


@contextlib.contextmanager
def _one_process(settings: Settings, backends: list[Backend]) -> Iterator[Run]:
    with local_app(settings, backends) as app:
        server = Server(app)
        settle()
        try:
            yield lambda listener: server.run([listener])
        finally:
            end_within(EXIT_SECONDS)
