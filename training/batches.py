"""Which examples each step takes, and with which random numbers. Both follow from the seed and the step alone."""

import functools
import math
import random
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from .distributed import Distributed
from .errors import BadRun
from .task import TrainingTask


def seed_all(*key: int) -> None:
    (seed,) = np.random.SeedSequence(key).generate_state(1).tolist()
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


class Part(NamedTuple):
    """The examples that one process holds at once."""

    indices: list[int]
    key: tuple[int, int, int]  # the run's seed, the step, and where in its batch the part starts
    weight: float  # of its mean loss, such that the mean over processes is the batch's


class Batches(Dataset[tuple[Any, ...]]):
    """An epoch is cut into batches of nearly one size, so that none is dropped and none is tiny."""

    def __init__(self, task: TrainingTask, seed: int, distributed: Distributed) -> None:
        self.task, self.seed, self.distributed = task, seed, distributed
        self.per_epoch = math.ceil(task.count / task.schedule.batch)
        self.steps = self.per_epoch * task.schedule.epochs
        if (smallest := task.count // self.per_epoch) < distributed.size:
            raise BadRun(
                f"expected an example for each of {distributed.size} processes in every step, got {smallest}; "
                "raise --batch-size or start fewer processes"
            )

    def parts(self, step: int) -> list[Part]:
        epoch, place = divmod(step, self.per_epoch)
        start, stop = (self.task.count * edge // self.per_epoch for edge in (place, place + 1))
        batch = _order(self.seed, epoch, self.task.count)[start:stop]
        mine = self.distributed.share(range(len(batch)))
        return [
            Part(
                batch[places].tolist(),
                (self.seed, step, int(places[0])),
                len(places) * self.distributed.size / len(batch),
            )
            for places in np.array_split(mine, math.ceil(len(mine) / self.task.schedule.micro_batch))
        ]

    def __getitem__(self, index: Part) -> tuple[Any, ...]:
        seed_all(*index.key, 1)
        return self.task.batch(index.indices)

    def loaded(self, first_step: int, workers: int | None) -> Iterator[tuple[Any, ...]]:
        """The examples of each part in turn, to the end of the run."""
        on_gpu = self.distributed.device.type == "cuda"
        if workers is None:  # on a CPU they would only take cores from the model
            workers = min(self.distributed.cores - 1, 12) if on_gpu else 0
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=(part for step in range(first_step, self.steps) for part in self.parts(step)),
            num_workers=workers,
            pin_memory=on_gpu,
            # Any other way would send each worker a copy of the network.
            multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        )
        return iter(loader)


@functools.lru_cache(maxsize=2)  # the loader may be an epoch ahead
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.RandomState([seed, epoch]).permutation(count)
