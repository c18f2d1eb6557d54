"""ONNX Runtime's CUDA provider, in float16."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import onnxruntime as ort

from ....common.errors import BackendUnavailable
from ...backend import pick_precision
from ...bundle.folder import Bundle
from ...bundle.graphs import fixed, to_float16
from ...bundle.parity import KnownAnswer
from .backend import GpuBackend, Ports
from .devices import Gpu, check_build, find_gpus
from .lane import Lane, Work

PROVIDER = "CUDAExecutionProvider"


def load_provider() -> None:
    check_build("ONNX Runtime", ort.cuda_version)
    ort.preload_dlls()


def cuda_session(
    model: Path | bytes, settings: Mapping[str, str], options: ort.SessionOptions | None = None
) -> ort.InferenceSession:
    session = ort.InferenceSession(model, options, [(PROVIDER, dict(settings))], enable_fallback=0)
    if session.get_providers()[0] != PROVIDER:  # it turns to the CPU in silence
        raise BackendUnavailable(
            f"ONNX Runtime's CUDA provider did not load; it needs the libraries of CUDA {ort.cuda_version} and cuDNN 9"
        )
    return session


class OnnxRuntimeCudaBackend(GpuBackend):
    """A session for each lane and graph. It keeps its CUDA graphs by thread, so each session has a thread too."""

    captures_itself = True

    def __init__(self, bundle: Bundle, precision: str | None = None, gpus: Sequence[Gpu] | None = None) -> None:
        gpus = gpus or find_gpus()
        precision = pick_precision(precision, {"float16": True})
        load_provider()
        self._threads: list[ThreadPoolExecutor] = []
        self._models = {
            name: fixed(to_float16(onnx.load(bundle.onnx(name, "float32"))), graph.shapes).SerializeToString()
            for name, graph in bundle.manifest.served_graphs.items()
        }
        super().__init__(bundle, "onnxruntime-cuda", precision, gpus)

    def prepare(self, lane: Lane, graph: str, ports: Ports) -> Mapping[int, Work]:
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        settings = {"device_id": str(lane.gpu.index), "user_compute_stream": str(lane.stream), "enable_cuda_graph": "1"}
        session = cuda_session(self._models[graph], settings, options)
        self._threads.append(thread := ThreadPoolExecutor(1, "onnxruntime", lane.enter))

        def of_size(size: int) -> Work:
            binding, run = session.io_binding(), ort.RunOptions()
            run.add_run_config_entry("gpu_graph_id", str(size))
            for bind, buffers in ((binding.bind_input, ports.inputs), (binding.bind_output, ports.outputs)):
                for name, buffer in buffers.items():
                    bind(name, "cuda", lane.gpu.index, buffer.host.dtype.type, buffer.host[:size].shape, buffer.address)
            return lambda: thread.submit(session.run_with_iobinding, binding, run).result()

        return {size: of_size(size) for size in ports.sizes}

    def verify(self, answers: Mapping[str, KnownAnswer]) -> None:
        self._models.clear()  # every session has been made
        super().verify(answers)

    def release(self) -> None:
        self._models.clear()
        while self._threads:
            self._threads.pop().shutdown()
