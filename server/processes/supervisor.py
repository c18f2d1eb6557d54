"""The first process of several. It owns the devices, hands out connections, and replaces HTTP processes that end."""

import contextlib
import functools
import logging
import math
import selectors
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from ...common.host import core_count, memory_file
from ...runtime.backend import Backend
from ...runtime.scheduling.remote.link import Link
from ...runtime.scheduling.remote.server import Owner
from ..core.loader import Loader
from ..core.state import SharedState
from ..errors import CannotServe
from ..http.server import EXIT_SECONDS, end_within
from ..settings import Settings
from .plan import MAX_FILES, WorkerPlan, send_message

log = logging.getLogger(__name__)


class _Child:
    def __init__(self, plan: WorkerPlan, channel: socket.socket) -> None:
        self.plan = plan
        self.channel = channel
        self.ready = False
        self.connections = 0  # how many it has been given
        self.links: dict[str, Link] = {}
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        command = [sys.executable, "-P", "-m", f"{__package__}.worker"]
        with theirs:  # in a group of its own, so that Ctrl-C reaches it only through us
            self.process = subprocess.Popen(command, stdin=theirs.fileno(), pass_fds=plan.files, process_group=0)
        self._send(plan)

    def connect(self, name: str, owner: Owner) -> None:
        slots = math.ceil((core_count() + owner.depth) / self.plan.processes) + 1
        link = self.links[name] = owner.connect(min(slots, MAX_FILES - 2))
        self._send(link, link.files)

    def _send(self, message: object, files: tuple[int, ...] = ()) -> None:
        with contextlib.suppress(ConnectionError):  # its channel will say that it has ended
            send_message(self._control, message, files)

    def take(self, connection: socket.socket) -> bool:
        try:
            socket.send_fds(self.channel, [b"c"], [connection.fileno()])
        except OSError:  # it is ending, or far behind
            return False
        self.connections += 1
        return True

    def end(self, patience: float) -> int:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        with self.channel, self._control, self.process:
            self.process.kill()
        return self.process.returncode


class Supervisor:
    def __init__(self, settings: Settings, processes: int) -> None:
        self._settings = settings
        self._state_file = memory_file("dcformer-state")
        self._state = SharedState(processes, self._state_file)
        self._lock_file = memory_file("dcformer-lock")
        self._loader = Loader(settings, self._publish, self._state)
        self._owners: dict[str, Owner] = {}
        self._children: dict[int, _Child] = {}
        self._changing = threading.Lock()  # the loader's threads change the owners, and this one the children
        self._events = selectors.DefaultSelector()

    def start(self, backends: list[Backend]) -> None:
        """Return once every HTTP process is ready."""
        self._loader.start(backends)
        with self._changing:
            for number in range(self._state.processes):
                self._spawn(number)
        while not all(child.ready for child in self._children.values()):
            for key, _ in self._events.select():
                self._read_channel(key.data)
        self._loader.plan_memory()  # with what these processes take
        log.info("%d HTTP processes read the images", len(self._children))

    def run(self, listener: socket.socket) -> None:
        with listener:
            listener.setblocking(False)
            self._events.register(listener, selectors.EVENT_READ)
            while True:
                for key, _ in self._events.select():
                    if key.data:
                        self._read_channel(key.data)
                    else:
                        self._dispatch(listener)

    def close(self) -> None:
        """The devices keep running until the HTTP processes have answered what they accepted."""
        for child in self._children.values():
            child.process.terminate()
        deadline = time.monotonic() + self._settings.stop_timeout + 2
        end_within(self._settings.stop_timeout + EXIT_SECONDS)
        self._loader.stop()
        for child in self._children.values():
            child.end(deadline - time.monotonic())
        end_within(EXIT_SECONDS)
        self._loader.close()
        self._events.close()

    def _publish(self, backend: Backend) -> Callable[[], None]:
        name = backend.bundle.name
        owner = Owner(backend, functools.partial(self._loader.metrics.batch, name))
        with self._changing:
            self._owners[name] = owner
            for child in self._children.values():
                child.connect(name, owner)
        return owner.close

    def _spawn(self, number: int) -> None:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        ours.setblocking(False)
        with theirs:
            processes, files = self._state.processes, (self._state_file, self._lock_file, theirs.fileno())
            child = _Child(WorkerPlan(self._settings, number, processes, len(self._owners), *files), ours)
        self._children[number] = child
        for name, owner in self._owners.items():
            child.connect(name, owner)
        self._events.register(ours, selectors.EVENT_READ, child)

    def _read_channel(self, child: _Child) -> None:
        with contextlib.suppress(ConnectionError):
            if child.channel.recv(1):
                child.ready = True
                return
        self._events.unregister(child.channel)
        with self._changing:
            self._replace(child)

    def _replace(self, child: _Child) -> None:
        status = child.end(2)
        del self._children[child.plan.number]
        if status > 0 and not child.ready:  # another would fail in the same way
            raise CannotServe(f"an HTTP process could not start (status {status}); the lines above say why")
        log.warning("HTTP process %d ended with status %d; starting another", child.process.pid, status)
        for name, link in child.links.items():
            self._owners[name].disconnect(link)
        self._state.clear(child.plan.number)
        self._spawn(child.plan.number)

    def _dispatch(self, listener: socket.socket) -> None:
        """To the process with the fewest open. Left to the kernel, one process gets many and another none."""
        try:
            connection, _ = listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        with connection:
            for child in sorted(self._children.values(), key=self._load):
                if child.take(connection):
                    return

    def _load(self, child: _Child) -> tuple[bool, int]:
        return not child.ready, child.connections - self._state.closed_connections[child.plan.number]
