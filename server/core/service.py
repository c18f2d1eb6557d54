"""What all of one process's requests share, whichever transport brings them."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator

from ...runtime.backend import Backend
from ...runtime.model import Model
from ...runtime.scheduling.batcher import Batcher
from ..settings import Settings
from .admission import Admission
from .loader import Loader
from .memory import wait_until_freed
from .metrics import Metrics
from .queues import ImageMemory
from .registry import Registry
from .state import SharedState


class ServiceState:
    def __init__(
        self,
        settings: Settings,
        shared: SharedState | None = None,
        process: int = 0,
        lock_file: int | None = None,
        model_class: type[Model] = Model,
    ) -> None:
        """`shared`, `process` and `lock_file` are for one of several HTTP processes."""
        self.settings = settings
        self.shared = shared or SharedState()
        self.process = process
        self.registry = Registry(settings, self.shared, process, ImageMemory(self.shared, lock_file), model_class)
        self.admission = Admission(settings.max_requests, self.shared, process)
        self.metrics = Metrics(self.shared, process)

    @contextlib.contextmanager
    def running(self, backends: list[Backend]) -> Iterator[None]:
        """Run these models in this process, and those that are loaded later."""

        def publish(backend: Backend) -> Callable[[], None]:
            unused = threading.Event()
            device = Batcher(backend, functools.partial(loader.metrics.batch, backend.bundle.name))
            self.registry.put(backend.bundle, device, unused.set)
            return functools.partial(wait_until_freed, unused)

        loader = Loader(self.settings, publish, self.shared)
        loader.start(backends)
        self.registry.started = True
        try:
            yield
        finally:
            loader.stop()
            self.registry.clear()
            loader.close()
