"""The rows of a race."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ...hub.load import load
from ..baselines.baseline import Baseline
from ..baselines.runtimes import REFERENCE, USUAL
from ..baselines.same_engine import load_twin
from ..baselines.tuning import Choice
from .contender import Contender, Role
from .load import Endpoint


def ours(model: str, backend: str, name: str | None = None) -> Contender:
    service = ("dcformer.cli", "serve", f"--model={model}", f"--backend={backend}")
    return Contender(name or Path(model).absolute().name, "ours", partial(load, model, backend=backend), service)


def twin(name: str, model: str, backend: str) -> Contender:
    service = ("dcformer.bench.baselines.same_engine", model, backend)
    return Contender(f"RGB {name} with our tricks", "twin", partial(load_twin, model, backend), service)


def usual(baseline: Baseline) -> Contender:
    return _rgb("usual", "reference", baseline, Choice(baseline.graph(), REFERENCE, USUAL), REFERENCE.name)


def tuned(baseline: Baseline, choices: Sequence[Choice]) -> list[Contender]:
    names = {choice.runtime.name for choice in choices}
    runs_on = "; ".join(names if len(names) == 1 else (f"{each.runtime.name} for {each.mode}" for each in choices))
    return [_rgb("tuned", "rival", baseline, choice, runs_on) for choice in choices]


def _rgb(kind: str, role: Role, baseline: Baseline, choice: Choice, runs_on: str) -> Contender:
    service = (baseline.row.__module__, str(choice.graph), choice.runtime.name, choice.mode)
    return Contender(f"{kind} RGB {baseline.name}", role, partial(baseline.row, *choice), service, runs_on=runs_on)


def running(endpoint: Endpoint) -> Contender:
    return Contender(f"service at {endpoint.name}", "rival", service=endpoint)
