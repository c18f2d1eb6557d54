"""Tuned RGB Swin on a GPU: nvJPEG, a resize on the GPU, then the same network and CUDA graphs as our backend's."""

import contextlib
import queue
from collections.abc import Sequence
from functools import partial

import numpy as np
from torch import Tensor

from ...common.host import core_count
from ...frontend.spec import InputSpec
from ...runtime.backend import Arrays, Backend, Batch
from ...runtime.backends.cuda.backend import Ports
from ...runtime.backends.cuda.batch_sizes import BATCH_SIZES
from ...runtime.backends.cuda.devices import describe, find_gpus
from ...runtime.backends.cuda.lane import Lane
from ...runtime.backends.cuda.triton.launch import Launch, on_gpu
from ...runtime.bundle.folder import Bundle
from ...runtime.bundle.manifest import Manifest, Pass
from ...runtime.results import BackendInfo, Classification
from ...runtime.scheduling.batcher import Batcher
from ...runtime.tasks.task import Stopwatch
from .answer import answer
from .cascade import Cascade, CascadePass
from .networks import Networks, open_networks, patch_shape
from .nvjpeg import ON_ENGINES, GpuPicture, NvjpegDecoder, Undecodable
from .resize import FIELDS, resize, table_row


class _RgbLane:
    def __init__(
        self, lane: Lane, manifest: Manifest, steps: Sequence[Pass], networks: Networks, method: str, batch: int
    ) -> None:
        self.lane, self._spec = lane, manifest.spec
        self._decoder = NvjpegDecoder(lane, method, self._spec.resize)
        self._table = lane.buffer((batch, FIELDS.value), np.dtype(np.float64))
        stages = []
        for step in steps:
            graph = manifest.graphs[step.graph]
            patches = lane.buffer((batch, *patch_shape(graph.spec)), np.dtype(np.float16))
            logits = lane.buffer((batch, len(manifest.labels)), np.dtype(np.float32))
            ports = Ports({graph.inputs[0].name: patches}, {graph.outputs[0].name: logits})
            front_end = partial(self._resize, graph.spec, on_gpu(lane, patches))
            stages.append(CascadePass(step, front_end, networks.launches(lane, step.graph, ports), logits))
            self._table.host[:] = table_row(GpuPicture(16, 16, 1, patches.address), self._spec)  # for the captures
        self._cascade = Cascade(lane, stages, self._table, captures=not networks.captures_itself)

    def logits(self, files: Sequence[np.ndarray], idle: bool) -> np.ndarray:
        self._table.host[: len(files)] = [table_row(picture, self._spec) for picture in self._decoder.decode(files)]
        return self._cascade.logits(len(files), spin=idle)

    def _resize(self, spec: InputSpec, patches: Tensor, picks: Tensor, size: int) -> Launch:
        return resize(on_gpu(self.lane, self._table), picks, patches[:size], spec.scales[0].samples)


class RgbSwin(Backend):
    """Files to logits. With `cascade` the draft goes first, on the same decoded pictures as the full model."""

    def __init__(self, bundle: Bundle, backend: str, method: str, cascade: bool) -> None:
        super().__init__(bundle)
        gpus, manifest = find_gpus(), bundle.manifest
        self.info = BackendInfo(backend=f"nvJPEG ({method}) and {backend}", precision="float16", device=describe(gpus))
        # The JPEG engines want few, large batches. The other methods decode on the calling thread.
        self.lanes, self.max_batch = (6 * len(gpus), BATCH_SIZES[-1]) if method in ON_ENGINES else (core_count(), 8)
        self._max_bytes = (64 if method in ON_ENGINES else 4) << 20  # in a batch, which bounds the pictures' memory
        steps = manifest.passes if cascade else manifest.passes[-1:]
        self._networks = open_networks(bundle, backend, [step.graph for step in steps])
        self._free: queue.LifoQueue[_RgbLane] = queue.LifoQueue()
        for number in range(self.lanes):
            lane = Lane(gpus[number % len(gpus)])
            self._free.put(_RgbLane(lane, manifest, steps, self._networks, method, self.max_batch))

    def run(self, graph: str, inputs: Batch, threads: int = 1) -> Arrays:
        return {"logits": self.logits([np.frombuffer(boxed.item(), np.uint8) for boxed in inputs["file"]])}

    def logits(self, files: Sequence[np.ndarray]) -> np.ndarray:
        """NaN for a file that nvJPEG refuses."""
        if len(files) == 1 or sum(map(len, files)) <= self._max_bytes:
            with contextlib.suppress(Undecodable):
                return self._logits(files)
        if not (half := len(files) // 2):
            return np.full((1, len(self.bundle.manifest.labels)), np.nan, np.float32)
        return np.concatenate([self.logits(files[:half]), self.logits(files[half:])])

    def _logits(self, files: Sequence[np.ndarray]) -> np.ndarray:
        held = self._free.get()
        try:
            held.lane.enter()
            return held.logits(files, idle=self._free.qsize() == self.lanes - 1)
        except Undecodable:
            held.lane.wait()  # for the files before it
            raise
        finally:
            self._free.put(held)


class GpuRgbModel:
    """`RgbSwin` behind the batcher that ours has."""

    def __init__(self, bundle: Bundle, backend: str, method: str, cascade: bool) -> None:
        self._batcher = Batcher(RgbSwin(bundle, backend, method, cascade))

    def classify(self, data: bytes, /) -> Classification:
        watch = Stopwatch()
        boxed = np.array(data, object)  # so that files of all sizes make one batch
        logits = self._batcher.submit("rgb", {"file": boxed})["logits"]
        watch.lap("infer")
        return answer(logits, watch)

    def close(self) -> None:
        self._batcher.close()
