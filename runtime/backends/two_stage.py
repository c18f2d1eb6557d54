"""A detector in two stages, behind the contract of one backend.

The trunk (backbone, pyramid and votes for proposals) has fixed shapes, and runs on the backend that was chosen. The
heads need non-maximum suppression, RoIAlign and NonZero, which TensorRT-RTX and CUDA graphs do not take, so they run on
ONNX Runtime, or on OpenVINO in a plain install. The trunk's large maps stay in here: the batcher and other processes
see coefficients and objects.
"""

import importlib.util
import itertools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from ...common.errors import BackendUnavailable
from ..backend import Arrays, Backend, Batch
from ..bundle.folder import Bundle
from ..bundle.parity import KnownAnswer
from .cuda.devices import find_gpus

log = logging.getLogger(__name__)


class TwoStageBackend(Backend):
    def __init__(self, bundle: Bundle, precision: str | None, factory: Callable[..., Backend], on_gpu: bool) -> None:
        super().__init__(bundle)
        manifest, self._on_gpu = bundle.manifest, on_gpu
        self._trunks = dict(zip(manifest.buckets, manifest.trunks, strict=True))
        trunks = manifest.model_copy(update={"buckets": manifest.trunks, "trunks": ()})
        self._trunk = factory(Bundle(bundle.folder, trunks), precision)
        try:
            self._heads = _open_heads(bundle, on_gpu)
        except BaseException:
            self._trunk.close()
            raise
        self.info, self.lanes, self.max_batch = self._trunk.info, self._trunk.lanes, self._trunk.max_batch

    def run(self, graph: str, inputs: Batch, threads: int = 1) -> Arrays:
        others: dict[str, Any] = dict(inputs)
        maps = self._trunk.run(self._trunks[graph], {"coefficients": others.pop("coefficients")}, threads)
        others.update(maps)
        return self._heads.run(graph, others, threads)

    def warm_up(self) -> None:
        if self._on_gpu:
            gpu: Any = self._trunk
            gpu.verify(answers_on_the_cpu(self._trunk.bundle))
        else:
            self._trunk.warm_up()
        name, graph = next(iter(self.bundle.manifest.served_graphs.items()))  # the heads' work is the same for all
        self.run(name, {port.name: [np.ones(graph.shapes[port.name], port.dtype)] for port in graph.inputs}, self.lanes)

    def close(self) -> None:
        self._trunk.close()


def answers_on_the_cpu(trunks: Bundle) -> dict[str, KnownAnswer]:
    """What a GPU has to agree with. They are too large to keep in the bundle."""
    from .onnxruntime import OnnxRuntimeBackend

    source, random, answers = OnnxRuntimeBackend(trunks, "float32"), np.random.default_rng(0), {}
    for name, graph in trunks.manifest.served_graphs.items():
        noise = random.normal(0, 40, (2, *graph.spec.shape)).astype(np.float32)
        answers[name] = KnownAnswer(
            {"coefficients": noise}, source.run(name, {"coefficients": list(noise)}, source.lanes)
        )
    return answers


class CudaHeads(Backend):
    """In float32, on each GPU in turn. Their shapes depend on what they find, so there is no CUDA graph."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        from .cuda.onnxruntime import cuda_session, load_provider

        load_provider()
        path = bundle.onnx(bundle.manifest.buckets[0], "float32")
        search = {"cudnn_conv_algo_search": "HEURISTIC"}  # not anew for each count
        self._sessions = itertools.cycle(
            [cuda_session(path, {"device_id": str(g.index), **search}) for g in find_gpus()]
        )

    def run(self, graph: str, inputs: Batch, threads: int = 1) -> Arrays:
        from .onnxruntime import run_session

        return run_session(next(self._sessions), inputs)


def _open_heads(bundle: Bundle, on_gpu: bool) -> Backend:
    if on_gpu:
        try:
            return CudaHeads(bundle)
        except BackendUnavailable as error:
            log.warning("the heads of %s run on the CPU, which is far slower: %s", bundle.name, error)
    if importlib.util.find_spec("onnxruntime") is None:
        from .openvino import OpenVinoBackend

        return OpenVinoBackend(bundle, "float32")
    from .onnxruntime import OnnxRuntimeBackend

    return OnnxRuntimeBackend(bundle, "float32")
