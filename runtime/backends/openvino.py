"""OpenVINO on the CPU."""

import math
import queue

import numpy as np
import openvino as ov

from ...common.host import core_count, cpu_features, cpu_name, has_vnni, release_memory
from ..backend import Arrays, Backend, Batch, pick_precision
from ..bundle.folder import Bundle
from ..bundle.manifest import BFLOAT16
from ..results import BackendInfo
from .openvino_weights import MappedWeights


class OpenVinoBackend(Backend):
    """Each file is compiled for a lone image on every core, and again if several images are to run at once.

    A compiled model has its own packed weights, and each of its streams its own activations.
    """

    def __init__(self, bundle: Bundle, precision: str | None = None) -> None:
        super().__init__(bundle)
        has_bfloat16 = "avx512bf16" in cpu_features()
        suits_bfloat16 = has_bfloat16 and bundle.manifest.gate.get(BFLOAT16) != "failed"
        offered = {"int8": has_vnni() and bundle.has("int8"), "bfloat16": suits_bfloat16, "float32": True}
        precision = pick_precision(precision, offered)
        self.gate_key = BFLOAT16 if precision == BFLOAT16 else None
        self.info = BackendInfo(backend="openvino", precision=precision, device=cpu_name())
        self.lanes = core_count()
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if has_bfloat16 and precision != "float32" else "f32",
            "INFERENCE_NUM_THREADS": self.lanes,
            "ENABLE_CPU_PINNING": False,  # containers on one host would all pin to the same cores
        }
        # Two cores do these nearly as fast together as apart, and then need half of the streams.
        is_heavy = precision == "float32" or bundle.manifest.task == "detect"
        self._streams = self.lanes // math.gcd(self.lanes, 2) if is_heavy else self.lanes
        core = ov.Core()
        self._requests: dict[tuple[str, int], queue.SimpleQueue[ov.InferRequest]] = {}
        self._weights: dict[str, MappedWeights] = {}
        self._has_run: set[tuple[str, int]] = set()
        source = "int8" if precision == "int8" else "float32"
        self._files = {name: graph.files[source] for name, graph in bundle.manifest.served_graphs.items()}
        for file in set(self._files.values()):
            model = core.read_model(bundle.file(file))
            model.reshape({port: [1, *list(port.partial_shape)[1:]] for port in model.inputs})
            weights = self._weights[file] = MappedWeights(model)
            release_memory()
            for streams in {1, self._streams}:
                compiled = core.compile_model(model, "CPU", settings | {"NUM_STREAMS": streams})
                requests = self._requests[file, streams] = queue.SimpleQueue()
                for _ in range(self.lanes if streams == self._streams else 1):
                    requests.put(compiled.create_infer_request())
            weights.page_out()

    def run(self, graph: str, inputs: Batch, threads: int = 1) -> Arrays:
        file, streams = self._files[graph], 1 if threads >= self.lanes else self._streams
        requests = self._requests[file, streams]
        request = requests.get()
        try:
            request.start_async({name: np.stack(images) for name, images in inputs.items()}, share_inputs=True)
            request.wait()
            if (graph, streams) not in self._has_run:  # with dynamic shapes, a shape's first run packs the weights
                self._has_run.add((graph, streams))
                self._weights[file].page_out()
            return {port.any_name: request.get_tensor(port).data.copy() for port in request.model_outputs}
        finally:
            requests.put(request)
