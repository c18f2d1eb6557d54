"""The float16 graphs that TensorRT and ONNX Runtime's CUDA provider are given, run on the CPU."""

import numpy as np
import onnx
import pytest

from dcformer.hub.store import resolve
from dcformer.runtime.backends.table import open_backend
from dcformer.runtime.bundle.folder import Bundle
from dcformer.runtime.bundle.graphs import to_float16
from dcformer.runtime.model import Model
from dcformer.runtime.scheduling.batcher import Batcher


@pytest.mark.parametrize("file", ["coefficients.onnx", "coefficients.int8.onnx"])
def test_every_norm_takes_and_gives_float32(tiny_bundle, file):
    model = onnx.shape_inference.infer_shapes(to_float16(onnx.load(tiny_bundle / file)), check_type=True)
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.value_info}
    types |= {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    by_layer = {
        kind: {types[name] for node in model.graph.node if node.op_type == kind for name in (*node.input, *node.output)}
        for kind in ("LayerNormalization", "MatMul")
    }
    assert by_layer == {"LayerNormalization": {onnx.TensorProto.FLOAT}, "MatMul": {onnx.TensorProto.FLOAT16}}


@pytest.mark.slow
def test_the_default_model_passes_the_gate_in_float16(default_bundle, held_out, tmp_path):
    class Halved(Bundle):
        def file(self, name):
            onnx.save(to_float16(onnx.load(super().file(name))), tmp_path / name)
            return tmp_path / name

    bundle = Halved.open(resolve(default_bundle).with_graphs().folder)
    with Model(bundle, Batcher(open_backend(bundle, "openvino", "float32"))) as model:
        said = np.array([answer.predictions[0].index for answer in model.classify(held_out.files, top_k=1)])
    assert (tmp_path / "draft.onnx").exists()
    assert np.mean(said == held_out.reference) >= 0.97
    assert np.mean(held_out.reference == held_out.labels) - np.mean(said == held_out.labels) < 0.01
