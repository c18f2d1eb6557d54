"""Starts a contender's service on the loopback address, watches its memory, and stops it."""

import contextlib
import http.client
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import psutil

from ..errors import BenchFailed
from .client import Endpoint

START_SECONDS = 900  # a first start compiles kernels or builds engines
KEPT_SETTINGS = ("DCFORMER_CACHE", "DCFORMER_ISA")  # a service has to run as its model does in this process


@dataclass(frozen=True)
class Service:
    endpoint: Endpoint
    process: psutil.Process | None = None  # None where somebody else runs it

    def peak_memory(self, during: Callable[[], object]) -> float | None:
        """The most MiB that were seen resident, in all of its processes, while `during` ran."""
        family = [self.process, *self.process.children(recursive=True)] if self.process else []
        seen, done = [], threading.Event()

        def watch() -> None:
            with contextlib.suppress(psutil.Error):  # then `during` fails too, with a better message
                while not seen or not done.wait(0.01):
                    seen.append(sum(process.memory_info().rss for process in family))

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            during()
        finally:
            done.set()
            watcher.join()
        return max(seen, default=0) / 2**20 or None


@contextlib.contextmanager
def started(service: Sequence[str] | Endpoint, task: str = "classify") -> Iterator[Service]:
    """Run `python -m MODULE ARGUMENTS --port N`, and wait until its /readyz answers."""
    if isinstance(service, Endpoint):
        yield Service(service)
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-P", "-m", "dcformer.common.child", *service, "--port", str(port)]
    # The user's settings for their own service, such as its address and keys, are not for this one.
    env = {k: v for k, v in os.environ.items() if not k.startswith("DCFORMER_") or k in KEPT_SETTINGS}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0) as process,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _is_ready(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                    raise BenchFailed(f"the service {' '.join(service)} did not start: {said or 'it said nothing'}")
                time.sleep(0.1)
            yield Service(Endpoint(f"http://127.0.0.1:{port}/{task}"), psutil.Process(process.pid))
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _is_ready(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
