"""The runtimes and precisions that an RGB baseline can use, and how to run a graph in each."""

import collections
import contextlib
import importlib.util
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ...common.host import core_count

Network = Callable[[np.ndarray], list[np.ndarray]]  # a batch of one image, to that image's outputs
Mode = Literal["usual", "latency", "throughput"]  # the tuned ones give an image every core, or one
USUAL: Mode = "usual"
TUNED: tuple[Mode, Mode] = ("latency", "throughput")


@dataclass(frozen=True)
class Runtime:
    library: Literal["OpenVINO", "ONNX Runtime"]
    precision: Literal["float32", "bfloat16", "float16", "static INT8", "dynamic INT8"]
    reduce_range: bool = False  # without VNNI, x86 adds pairs of products in 16 bits, which 8-bit weights can overflow

    @property
    def name(self) -> str:
        return f"{self.library}, {self.precision}" + " with 7-bit weights" * self.reduce_range

    @property
    def calibrated(self) -> bool:
        return self.precision == "static INT8"

    def obstacle(self) -> str | None:
        """Why it cannot be tried on this machine."""
        if self.calibrated and not importlib.util.find_spec("nncf"):
            return "it needs pip install 'dcformer[bench]'"
        if capability := {"bfloat16": "BF16", "float16": "FP16"}.get(self.precision):
            import openvino as ov

            if capability not in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
                return "this processor lacks it"
        return None


REFERENCE = Runtime("ONNX Runtime", "float32")
RUNTIMES = {
    runtime.name: runtime
    for runtime in (
        REFERENCE,
        Runtime("ONNX Runtime", "dynamic INT8"),
        Runtime("ONNX Runtime", "dynamic INT8", reduce_range=True),
        Runtime("ONNX Runtime", "static INT8"),
        Runtime("ONNX Runtime", "static INT8", reduce_range=True),
        Runtime("OpenVINO", "float32"),
        Runtime("OpenVINO", "bfloat16"),
        Runtime("OpenVINO", "float16"),
        Runtime("OpenVINO", "static INT8"),
        Runtime("OpenVINO", "static INT8", reduce_range=True),
    )
}


def open_network(graph: Path, runtime: Runtime, mode: Mode) -> Network:
    """Call it once from one thread: OpenVINO deadlocks if two hand it their first arrays at once."""
    return (_openvino if runtime.library == "OpenVINO" else _onnxruntime)(graph, runtime, mode)


def _onnxruntime(graph: Path, runtime: Runtime, mode: Mode) -> Network:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1 if mode == "throughput" else core_count()
    options.add_free_dimension_override_by_name("batch", 1)  # so that shapes fold, as in a graph exported for one image
    left_out = ["MatMulAddFusion"] * runtime.calibrated  # it would make each Q/DQ linear layer a Gemm in float32
    session = ort.InferenceSession(graph, options, ["CPUExecutionProvider"], disabled_optimizers=left_out)
    # More runs than cores would push each other's data out of the caches.
    core = threading.Semaphore(core_count()) if mode == "throughput" else contextlib.nullcontext()

    def run(planes: np.ndarray) -> list[np.ndarray]:
        with core:
            return [np.asarray(output)[0] for output in session.run(None, {"pixels": planes})]

    return run


def _openvino(graph: Path, runtime: Runtime, mode: Mode) -> Network:
    import openvino as ov

    settings = {"PERFORMANCE_HINT": mode.upper(), "INFERENCE_NUM_THREADS": core_count()}
    if floats := {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}.get(runtime.precision):
        settings["INFERENCE_PRECISION_HINT"] = floats  # around INT8 layers it takes the processor's fastest
    compiled = ov.Core().compile_model(graph, "CPU", settings)
    idle = collections.deque()  # a stack, so that the request last used, and still in the cache, is used next

    def run(planes: np.ndarray) -> list[np.ndarray]:
        try:
            request = idle.pop()
        except IndexError:
            request = compiled.create_infer_request()
        request.start_async(planes, share_inputs=True)
        request.wait()
        outputs = [tensor.data[0].copy() for tensor in request.output_tensors]
        idle.append(request)
        return outputs

    return run
