"""One HTTP process of several. It reads and resamples, and the supervisor's process runs the models."""

import asyncio
import contextlib
import os
import socket
import sys
import threading

from ...frontend.image import warm_up
from ...runtime.scheduling.remote.client import RemoteDevice
from ..core.memory import collect_garbage, configure_allocator, wait_until_freed
from ..core.registry import Registry
from ..core.service import ServiceState
from ..core.state import SharedState
from ..http.connection import Connection
from ..http.server import Server
from ..logs import start_logging
from .plan import WorkerPlan, receive_message


class _Server(Server):
    """Its connections come from the supervisor, not from a listening socket."""

    def __init__(self, plan: WorkerPlan, service: ServiceState) -> None:
        super().__init__(service)
        self._channel = socket.socket(fileno=plan.channel)
        self._channel.setblocking(False)

        class Counted(Connection):
            def connection_lost(self, exc: Exception | None) -> None:
                service.shared.closed_connections[plan.number] += 1
                super().connection_lost(exc)

        self._protocol = lambda: Counted(self.config, self.server_state, {})

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        asyncio.get_running_loop().add_reader(self._channel, self._adopt)
        self._channel.send(b"r")

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().remove_reader(self._channel)
        self._channel.shutdown(socket.SHUT_RD)  # the supervisor now passes this process over
        await super().shutdown()

    def _adopt(self) -> None:
        with contextlib.suppress(BlockingIOError):
            for file in socket.recv_fds(self._channel, 1, 1)[1]:
                task = asyncio.create_task(self._connect(socket.socket(fileno=file)))
                self.server_state.tasks.add(task)
                task.add_done_callback(self.server_state.tasks.discard)

    async def _connect(self, client: socket.socket) -> None:
        await asyncio.get_running_loop().connect_accepted_socket(self._protocol, client)


class _Links:
    """Puts each link that comes into the registry. Closing the files of the one before tells its owner to end."""

    def __init__(self, control: socket.socket, registry: Registry) -> None:
        self._control, self._registry = control, registry
        self._current: dict[str, tuple[threading.Event, list[int]]] = {}

    def take(self) -> None:
        link, files = receive_message(self._control)
        unused, before = threading.Event(), self._current.get(link.bundle.name)
        self._current[link.bundle.name] = unused, files
        self._registry.put(link.bundle, RemoteDevice(link.over(files)), unused.set)
        if before:
            threading.Thread(target=self._close, args=before, daemon=True).start()

    def follow(self) -> None:
        while True:
            self.take()

    @staticmethod
    def _close(unused: threading.Event, files: list[int]) -> None:
        wait_until_freed(unused)
        for file in files:
            os.close(file)


def main() -> None:
    control = socket.socket(fileno=sys.stdin.fileno())
    plan: WorkerPlan = receive_message(control)[0]
    start_logging(plan.settings)
    configure_allocator()
    service = ServiceState(plan.settings, SharedState(plan.processes, plan.state), plan.number, plan.lock)
    links = _Links(control, service.registry)
    for _ in range(plan.models):
        links.take()
    threading.Thread(target=links.follow, daemon=True).start()
    warm_up()
    service.registry.started = True
    server = _Server(plan, service)
    collect_garbage()
    server.run()  # it raises SIGTERM again once it has finished, which ends the process


if __name__ == "__main__":
    main()
