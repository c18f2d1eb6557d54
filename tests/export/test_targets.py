"""What `--to` adds to a bundle."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from tiny import LABELS, tiny_model

from dcformer.common.errors import BackendUnavailable, BadOption
from dcformer.export.answers import Sample
from dcformer.export.classifier.passes import Step, write_bundle
from dcformer.export.int8 import measure_ranges
from dcformer.export.onnx import coefficients_graph
from dcformer.export.targets import check_targets
from dcformer.runtime.backends.cuda.devices import Gpu, has_gpu
from dcformer.runtime.backends.cuda.tensorrt.libraries import TENSORRT_RTX
from dcformer.runtime.backends.cuda.tensorrt.store import engine_files
from dcformer.runtime.bundle.folder import Bundle


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    pytest.importorskip("tensorrt_rtx_libs")
    model, folder = tiny_model(), tmp_path_factory.mktemp("exported")
    samples = Sample.of(model).coefficients
    step = Step(
        "coefficients", model, 0, measure_ranges(coefficients_graph(model), np.concatenate([samples, -samples]))
    )
    write_bundle(folder, [step], LABELS, "seeded", ["onnx", "openvino", "tensorrt-rtx"])
    return Bundle.open(folder)


def test_each_entry_gets_an_engine_in_each_precision_and_serving_finds_it(exported):
    gpu = Gpu(0, "NVIDIA L4", (8, 9), 58, 99 << 10)
    entries = [("coefficients", "float16"), ("coefficients", "int8"), ("pixels", "float16")]
    found = {next(engine_files(exported, TENSORRT_RTX, gpu, *entry)) for entry in entries}
    assert found == set(exported.folder.glob("*.engine")) and len(found) == 3


@pytest.mark.parametrize(
    ("graph", "precision", "takes"),
    [
        ("coefficients", "float16", TensorProto.FLOAT16),
        ("coefficients", "int8-float16", TensorProto.FLOAT16),
        ("pixels", "float16", TensorProto.UINT8),
    ],
)
def test_a_float16_file_holds_its_precision(exported, graph, precision, takes):
    path = exported.onnx(graph, precision)
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    norms = {name for node in model.graph.node if node.op_type == "LayerNormalization" for name in node.input}
    types = {tensor.data_type for tensor in model.graph.initializer if tensor.name not in norms}
    assert TensorProto.FLOAT not in types and (TensorProto.INT8 in types) == ("int8" in precision)
    assert model.graph.input[0].type.tensor_type.elem_type == takes
    assert model.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT
    assert exported.manifest.parity[path.name] > 0


def test_openvino_files_are_written_and_checked(exported):
    for stem in ("coefficients", "coefficients.int8", "pixels"):
        assert exported.file(f"{stem}.bin").stat().st_size and f"{stem}.xml" in exported.manifest.parity


def test_an_unknown_target_is_refused():
    with pytest.raises(BadOption, match="tensorrt-rtx, got 'tflite'"):
        check_targets(["onnx", "tflite"])


@pytest.mark.skipif(has_gpu(), reason="there is a GPU")
def test_tensorrt_with_no_gpu_is_refused_before_any_work():
    with pytest.raises(BackendUnavailable, match="only on the GPU"):
        check_targets(["tensorrt"])
