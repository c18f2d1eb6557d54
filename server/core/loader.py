"""Loads the models, prepares the standby ones on first use, and swaps in a bundle whose folder has changed."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from ...common.child import Child
from ...common.errors import BadBundle, BadOption, DCFormerError
from ...frontend.image import warm_up
from ...hub.store import resolve
from ...runtime.backend import Backend
from ...runtime.backends.table import check_backend, is_preferred, open_backend, unbuilt_backends
from ...runtime.bundle.folder import Bundle
from ...runtime.tasks.table import TASKS
from ..errors import PreparationFailed
from ..settings import Settings
from .memory import MemoryPlan, collect_garbage, spare_memory
from .metrics import Metrics
from .registry import standby_models
from .state import Preparation, SharedState

log = logging.getLogger(__name__)
POLL_SECONDS = 0.5
Publish = Callable[[Backend], Callable[[], object]]  # serves a backend; what it gives waits until that is out of use
Served = tuple[Backend, Callable[[], object]]
Stamp = frozenset[tuple[object, ...]]


def _open_soon(bundle: Bundle, settings: Settings) -> Backend:
    """On a backend that is ready, if there is one. The loader moves it to a better one once that has its engines."""
    unbuilt = unbuilt_backends(bundle, settings.backend, settings.precision)
    return open_backend(bundle, settings.backend, settings.precision, last=unbuilt)


def open_backends(settings: Settings) -> list[Backend]:
    """Those of the models that are loaded at the start."""
    check_backend(settings.backend)
    bundles = [resolve(model) for model in settings.models or [None]]
    names = [bundle.name for bundle in bundles]
    if twice := {name for name in names if names.count(name) > 1}:
        raise BadOption(f"two models are named {twice.pop()!r}; a bundle's name is its folder's, so rename one")
    with contextlib.ExitStack() as stack:
        opened = (_open_soon(bundle, settings) for bundle in bundles)
        backends = [stack.enter_context(contextlib.closing(backend)) for backend in opened]
        warm_up()
        stack.pop_all()
    return backends


class Loader:
    """It has a thread for each model, in the process that owns the devices. Nothing that fails here stops a request."""

    def __init__(self, settings: Settings, publish: Publish, state: SharedState) -> None:
        self.metrics = Metrics(state, state.processes)
        self._settings, self._publish, self._state = settings, publish, state
        self._served: dict[str, Served] = {}
        self._threads: list[threading.Thread] = []
        self._preflights: set[Child] = set()
        self._loading = threading.Lock()
        self._planning = threading.Lock()
        self._changes_under_way = self._spare = 0
        self._stopping = threading.Event()

    def start(self, backends: list[Backend]) -> None:
        """Takes the backends out of the list, so that one which is swapped out is left with no reference."""
        with self._loading:
            while backends:
                self._spawn(self._watch, self._serve(backends.pop(0)))
        self.plan_memory()
        for name, task in standby_models(self._settings).items():
            self._spawn(self._stand_by, name, self._state.preparations[task])

    def plan_memory(self, change: int = 0) -> None:
        """Divide what the loaded models leave. `change` is 1 as a model begins to load, and -1 once that has ended."""
        with self._planning:
            self._changes_under_way += change
            tasks = [TASKS[backend.bundle.manifest.task] for backend, _ in list(self._served.values())]
            if not self._changes_under_way or not self._spare:
                collect_garbage()
                self._spare = spare_memory(tasks, self._state)
            kinds = len({task.name for task in tasks})
            MemoryPlan.of(self._spare, kinds, loading=bool(self._changes_under_way)).publish(self._state)

    @contextlib.contextmanager
    def _making_room(self) -> Iterator[None]:
        self.plan_memory(1)
        try:
            yield
        finally:
            self.plan_memory(-1)

    def stop(self) -> None:
        """Load nothing more."""
        self._stopping.set()
        for child in self._preflights.copy():
            child.kill()
        with self._loading:
            pass

    def close(self) -> None:
        """Call it once no request can reach a model."""
        for thread in self._threads:
            thread.join()
        while self._served:
            _retire(*self._served.popitem()[1])

    def _spawn(self, work: Callable[..., None], *arguments: object) -> None:
        thread = threading.Thread(target=work, args=arguments, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _serve(self, backend: Backend) -> str:
        bundle = backend.bundle
        self._served[bundle.name] = backend, self._publish(backend)
        unbuilt = unbuilt_backends(bundle, self._settings.backend, self._settings.precision)
        if unbuilt and is_preferred(unbuilt[0], backend.info.backend):
            log.info("%s answers on %s while %s builds its engines", bundle.name, backend.info.backend, unbuilt[0])
            self._spawn(self._build_engines, bundle)
        return bundle.name

    def _build_engines(self, bundle: Bundle) -> None:
        """Once they are built, serve the bundle on them, unless a newer one has taken its place."""
        try:
            with self._making_room():
                self._preflight(str(bundle.folder), _log_line, low_priority=True, engines="build")
                self._change_backend(bundle)
        except Exception as error:
            self._complain(f"{bundle.name} stays on the backend that it has", error)

    def _change_backend(self, bundle: Bundle) -> None:
        with self._loading:
            if self._stopping.is_set() or self._bundle(bundle.name) is not bundle:
                return
            retiring = self._served[bundle.name]
            backend = _open_soon(bundle, self._settings)
            if not is_preferred(backend.info.backend, retiring[0].info.backend):
                return backend.close()
            self._served[bundle.name] = backend, self._publish(backend)
        _retire(*retiring)

    def _stand_by(self, name: str, preparation: Preparation) -> None:
        def report(line: str) -> None:
            log.info("%s", line)
            preparation.say(line)

        while not self._stopping.wait(POLL_SECONDS / 5):
            if preparation.wanted:
                preparation.begin()
                log.info("preparing %s for its first use", name)
                try:
                    with self._making_room():
                        self._preflight(name, report, low_priority=True)
                        report(f"loading {name}")
                        self._load(resolve(name))
                    return
                except Exception as error:
                    preparation.fail(self._complain(f"{name} could not be prepared", error))
                    self._stopping.wait(PreparationFailed.wait)  # so that clients get to see why

    def _watch(self, name: str) -> None:
        folder = self._bundle(name).folder
        for stamp in self._changes(folder):
            try:
                self._swap(name, folder, stamp)
            except Exception as error:
                self.metrics.count("swaps", name, "refused")
                self._complain(f"the new {name} is refused, and the old one keeps serving", error)

    def _bundle(self, name: str) -> Bundle:
        return self._served[name][0].bundle

    def _changes(self, folder: Path) -> Iterator[Stamp]:
        """Each new state of a folder, once it has stopped changing. The first may differ from what was loaded."""
        tried = last = Stamp()
        while not self._stopping.wait(POLL_SECONDS):
            stamp = _stamp(folder)
            if stamp and stamp == last and stamp != tried:
                tried = stamp
                yield stamp
            last = stamp

    def _swap(self, name: str, folder: Path, stamp: Stamp) -> None:
        new, old = Bundle.open(folder), self._bundle(name)
        if new.manifest == old.manifest:  # it holds every file's checksum
            return
        if new.manifest.task != old.manifest.task:
            raise BadBundle(f"expected a bundle for the task {old.manifest.task}, got one for {new.manifest.task}")
        log.info("found a new bundle in %s", folder)
        with self._making_room():
            self._preflight(str(folder), _log_line, low_priority=False)  # or a busy service could put it off
            retiring = self._load(new, stamp)
            assert retiring
            self.metrics.count("swaps", name, "swapped")
            log.info("swapped in the new %s", name)
            _retire(*retiring)
            del retiring
        log.info("freed the old %s", name)

    def _preflight(self, model: str, report: Callable[[str], None], low_priority: bool, engines: str = "later") -> None:
        settings = self._settings
        child = Child(
            "dcformer.hub.preflight", model, settings.backend, settings.precision or "", engines, report=report
        )
        self._preflights.add(child)
        if low_priority:
            child.lower_priority()
        if self._stopping.is_set():
            child.kill()
        try:
            child.wait("its preflight check")
        finally:
            self._preflights.discard(child)

    def _load(self, bundle: Bundle, stamp: Stamp | None = None) -> Served | None:
        """Gives what it has replaced."""
        with self._loading:
            if self._stopping.is_set():
                raise DCFormerError("the service is stopping")
            backend = _open_soon(bundle, self._settings)
            if stamp and _stamp(bundle.folder) != stamp:
                backend.close()
                raise BadBundle(f"{bundle.folder} changed while it was loaded")
            replaced = self._served.get(bundle.name)
            self._serve(backend)
            return replaced

    def _complain(self, what: str, error: Exception) -> str:
        known = isinstance(error, DCFormerError)
        if not self._stopping.is_set():
            log.error("%s: %s", what, error, exc_info=not known)
        return str(error) if known else "the service's log has the cause"


def _log_line(line: str) -> None:
    log.info("%s", line)


def _retire(backend: Backend, wait_until_unused: Callable[[], object]) -> None:
    wait_until_unused()
    backend.close()


def _stamp(folder: Path) -> Stamp:
    """Empty while the folder is missing, as it is between `rm -r` and the next export."""
    try:
        files = [(file.name, file.stat()) for file in folder.iterdir()]
    except OSError:
        return Stamp()
    return frozenset((name, stat.st_ino, stat.st_size, stat.st_ctime_ns) for name, stat in files)
