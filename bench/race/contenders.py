"""A contender, which is a model or a service to time, and those that a race on a CPU has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from ...hub.load import load
from ...models.weights.repository import Repository
from ..baselines.baseline import Baseline
from ..baselines.runtimes import REFERENCE, USUAL
from ..baselines.same_engine import load_on_pixels
from .client import Endpoint
from .report import Role
from .tuning import Choice


class InProcessModel(Protocol):
    """It also has a method named as its task, which takes an image's bytes on any thread and raises `ImageError`."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Contender:
    """Contenders that share a name are modes of one row, which gets the best of them for each figure."""

    name: str
    role: Role
    load: Callable[[], InProcessModel] | None = None  # to run it in this process
    service: tuple[str, ...] | Endpoint | None = None  # a module and its arguments, or a service that already runs
    comparable: bool = True  # whether its classes are the first contender's
    task: str = "classify"
    runs_on: str | None = None  # a model of ours says so itself


def ours(model: str, backend: str, name: str | None = None) -> Contender:
    service = ("dcformer.cli", "serve", f"--model={model}", f"--backend={backend}")
    return Contender(name or Path(model).absolute().name, Role.OURS, partial(load, model, backend=backend), service)


def same_backend(name: str, model: str, backend: str) -> Contender:
    service = ("dcformer.bench.baselines.same_engine", model, backend)
    return Contender(f"RGB {name} with our tricks", Role.SAME_BACKEND, partial(load_on_pixels, model, backend), service)


def usual(baseline: Baseline) -> Contender:
    return _rgb("usual", Role.REFERENCE, baseline, Choice(baseline.graph(), REFERENCE, USUAL), REFERENCE.name)


def in_transformers(repository: Repository) -> Contender:
    from ..baselines.transformers_model import TransformersModel

    load, service = partial(TransformersModel, repository), (TransformersModel.__module__, str(repository.folder))
    return Contender(f"{repository.name} in transformers", Role.REFERENCE, load, service, runs_on="torch, float32")


def tuned(baseline: Baseline, choices: Sequence[Choice]) -> list[Contender]:
    names = {choice.runtime.name for choice in choices}
    runs_on = "; ".join(names if len(names) == 1 else (f"{each.runtime.name} for {each.mode}" for each in choices))
    return [_rgb("tuned", Role.RIVAL, baseline, choice, runs_on) for choice in choices]


def _rgb(kind: str, role: Role, baseline: Baseline, choice: Choice, runs_on: str) -> Contender:
    service = (baseline.row.__module__, str(choice.graph), choice.runtime.name, choice.mode)
    return Contender(f"{kind} RGB {baseline.name}", role, partial(baseline.row, *choice), service, runs_on=runs_on)


def running(endpoint: Endpoint) -> Contender:
    return Contender(f"service at {endpoint.name}", Role.RIVAL, service=endpoint)
