"""The models that one process serves. They may change while it runs."""

import weakref
from collections.abc import Callable

from ...common.errors import BackendFailed, WrongTask
from ...models.presets import DEFAULT_DETECTOR, UnknownModel
from ...runtime.backend import Device
from ...runtime.bundle.folder import Bundle
from ...runtime.model import Model
from ...runtime.tasks.table import TASKS, check_task
from ..errors import PreparationFailed, Preparing, Starting
from ..settings import Settings
from .resources import Resources
from .state import Ledger


def standby_of(settings: Settings) -> str | None:
    """The model that is prepared on first use. Whoever names their models gets no others."""
    return None if settings.models else DEFAULT_DETECTOR


class Registry:
    """With no models, the service is still starting."""

    def __init__(self, settings: Settings, resources: Resources | None = None) -> None:
        self._resources = resources or Resources(Ledger())
        self.ledger, self.process = self._resources.ledger, self._resources.process
        self._standby = standby_of(settings)
        self._models: dict[str, Model] = {}  # replaced whole, so that readers need no lock

    @property
    def models(self) -> list[Model]:
        return list(self._models.values())

    @property
    def standby(self) -> str | None:
        return None if self._standby in self._models else self._standby

    def put(self, bundle: Bundle, device: Device, on_unused: Callable[[], object]) -> None:
        """Add a model, or swap it for the one of its name. `on_unused` is called when it is out and its work is done.

        Requests and their jobs each hold the model that they began with, so the last of them is the last reference.
        """
        model = Model(bundle, device, self._resources.workers(bundle.manifest.task, device.depth))
        weakref.finalize(model, on_unused).atexit = False
        self._models = self._models | {model.name: model}

    def clear(self) -> None:
        self._models = {}

    def find(self, name: str, task: str | None = None) -> Model:
        """With no name, the first model for the task."""
        self.check_started()
        models = self._models
        model = models.get(name) if name else next((m for m in models.values() if m.info.task == task), None)
        if model:
            check_task(model.name, model.info.task, task or model.info.task)
            if failure := model.device.failure:
                raise BackendFailed(failure)
            return model
        if self._standby and name in ("", self._standby):
            check_task(self._standby, "detect", task or "detect")
            raise self._ask_for_standby()
        if task and not name:
            raise WrongTask(f"none of this service's models is {TASKS[task].noun}; start it with a --model that is one")
        names = ", ".join(filter(None, (*models, self.standby)))
        raise UnknownModel(f"expected one of the models {names}, got {name[:80]!r}")

    def check_started(self) -> None:
        if not self._models:
            raise Starting("the service is loading its models, which takes longest the first time; wait for /readyz")

    def check_alive(self) -> None:
        for model in self._models.values():
            if failure := model.device.failure:
                raise BackendFailed(failure)
        if sum(self.ledger.stuck):
            raise BackendFailed("the backend has stopped answering; restart the service if this lasts")

    def check_ready(self) -> None:
        self.check_started()
        self.check_alive()

    def _ask_for_standby(self) -> Exception:
        notice = self.ledger.standby
        notice.ask()
        if notice.failed:
            return PreparationFailed(f"{self._standby} could not be prepared: {notice.text}; ask again to retry")
        progress = f"{notice.seconds:.0f} s so far: {notice.text or 'starting'}"
        return Preparing(f"{self._standby} is being prepared for its first use ({progress}); try again shortly")
