"""Chooses the tuned RGB baseline's runtime and precision, by measuring each on this machine."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...common.errors import DCFormerError
from ...common.host import core_count, release_memory
from ...models.weights.errors import in_short
from ..baselines.baseline import Baseline, Outputs
from ..baselines.runtimes import REFERENCE, RUNTIMES, TUNED, Mode, Runtime, open_network
from ..errors import BadBenchData, BenchFailed
from ..evaluation.quality import Check
from ..progress import Show
from ..samples import spread
from .report import RacePlan, TuningTrial
from .turns import Speed, alternating, call

ROUNDS = 2  # at the most, since each loads every graph again


class Choice(NamedTuple):
    graph: Path
    runtime: Runtime
    mode: Mode


def tune(
    baseline: Baseline, calibration: Sequence[Path], raced: Sequence[Path], plan: RacePlan, show: Show
) -> tuple[list[Choice], list[TuningTrial]]:
    """For each tuned mode, the fastest that passes the gate on the raced images; and what became of every candidate."""
    inputs = list(baseline.inputs(spread(raced, baseline.most_checked)))
    if not inputs:
        raise BadBenchData(f"none of the images to race can be read, such as {raced[0]}")
    reference = baseline.graph()
    candidates = [TuningTrial(runtime=name, obstacle=runtime.obstacle()) for name, runtime in RUNTIMES.items()]
    graphs: dict[str, Path] = {}

    def prepare(candidate: TuningTrial) -> None:
        graphs[candidate.runtime] = baseline.graph(RUNTIMES[candidate.runtime], calibration)

    def time(candidate: TuningTrial) -> None:
        """Its best round counts: other work on the machine only ever slows a turn."""
        graph, runtime = graphs[candidate.runtime], RUNTIMES[candidate.runtime]
        alone, together = (_median_ms(Choice(graph, runtime, mode), inputs[0], plan.seconds) for mode in TUNED)
        candidate.latency_ms = min(alone, candidate.latency_ms or alone)
        candidate.images_per_second = max(1000 * core_count() / together, candidate.images_per_second or 0)

    _for_each(candidates, prepare, f"preparing RGB {baseline.name}", show)
    for number in range(min(ROUNDS, plan.rounds)):
        _for_each(alternating(candidates, number), time, f"timing RGB {baseline.name}", show)
    show(f"answers of RGB {baseline.name} in float32", 0)
    expected = _outputs(Choice(reference, REFERENCE, "throughput"), inputs)

    def check(name: str) -> Check:
        show(f"answers of RGB {baseline.name} on {name}", 0)
        return baseline.check(_outputs(Choice(graphs[name], RUNTIMES[name], "throughput"), inputs), expected)

    winners = {mode: choose(candidates, mode, check).runtime for mode in TUNED}
    return [Choice(graphs[winners[mode]], RUNTIMES[winners[mode]], mode) for mode in TUNED], candidates


def choose(candidates: Sequence[TuningTrial], mode: Mode, check: Callable[[str], Check]) -> TuningTrial:
    """The fastest in this mode that passes. None is checked twice, and no slower one is checked at all."""

    def cost(candidate: TuningTrial) -> float:
        return (candidate.latency_ms or 0) if mode == "latency" else -(candidate.images_per_second or 0)

    for candidate in sorted((each for each in candidates if not each.obstacle), key=cost):
        candidate.check = candidate.check or check(candidate.runtime)
        if candidate.check.passes:
            candidate.chosen_for.append(mode)
            return candidate
    raise BenchFailed("no runtime gives the RGB model's own float32 answers; check that its weights are finite")


def _for_each(candidates: Sequence[TuningTrial], step: Callable[[TuningTrial], None], doing: str, show: Show) -> None:
    """One at a time, since together they would take gigabytes. One that fails is named in the report, and dropped."""
    for done, candidate in enumerate(candidates):
        if candidate.obstacle:
            continue
        show(f"{doing} on {candidate.runtime}", done / len(candidates))
        try:
            step(candidate)
        except DCFormerError:
            raise
        except Exception as error:  # not every tool takes every network, and they have no error class in common
            candidate.obstacle = in_short(error)
        release_memory()


def _median_ms(choice: Choice, batch: np.ndarray, seconds: float) -> float:
    network, clients = open_network(*choice), core_count() if choice.mode == "throughput" else 1
    network(batch)
    turn = call(lambda _: network(batch), [b""], clients, seconds)
    return Speed.of([turn], clients).p50_ms


def _outputs(choice: Choice, inputs: Sequence[np.ndarray]) -> Outputs:
    network = open_network(*choice)
    with ThreadPoolExecutor(core_count()) as pool:
        return [network(inputs[0]), *pool.map(network, inputs[1:])]
