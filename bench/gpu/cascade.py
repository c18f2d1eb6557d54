"""Runs the draft on pictures that are already on the GPU, then the full model on those that it was unsure of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from ...runtime.backends.cuda.batch_sizes import padded_size
from ...runtime.backends.cuda.lane import Buffer, Lane, Work
from ...runtime.backends.cuda.triton.launch import launch_on, on_gpu
from ...runtime.bundle.early_exit import early_exit
from ...runtime.bundle.manifest import Pass


@dataclass(frozen=True)
class CascadePass:
    """The draft or the full model, with its own resize."""

    step: Pass
    front_end: Callable[[Tensor, int], Work]  # fills a batch's input with the pictures that are picked
    network: Mapping[int, Sequence[Work]]  # by batch size
    logits: Buffer


class Cascade:
    def __init__(self, lane: Lane, stages: Sequence[CascadePass], table: Buffer, captures: bool) -> None:
        """`table` tells the front ends where the pictures lie."""
        self._lane, self._stages, self._table = lane, stages, table
        self._picks = lane.buffer((max(stages[0].network),), np.dtype(np.int32))
        self._work: dict[tuple[int, int], Work] = {}
        for number, stage in enumerate(stages):
            for size, network in stage.network.items():
                launches = [stage.front_end(on_gpu(lane, self._picks), size), *network]
                work = partial(self._one_pass, launches, stage.logits, size)
                self._work[number, size] = lane.capture(work) if captures else work

    def logits(self, count: int, spin: bool) -> np.ndarray:
        """For the table's first `count` pictures."""
        logits, unsure = np.empty((count, self._stages[0].logits.host.shape[1]), np.float32), np.arange(count)
        for number, stage in enumerate(self._stages):
            self._picks.host[:] = unsure[0]
            self._picks.host[: len(unsure)] = unsure
            self._work[number, padded_size(len(unsure))]()
            self._lane.wait(spin)
            logits[unsure] = found = stage.logits.host[: len(unsure)]
            if stage is self._stages[-1]:
                break
            stands, logits[unsure] = early_exit(found, stage.step.confidence, stage.step.exit_rule)
            if not len(unsure := unsure[~stands]):
                break
        return logits

    def _one_pass(self, launches: Sequence[Work], logits: Buffer, size: int) -> None:
        self._lane.upload(self._picks)
        self._lane.upload(self._table)
        launch_on(self._lane, launches)
        self._lane.download(logits, size)
