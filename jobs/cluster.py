"""Starts a private Ray cluster on this machine, or joins one."""

import contextlib
import logging
import math
import os
import secrets
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..common.errors import DCFormerError
from ..common.extras import require
from ..common.host import core_count
from ..hub.store import is_name

log = logging.getLogger(__name__)
LOCAL = "local"


class CannotScale(DCFormerError):
    code = "cannot_scale"


@dataclass(frozen=True)
class Share:
    """What one worker or replica gets of the cluster."""

    cpus: float = 1
    gpus: float = 0

    def fitting(self) -> int:
        """How many such shares the cluster holds now, or one where it has yet to grow."""
        import ray

        asked = {name: size for name, size in (("CPU", self.cpus), ("GPU", self.gpus)) if size}
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        count = sum(int(min(node.get(name, 0) / size for name, size in asked.items())) for node in nodes)
        if not count:
            log.warning("no node has %g CPUs and %g GPUs; waiting for one", self.cpus, self.gpus)
        return count or 1

    def confine(self, backend: str) -> str:
        """Keep this process to its share, before it loads a model. Returns the backend to ask for."""
        os.environ["LOKY_MAX_CPU_COUNT"] = str(math.ceil(self.cpus))  # which `core_count` obeys
        core_count.cache_clear()
        return "cpu" if backend == "auto" and not self.gpus else backend


def portable(model: str) -> str:
    """A model's name for a worker, whose working directory is not ours."""
    return model if is_name(model) else str(Path(model).expanduser().absolute())


@contextlib.contextmanager
def connected(address: str, quiet: bool = False) -> Iterator[None]:
    """Enter this before anything imports Ray, which reads its settings once."""
    require("--ray", "ray")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_COLOR_PREFIX", "0")
    os.environ.setdefault("RAY_DEDUP_LOGS", "0")  # it would fold the replicas' access logs into one line
    if quiet:  # Ray's core logs a false alarm about each of Ray Data's actors
        os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    # Despite its name, this is the switch on every system that binds a new cluster to loopback, and that stops Ray from
    # finding its own address by way of a public DNS server's. A process that joins a cluster takes its node's address.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    if address == LOCAL:
        os.environ["RAY_AUTH_MODE"] = "token"  # or any user of this machine could run code through its ports
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex())
        # At Ray's 15, any other program on this machine starves the workers.
        os.environ.setdefault("RAY_worker_niceness", "0")
    import ray

    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        _start(quiet) if address == LOCAL else _join(address, quiet)
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own prints a stack, as for a crash
        yield
    finally:
        ray.shutdown()


def _start(quiet: bool) -> None:
    import ray
    from ray._private.node import Node

    # Even with the dashboard and usage reports off, Ray's API server asks three clouds' metadata services where it
    # runs. Ray has no setting for it, and nothing here needs the process. If Ray renames the method, reading it fails
    # before anything has started.
    start_api_server, Node.start_api_server = Node.start_api_server, lambda self, **_: None
    try:
        ray.init(
            LOCAL,
            num_cpus=core_count(),
            resources={"TPU": 0},  # on finding a device that may be one, Ray asks Google's metadata service about it
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=not quiet,
        )
    finally:
        Node.start_api_server = start_api_server
    log.info("started Ray at %s", ray.get_runtime_context().gcs_address)


def _join(address: str, quiet: bool) -> None:
    import ray
    from ray.exceptions import RayError

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=not quiet)
    except (ConnectionError, ValueError, RayError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise CannotScale(f"cannot join Ray at {address!r} ({cause}); give local, auto or HOST:PORT") from None
