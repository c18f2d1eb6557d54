"""A classifier's passes on images that are already on the GPU. Each pass takes those that the last left in doubt."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from ..classifier import softmax
from ..cuda.buckets import bucket_of
from ..cuda.lane import Buffer, Lane, Work
from .launch import Launch, compile_all, launch_on, on_gpu


@dataclass(frozen=True)
class Stage:
    """One pass."""

    confidence: float
    front_end: Callable[[Tensor], Callable[[int], Sequence[Launch]]]  # fills the input with the images that are picked
    network: Mapping[int, Sequence[Work]]  # by bucket
    logits: Buffer


class Cascade:
    def __init__(
        self, lane: Lane, stages: Sequence[Stage], table: Buffer, read: Sequence[Launch] = (), captures: bool = True
    ) -> None:
        """`table` tells the kernels where the images lie, and they may write to it. `read` runs once for a batch."""
        self._lane, self._stages, self._table, self._read = lane, stages, table, read
        self._picks = lane.buffer((max(stages[0].network),), np.dtype(np.int32))
        self._launches: dict[tuple[int, int], list[Work]] = {}
        for number, stage in enumerate(stages):
            front_end = stage.front_end(on_gpu(lane, self._picks))
            self._launches |= {(number, size): [*front_end(size), *rest] for size, rest in stage.network.items()}
        every = [*read, *(launch for launches in self._launches.values() for launch in launches)]
        compile_all((launch for launch in every if isinstance(launch, Launch)), lane.gpu)
        capture = lane.capture if captures else lambda work: work
        self._graphs = {key: capture(partial(self._one_pass, *key)) for key in self._launches}
        self._together = None
        if len(stages) > 1 and all(isinstance(launch, Launch) for launch in every):  # others keep to their own stream
            self._together = capture(partial(self._all_passes, [lane.branch() for _ in stages[1:]]))

    def run(self, count: int, idle: bool) -> tuple[np.ndarray, np.ndarray]:
        """Logits for the table's first `count` images, and how many passes each took.

        A lone image leaves most of an idle GPU unused, so all its passes run at once. The same one answers.
        """
        logits = np.empty((count, self._stages[0].logits.host.shape[1]), np.float32)
        passes, unsure = np.empty(count, np.int32), np.arange(count)
        together = self._together if idle and count == 1 else None
        for number, stage in enumerate(self._stages):
            if not (together and number):
                self._picks.host[:] = unsure[0]
                self._picks.host[: len(unsure)] = unsure
                (together or self._graphs[number, bucket_of(len(unsure))])()
                self._lane.wait(spin=idle)
            logits[unsure], passes[unsure] = (found := stage.logits.host[: len(unsure)]), number + 1
            if stage is self._stages[-1] or not len(unsure := unsure[~(softmax(found).max(1) >= stage.confidence)]):
                break
        return logits, passes

    def _begin(self, reads: bool) -> None:
        self._lane.upload(self._picks)
        if reads:
            self._lane.upload(self._table)
            launch_on(self._lane, self._read)

    def _infer(self, lane: Lane, number: int, size: int) -> None:
        launch_on(lane, self._launches[number, size])
        lane.download(self._stages[number].logits, size)

    def _one_pass(self, number: int, size: int) -> None:
        self._begin(reads=number == 0)
        self._infer(self._lane, number, size)
        self._lane.download(self._table)

    def _all_passes(self, branches: Sequence[Lane]) -> None:
        self._begin(reads=True)
        for number, branch in enumerate(branches, 1):
            branch.follow(self._lane)
            self._infer(branch, number, 1)
        self._infer(self._lane, 0, 1)
        for branch in branches:
            self._lane.follow(branch)
        self._lane.download(self._table)
