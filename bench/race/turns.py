"""Times one contender for a short while, which is a turn, and gives latency and throughput from several turns."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Event, Lock

import numpy as np
from pydantic import BaseModel


@dataclass
class Turn:
    start: float = field(default_factory=time.monotonic)  # one clock for all processes
    end: float = 0
    latencies: list[float] = field(default_factory=list)  # milliseconds
    stages: Counter[str] = field(default_factory=Counter)  # milliseconds, over all its images

    @classmethod
    def joined(cls, parts: "Sequence[Turn]") -> "Turn":
        """Turns that ran side by side."""
        latencies = [latency for part in parts for latency in part.latencies]
        stages = sum((part.stages for part in parts), Counter())
        return cls(min(part.start for part in parts), max(part.end for part in parts), latencies, stages)

    @property
    def rate(self) -> float:
        return len(self.latencies) / (self.end - self.start)


def passes(images: Sequence[bytes], clients: int, seconds: float) -> Iterator[bytes]:
    """Whole passes until the time is up, so that a fast contender and a slow one meet the same mix of images.

    Each client gets two images at least, or the turn would end before the load had built up.
    """
    deadline = time.monotonic() + seconds
    for count in itertools.count(1):
        yield from images
        if time.monotonic() >= deadline and count * len(images) >= 2 * clients:
            return


def call(work: Callable[[bytes], object], images: Sequence[bytes], clients: int, seconds: float) -> Turn:
    """Time `work` in this process, from `clients` threads. A result's `timings` are added up by stage."""
    queue, lock, over = passes(images, clients, seconds), Lock(), Event()

    def client() -> Turn:
        turn = Turn()
        while not over.is_set():
            with lock:
                image = next(queue, None)
            if image is None:
                break
            start = time.perf_counter()
            result = work(image)
            turn.latencies.append((time.perf_counter() - start) * 1000)
            turn.stages.update(getattr(result, "timings", {}))
        turn.end = time.monotonic()
        return turn

    with ThreadPoolExecutor(clients) as pool:
        try:
            return Turn.joined([future.result() for future in [pool.submit(client) for _ in range(clients)]])
        finally:
            over.set()


class Speed(BaseModel):
    clients: int
    requests: int
    mean_ms: float
    p50_ms: float
    p95_ms: float
    p99_ms: float
    images_per_second: float
    rates_by_round: list[float]

    @classmethod
    def of(cls, turns: Sequence[Turn], clients: int) -> "Speed":
        """Each round counts the same, however many passes over its images fitted into it."""
        latencies = np.concatenate([turn.latencies for turn in turns])
        weights = np.concatenate([np.full(len(turn.latencies), 1 / len(turn.latencies)) for turn in turns])
        p50, p95, p99 = np.percentile(latencies, (50, 95, 99), weights=weights, method="inverted_cdf")
        rates = [turn.rate for turn in turns]
        return cls(
            clients=clients,
            requests=len(latencies),
            mean_ms=float(np.average(latencies, weights=weights)),
            p50_ms=p50,
            p95_ms=p95,
            p99_ms=p99,
            images_per_second=len(rates) / sum(1 / rate for rate in rates),
            rates_by_round=rates,
        )


def stage_means(turns: Sequence[Turn]) -> dict[str, float]:
    stages = dict.fromkeys(stage for turn in turns for stage in turn.stages)
    return {stage: float(np.mean([turn.stages[stage] / len(turn.latencies) for turn in turns])) for stage in stages}


def alternating[T](sides: Sequence[T], number: int) -> Sequence[T]:
    """Their order in this round. Every other one runs backwards, so that a drift in the machine favours none."""
    return sides[::-1] if number % 2 else sides
