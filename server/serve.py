"""From settings to a running service."""

import contextlib
import logging
import signal
import socket
import sys
from collections.abc import Sequence

from ..common.host import core_count, raise_open_file_limit
from ..runtime.backend import Backend
from ..runtime.backends.table import BACKENDS
from ..runtime.model import Model
from .core.loader import open_backends
from .core.memory import configure_allocator
from .core.service import ServiceState
from .errors import CannotServe
from .http.guard import check_exposure
from .http.server import BACKLOG, EXIT_SECONDS, IDLE_SECONDS, ServerThread, end_within
from .logs import start_logging
from .settings import Settings

log = logging.getLogger(__name__)
MAX_DEFAULT_PROCESSES = 32
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


def serve(settings: Settings, model_class: type[Model] = Model) -> None:
    """Serve until SIGTERM or Ctrl-C, finish what was accepted, and exit with status 0.

    The server answers from the start, so that health checks pass and clients are told to wait while the models load.
    A `model_class` of one's own is for one process only.
    """
    if (settings.workers or 1) > 1 and sys.platform != "linux":
        raise CannotServe("several HTTP processes need Linux; leave --workers out")
    start_logging(settings)
    raise_open_file_limit()
    configure_allocator()
    for stop in STOP_SIGNALS:
        signal.signal(stop, lambda *_: sys.exit(0))
    service = ServiceState(settings, model_class=model_class)
    with listen(settings) as listener:
        server = ServerThread(service, listener)
        try:
            backends = open_backends(settings)
            processes = settings.workers or _default_processes(backends)
            if processes == 1:
                _serve_in_this_process(service, backends, server, listener)
            else:
                _serve_in_processes(settings, backends, processes, server, listener)
        finally:
            server.stop_now()


def _serve_in_this_process(
    service: ServiceState, backends: list[Backend], server: ServerThread, listener: socket.socket
) -> None:
    """The event loop that has answered so far goes on. Windows lets no second one take over a socket."""
    host, port = listener.getsockname()[:2]
    for stop in STOP_SIGNALS:
        signal.signal(stop, server.handle_exit)
    with service.running(backends):
        log_ready(host, port)
        server.join()
        end_within(EXIT_SECONDS)


def _serve_in_processes(
    settings: Settings, backends: list[Backend], processes: int, server: ServerThread, listener: socket.socket
) -> None:
    from .processes.supervisor import Supervisor  # it needs Linux

    with listener.dup() as kept, contextlib.closing(Supervisor(settings, processes)) as supervisor:
        supervisor.start(backends)
        server.stop_now()
        listener.close()
        log_ready(*kept.getsockname()[:2])
        supervisor.run(kept)


def log_ready(host: str, port: int) -> None:
    log.info("ready on http://%s:%d", f"[{host}]" if ":" in host else host, port)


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


def _default_processes(backends: Sequence[Backend]) -> int:
    """On a CPU the model is the work, and one event loop keeps up. A GPU leaves the host's cores to read images."""
    if sys.platform != "linux" or all(BACKENDS[backend.info.backend].kind == "cpu" for backend in backends):
        return 1
    return min(core_count() - core_count() // 8, MAX_DEFAULT_PROCESSES)  # the rest are for the device's owner
