"""The part of a GPU backend that does not depend on the library that computes."""

import contextlib
import queue
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ....common.errors import BackendUnavailable
from ...backend import Arrays, Backend, Batch
from ...bundle.folder import Bundle
from ...bundle.manifest import Tensor
from ...bundle.parity import KnownAnswer, known_answers
from ...results import BackendInfo
from ...scheduling.wire import put
from .batch_sizes import BATCH_SIZES, batch_sizes, padded_size
from .devices import Gpu, describe
from .lane import Buffer, CudaError, Lane, Work

LANES_PER_GPU = 3  # one is filled, one is copied and one computes


@dataclass(frozen=True)
class Ports:
    """One graph's buffers on one lane, by tensor name, with room for the largest batch."""

    inputs: Mapping[str, Buffer]
    outputs: Mapping[str, Buffer]

    @property
    def sizes(self) -> list[int]:
        return [size for size in BATCH_SIZES if all(size <= len(buffer.host) for buffer in self.inputs.values())]


class GpuBackend(Backend):
    """One replica on each GPU. A batch is padded to the next size, and then copies and compute are one CUDA graph."""

    wire_dtype = np.dtype(np.float16)
    captures_itself = False  # the library makes its own CUDA graphs, and cannot run inside ours

    def __init__(self, bundle: Bundle, name: str, precision: str, gpus: Sequence[Gpu]) -> None:
        super().__init__(bundle)
        self.info = BackendInfo(backend=name, precision=precision, device=describe(gpus))
        self.lanes = LANES_PER_GPU * len(gpus)
        self.sizes = min(map(batch_sizes, bundle.manifest.served_graphs.values()))
        self.max_batch = self.sizes[-1]
        self._all: list[Lane] = []
        self._free: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        self._ports: dict[tuple[Lane, str], Ports] = {}
        self._work: dict[tuple[Lane, str, int], Work] = {}
        try:
            for gpu in [*gpus] * LANES_PER_GPU:  # GPUs alternate in the queue, so a light load uses them all
                self._all.append(lane := Lane(gpu))
                self._equip(lane)
                self._free.put(lane)
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def prepare(self, lane: Lane, graph: str, ports: Ports) -> Mapping[int, Work]:
        """For each of the ports' `sizes`, the work that computes that many outputs from the inputs, on the GPU."""

    @abstractmethod
    def release(self) -> None:
        """Let go of what the library holds, while the lanes' streams and memory are still there."""

    def run(self, graph: str, inputs: Batch, threads: int = 1) -> Arrays:
        count = len(next(iter(inputs.values())))
        lane = self._free.get()
        try:
            lane.enter()
            ports = self._ports[lane, graph]
            for name, images in inputs.items():
                for row, image in enumerate(images):
                    put(ports.inputs[name].host[row], image)
            self._work[lane, graph, padded_size(count)]()
            lane.wait(spin=threads > 1)
            return {name: buffer.host[:count].copy() for name, buffer in ports.outputs.items()}
        finally:
            self._free.put(lane)

    def warm_up(self) -> None:
        self.verify(known_answers(self.bundle))

    def verify(self, answers: Mapping[str, KnownAnswer]) -> None:
        """Run every batch size on every lane, and refuse to serve unless each gives these answers."""
        for name, known in answers.items():
            for size in self.sizes:
                example = known.pick(np.arange(size, 2 * size) % len(known))  # no row holds what the last left there
                for _ in range(self.lanes):
                    found = self.run(name, {port: list(images) for port, images in example.inputs.items()})
                    example.check(f"in a batch of {size}, {name}", found, self.info.precision, BackendUnavailable)

    def close(self) -> None:
        with contextlib.suppress(CudaError):
            for lane in self._all[:1]:
                lane.enter()  # the library's own clean-up waits too
        self._work.clear()
        self._ports.clear()
        self.release()
        while self._all:
            self._all.pop().close()

    def _equip(self, lane: Lane) -> None:
        def buffer(tensor: Tensor, narrowed: bool) -> Buffer:
            dtype = np.float16 if narrowed and tensor.dtype == "float32" else tensor.dtype
            return lane.buffer((self.max_batch, *filter(None, tensor.shape)), np.dtype(dtype))

        for name, graph in reversed(self.bundle.manifest.served_graphs.items()):  # the largest first
            ports = self._ports[lane, name] = Ports(
                {t.name: buffer(t, True) for t in graph.inputs}, {t.name: buffer(t, False) for t in graph.outputs}
            )
            for size, compute in self.prepare(lane, name, ports).items():
                work = _with_copies(lane, ports, size, compute)
                self._work[lane, name, size] = work if self.captures_itself else lane.capture(work)


def _with_copies(lane: Lane, ports: Ports, size: int, compute: Work) -> Work:
    def work() -> None:
        for buffer in ports.inputs.values():
            lane.upload(buffer, size)
        compute()
        for buffer in ports.outputs.values():
            lane.download(buffer, size)

    return work
