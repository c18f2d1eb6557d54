"""What the service counts, and its exposition to Prometheus. Every label's values are ours, never a client's."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from ...runtime.results import ModelInfo
from .state import CELLS, Key, Ledger, Tally, rows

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
    """One process's pen."""

    def __init__(self, ledger: Ledger, process: int) -> None:
        self._tally = Tally(ledger.tallies[process])

    def count(self, *key: str) -> None:
        self._tally[key][0] += 1

    def request(self, route: str, model: str, status: int, seconds: float) -> None:
        self._tally["requests", route, model, str(status)][0] += 1
        _observe(self._tally["request_seconds", route], SECONDS, seconds)

    def stages(self, model: str, milliseconds: Mapping[str, float]) -> None:
        for stage, taken in milliseconds.items():
            _observe(self._tally["stage_seconds", model, stage], SECONDS, taken / 1000)

    def batch(self, model: str, size: int) -> None:
        _observe(self._tally["batch_size", model], SIZES, size)


def _observe(row: "memoryview[float]", bounds: Sequence[float], value: float) -> None:
    row[bisect_left(bounds, value)] += 1
    row[-1] += value


class Totals(Collector):
    """The whole service's figures, now."""

    def __init__(self, ledger: Ledger, models: Sequence[ModelInfo], ready: bool) -> None:
        self._ledger, self._models, self._ready = ledger, models, ready

    def collect(self) -> Iterator[Metric]:
        totals: defaultdict[Key, np.ndarray] = defaultdict(lambda: np.zeros(CELLS))
        for memory in self._ledger.tallies:
            for key, row in rows(memory):
                totals[key] += row
        for name, family in FAMILIES.items():
            yield _metric(name, family, {key[1:]: row for key, row in totals.items() if key[0] == name})
        detections = sum(self._ledger.detections)
        depth = GaugeMetricFamily("dcformer_queue_depth", "Images accepted and not yet answered", labels=["task"])
        depth.add_metric(["classify"], max(0, sum(self._ledger.images) - detections))
        depth.add_metric(["detect"], detections)
        yield depth
        yield GaugeMetricFamily("dcformer_upload_bytes", "Uploads held in memory", sum(self._ledger.uploaded))
        yield GaugeMetricFamily("dcformer_ready", "1 while /readyz succeeds", self._ready)
        loaded = GaugeMetricFamily("dcformer_model_info", "Loaded", labels=["model", "task", "backend", "precision"])
        for model in self._models:
            loaded.add_metric([model.name, model.task, model.backend, model.precision], 1)
        yield loaded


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
