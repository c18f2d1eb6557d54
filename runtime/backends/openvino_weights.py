"""Keeps an OpenVINO model's weights in a mapped file, so that only the plugin's packed copies stay resident.

Otherwise a compiled model holds its whole ONNX file for life, and a transposed copy of each linear layer's weights too.
"""

import logging
import mmap
import sys
import tempfile
from collections.abc import Sequence

import numpy as np
import openvino as ov

from ...common.files import cache_folder

log = logging.getLogger(__name__)
ALIGNMENT = 64  # bytes


class MappedWeights:
    """Rewrites `model` in place: the float32 weights of its linear layers and convolutions move to a nameless file."""

    def __init__(self, model: ov.Model) -> None:
        self._mapping: mmap.mmap | None = None
        constants = [node for node in model.get_ops() if node.get_type_name() == "Constant"]
        try:
            if layers := [node for node in model.get_ops() if _has_weights(node)]:
                self._mapping = _map(layers)
        except OSError as error:
            log.info("OpenVINO's weights stay in memory: %s", error)
            return
        for node in constants:  # any one that is left would keep all of the ONNX file in memory
            if node.output(0).get_target_inputs():
                node.output(0).replace(ov.op.Constant(node.get_tensor_view(), shared_memory=False).output(0))

    def page_out(self) -> None:
        """Safe at any time: whatever the plugin reads again comes back from the file."""
        if self._mapping and sys.platform != "win32":
            self._mapping.madvise(mmap.MADV_DONTNEED)


def _map(layers: Sequence[ov.Node]) -> mmap.mmap:
    places = []
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:  # the system's temporary folder is often in memory
        for layer in layers:
            weights = _weights(layer)
            file.write(bytes(-file.tell() % ALIGNMENT))
            places.append((weights.shape, file.tell()))
            file.write(np.ascontiguousarray(weights).data)
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0)
    for layer, (shape, offset) in zip(layers, places, strict=True):
        mapped = ov.op.Constant(np.ndarray(shape, np.float32, mapping, offset), shared_memory=True)
        layer.input(1).replace_source_output(mapped.output(0))
        if layer.get_type_name() == "MatMul":
            layer.set_attribute("transpose_b", True)
    return mapping


def _has_weights(node: ov.Node) -> bool:
    rank = {"MatMul": 2, "Convolution": 4}.get(node.get_type_name())
    if rank is None:
        return False
    source = node.input_value(1)
    is_constant = source.get_node().get_type_name() == "Constant"
    return is_constant and source.get_element_type() == ov.Type.f32 and len(source.get_shape()) == rank


def _weights(layer: ov.Node) -> np.ndarray:
    """[outputs, inputs, ...], as the plugin packs them."""
    weights = layer.input_value(1).get_node().get_data()
    return weights if layer.get_attributes().get("transpose_b", True) else weights.T
