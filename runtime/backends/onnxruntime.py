"""ONNX Runtime on the CPU."""

import numpy as np
import onnxruntime as ort

from ...common.host import core_count, cpu_name, has_vnni
from ..backend import Arrays, Backend, Batch, pick_precision
from ..bundle.folder import Bundle
from ..results import BackendInfo


class OnnxRuntimeBackend(Backend):
    """Two sessions a file: one spreads a lone image over every core, one runs images side by side."""

    def __init__(self, bundle: Bundle, precision: str | None = None) -> None:
        super().__init__(bundle)
        precision = pick_precision(precision, {"int8": has_vnni() and bundle.has("int8"), "float32": True})
        self.info = BackendInfo(backend="onnxruntime", precision=precision, device=cpu_name())
        self.lanes = core_count()
        self._sessions: dict[tuple[str, int], ort.InferenceSession] = {}
        self._files = {name: graph.files[precision] for name, graph in bundle.manifest.served_graphs.items()}
        for file in set(self._files.values()):
            path = bundle.file(file)
            for threads in {1, self.lanes}:
                options = ort.SessionOptions()
                options.intra_op_num_threads = threads
                options.add_session_config_entry("session.force_spinning_stop", "1")  # readers need the cores next
                self._sessions[file, threads] = ort.InferenceSession(path, options, ["CPUExecutionProvider"])

    def run(self, graph: str, inputs: Batch, threads: int = 1) -> Arrays:
        return run_session(self._sessions[self._files[graph], self.lanes if threads >= self.lanes else 1], inputs)


def run_session(session: ort.InferenceSession, inputs: Batch) -> Arrays:
    outputs = session.run(None, {name: np.asarray(images) for name, images in inputs.items()})
    return {output.name: np.asarray(array) for output, array in zip(session.get_outputs(), outputs, strict=True)}
