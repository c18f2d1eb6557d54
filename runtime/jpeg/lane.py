"""Packets to logits, on one lane."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from ...frontend.packet import LAYOUT_WORDS, STREAM_WORDS, Packet
from ...frontend.spec import InputSpec
from ..backend import Arrays, Batch
from ..cuda.backend import Ports
from ..cuda.lane import Lane
from ..fused.cascade import Cascade, Stage
from ..fused.launch import Launch, on_gpu
from ..manifest import Manifest
from .plan import TABLE_SHAPE, WORDS, Reading, Resampling, in_batches


class JpegLane:
    def __init__(
        self,
        lane: Lane,
        manifest: Manifest,
        networks: Mapping[str, tuple[Ports, Mapping[int, Sequence[Launch]]]],
        example: Packet,
    ) -> None:
        """It borrows the buffers and the launches that each graph has on this lane. Captures run on `example`."""
        self._lane = lane
        self._words, self._table = (lane.buffer(shape, np.dtype(np.int32)) for shape in ((WORDS,), TABLE_SHAPE))
        self._reading = Reading(on_gpu(lane, self._words), on_gpu(lane, self._table), lane.gpu)
        stages = []
        for step in manifest.passes:
            ports, network = networks[step.graph]
            (inputs,), (logits,) = ports.inputs.values(), ports.outputs.values()
            front_end = partial(self._resampling, manifest.graphs[step.graph].spec, on_gpu(lane, inputs))
            stages.append(Stage(step.confidence, front_end, network, logits))
        self._upload([example], next(in_batches([example]))[1])
        self._cascade = Cascade(lane, stages, self._table, self._reading.launches)

    def run(self, inputs: Batch, idle: bool) -> Arrays:
        packets = [
            Packet(layout[: layout[LAYOUT_WORDS]], stream[: layout[STREAM_WORDS]])
            for layout, stream in zip(inputs["layout"], inputs["stream"], strict=True)
        ]
        parts = []
        for part, table in in_batches(packets):
            self._upload(packets[part], table)
            logits, passes = self._cascade.run(part.stop - part.start, idle)
            *_, refused = self._table.host
            parts.append((logits, np.where(refused[: len(passes)], 0, passes)))
        logits, passes = map(np.concatenate, zip(*parts, strict=True))
        return {"logits": logits, "passes": passes[:, None]}

    def _resampling(self, spec: InputSpec, out: Tensor, picks: Tensor) -> Callable[[int], Sequence[Launch]]:
        return Resampling(self._reading, spec, picks, out).launches

    def _upload(self, packets: Sequence[Packet], table: np.ndarray) -> None:
        words, _, coefficients, _ = table[:, -1].tolist()
        self._lane.clear(self._reading.bands.data_ptr(), coefficients * self._reading.bands.element_size())
        np.concatenate([array for packet in packets for array in packet], out=self._words.host[:words])
        self._lane.upload(self._words, words)
        self._table.host[:] = table
