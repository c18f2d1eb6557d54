"""What the service counts, and its exposition to Prometheus. Every label's values are ours, never a client's."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from ...common.errors import BackendFailed, DCFormerError, ImageError, WrongTask
from ...models.presets import UnknownModel
from ...runtime.results import ModelInfo
from ..errors import Refusal
from .state import CELLS, Key, MetricRows, SharedState, read_rows

SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60)
SIZES = (1, 2, 4, 8, 16, 32, 64, 128)


class Family(NamedTuple):
    help: str
    labels: tuple[str, ...]
    bounds: tuple[float, ...] = ()  # a histogram's; its row holds a count for each, one for the rest, and last the sum


FAMILIES = {
    "requests": Family("Requests answered", ("route", "model", "status")),
    "errors": Family("Requests answered with an error", ("code",)),
    "images": Family("Images run, by outcome: ok, or the error's code", ("model", "outcome")),
    "swaps": Family("New bundles found, by outcome: swapped or refused", ("model", "outcome")),
    "request_seconds": Family("From a request's headers to its reply", ("route",), SECONDS),
    "stage_seconds": Family("Time in each stage of an image, or of a request's upload", ("model", "stage"), SECONDS),
    "batch_size": Family("Images in each call of a backend", ("model",), SIZES),
}


class Metrics:
    """Records one process's metrics."""

    def __init__(self, state: SharedState, process: int) -> None:
        self._rows = MetricRows(state.metrics[process])

    def count(self, *key: str) -> None:
        self._rows[key][0] += 1

    def request(self, route: str, model: str, status: int, seconds: float) -> None:
        self._rows["requests", route, model, str(status)][0] += 1
        _observe(self._rows["request_seconds", route], SECONDS, seconds)

    def stages(self, model: str, milliseconds: Mapping[str, float]) -> None:
        for stage, taken in milliseconds.items():
            _observe(self._rows["stage_seconds", model, stage], SECONDS, taken / 1000)

    def batch(self, model: str, size: int) -> None:
        _observe(self._rows["batch_size", model], SIZES, size)


def _observe(row: "memoryview[float]", bounds: Sequence[float], value: float) -> None:
    row[bisect_left(bounds, value)] += 1
    row[-1] += value


class Totals(Collector):
    """The whole service's figures, now.

    Counters of rare events are shown at 0 before the first, which Prometheus's `increase()` would otherwise miss.
    `expected` are the keys of further such counters.
    """

    def __init__(self, state: SharedState, models: Sequence[ModelInfo], ready: bool, expected: Iterable[Key]) -> None:
        self._state, self._models, self._ready, self._expected = state, models, ready, expected

    def collect(self) -> Iterator[Metric]:
        zeros = {key: np.zeros(CELLS) for key in (*self._rare_events(), *self._expected)}
        totals: defaultdict[Key, np.ndarray] = defaultdict(lambda: np.zeros(CELLS), zeros)
        for memory in self._state.metrics:
            for key, row in read_rows(memory):
                totals[key] += row
        for name, family in FAMILIES.items():
            yield _metric(name, family, {key[1:]: row for key, row in totals.items() if key[0] == name})
        depth = GaugeMetricFamily("dcformer_queue_depth", "Images accepted and not yet answered", labels=["task"])
        for task, images in self._state.images.items():
            depth.add_metric([task], sum(images))
        yield depth
        yield GaugeMetricFamily("dcformer_upload_bytes", "Uploads held in memory", sum(self._state.uploaded))
        yield GaugeMetricFamily("dcformer_ready", "1 while /readyz succeeds", self._ready)
        labels = ["model", "task", "backend", "precision", "revision"]
        loaded = GaugeMetricFamily("dcformer_model_info", "Loaded", labels=labels)
        for model in self._models:
            loaded.add_metric([model.name, model.task, model.backend, model.precision, model.revision], 1)
        yield loaded

    def _rare_events(self) -> Iterator[Key]:
        of_images = [DCFormerError.code, BackendFailed.code, *_codes(ImageError)]
        for code in (*of_images, *_codes(Refusal), WrongTask.code, UnknownModel.code):
            yield "errors", code
        for model in self._models:
            yield from (("images", model.name, outcome) for outcome in ("ok", *of_images))
            yield from (("swaps", model.name, outcome) for outcome in ("swapped", "refused"))


def _codes(kind: type[DCFormerError]) -> list[str]:
    return [kind.code, *(code for subclass in kind.__subclasses__() for code in _codes(subclass))]


def _metric(name: str, family: Family, found: Mapping[Key, np.ndarray]) -> Metric:
    if not family.bounds:
        counter = CounterMetricFamily(f"dcformer_{name}", family.help, labels=family.labels)
        for labels, row in found.items():
            counter.add_metric(labels, row[0])
        return counter
    histogram = HistogramMetricFamily(f"dcformer_{name}", family.help, labels=family.labels)
    edges = [*(str(float(bound)) for bound in family.bounds), "+Inf"]
    for labels, row in found.items():
        histogram.add_metric(labels, list(zip(edges, row.cumsum(), strict=False)), row[-1])
    return histogram
