"""The models that one process serves. They may change while it runs."""

import logging
import weakref
from collections.abc import Callable
from typing import NamedTuple

from ...common.errors import BackendFailed, WrongTask
from ...models.presets import UnknownModel
from ...runtime.backend import Device
from ...runtime.bundle.folder import Bundle
from ...runtime.model import Model
from ...runtime.tasks.table import TASKS, check_task
from ..errors import PreparationFailed, Preparing, Starting
from ..settings import Settings
from .queues import ImageMemory, ServiceWorkers
from .state import SharedState

log = logging.getLogger(__name__)
FIRST_TASK, *_OTHER_TASKS = TASKS.values()


def standby_models(settings: Settings) -> dict[str, str]:
    """The models that are prepared on first use, and their tasks. Whoever names their models gets no others."""
    return {} if settings.models else {task.default_model: task.name for task in _OTHER_TASKS}


class ServedModel(NamedTuple):
    model: Model
    workers: ServiceWorkers


class Registry:
    def __init__(
        self, settings: Settings, state: SharedState, process: int, memory: ImageMemory, model_class: type[Model]
    ) -> None:
        self.started = False  # whether the first models are all in
        self._state, self._process, self._memory, self._model_class = state, process, memory, model_class
        self._standby = standby_models(settings)
        self._served: dict[str, ServedModel] = {}  # replaced whole, so that readers need no lock

    @property
    def models(self) -> list[Model]:
        return [served.model for served in self._served.values()]

    @property
    def standby(self) -> dict[str, str]:
        """Those that have not been loaded yet."""
        return {name: task for name, task in self._standby.items() if name not in self._served}

    def put(self, bundle: Bundle, device: Device, on_unused: Callable[[], object]) -> None:
        """Add a model, or swap it for the one of its name. `on_unused` is called when it is out and its work is done.

        Requests and their jobs each hold the model that they began with, so the last of them is the last reference.
        """
        task = TASKS.get(bundle.manifest.task, FIRST_TASK)  # the model refuses a task that is unknown
        workers = ServiceWorkers(task, device.depth, self._memory, self._state)
        model = self._model_class(bundle, device, workers)
        weakref.finalize(model, on_unused).atexit = False
        self._served = self._served | {model.name: ServedModel(model, workers)}
        if self._process == 0:
            log.info("serving %s", model.name, extra={"fields": {"revision": model.info.revision}})

    def clear(self) -> None:
        self.started, self._served = False, {}

    def find(self, name: str, task: str | None = None) -> ServedModel:
        """With no name, the first model for the task."""
        self.check_started()
        served = self._served
        found = served.get(name) if name else next((s for s in served.values() if s.model.task.name == task), None)
        if found:
            model = found.model
            check_task(model.name, model.task.name, task or model.task.name)
            if failure := model.device.failure:
                raise BackendFailed(failure)
            return found
        for standby, its_task in self._standby.items():
            if name == standby or (not name and task == its_task):
                check_task(standby, its_task, task or its_task)
                raise self._ask_for(standby, its_task)
        if task and not name:
            raise WrongTask(f"none of this service's models is {TASKS[task].noun}; start it with a --model that is one")
        raise UnknownModel(f"expected one of the models {', '.join([*served, *self.standby])}, got {name[:80]!r}")

    def check_started(self) -> None:
        if not self.started:
            raise Starting("the service is loading its models, which takes longest the first time; wait for /readyz")

    def check_alive(self) -> None:
        for model in self.models:
            if failure := model.device.failure:
                raise BackendFailed(failure)
        if sum(self._state.stuck):
            raise BackendFailed("the backend has stopped answering; restart the service if this lasts")

    def check_ready(self) -> None:
        self.check_started()
        self.check_alive()

    def _ask_for(self, name: str, task: str) -> Exception:
        preparation = self._state.preparations[task]
        preparation.ask()
        if preparation.failed:
            return PreparationFailed(f"{name} could not be prepared: {preparation.text}; ask again to retry")
        progress = f"{preparation.seconds:.0f} s so far: {preparation.text or 'starting'}"
        return Preparing(f"{name} is being prepared for its first use ({progress}); try again shortly")
