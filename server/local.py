"""The whole service in one process, for any ASGI server to run."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator

from ..runtime.backend import Backend
from ..runtime.scheduling.batcher import Batcher
from .core.loader import Keeper, open_backends
from .core.memory import wait_until_freed
from .core.metrics import Metrics
from .core.registry import Registry
from .http.app import App
from .settings import Settings


@contextlib.contextmanager
def local_app(settings: Settings, backends: list[Backend] | None = None) -> Iterator[App]:
    registry = Registry(settings)
    metrics = Metrics(registry.ledger, registry.ledger.processes)

    def offer(backend: Backend) -> Callable[[], None]:
        unused = threading.Event()
        device = Batcher(backend, functools.partial(metrics.batch, backend.bundle.name))
        registry.put(backend.bundle, device, unused.set)
        return functools.partial(wait_until_freed, unused)

    keeper = Keeper(settings, offer, registry.ledger.standby, metrics)
    keeper.start(open_backends(settings) if backends is None else backends)
    try:
        yield App(settings, registry)
    finally:
        keeper.stop()
        registry.clear()
        keeper.close()
