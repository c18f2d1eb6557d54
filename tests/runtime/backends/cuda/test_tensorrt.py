"""Real TensorRT-RTX engines, which need no GPU to build, and the rules for finding one again."""

import os
import time

import onnx
import pytest

from dcformer.common.errors import BackendUnavailable
from dcformer.runtime.backends.cuda.devices import Gpu
from dcformer.runtime.backends.cuda.tensorrt.libraries import TENSORRT_RTX, Library
from dcformer.runtime.backends.cuda.tensorrt.store import build_engine, engine_files, engine_name, needs_build
from dcformer.runtime.bundle.folder import Bundle

pytest.importorskip("tensorrt_rtx_libs")
L4 = Gpu(0, "NVIDIA L4", (8, 9), 58, 99 << 10)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DCFORMER_CACHE", str(tmp_path / "cache"))


def test_an_engine_is_built_once_and_again_when_it_does_not_load(tiny_bundle):
    bundle = Bundle.open(tiny_bundle)
    built = next(engine_files(bundle, TENSORRT_RTX, L4, "draft", "int8"))
    header = built.read_bytes()[:4]
    built.write_bytes(b"damaged")
    files = engine_files(bundle, TENSORRT_RTX, L4, "draft", "int8")
    assert next(files).read_bytes() == b"damaged"
    assert next(files).read_bytes()[:4] == header
    assert built.suffix == ".engine"
    with pytest.raises(BackendUnavailable, match="cannot load the engine that it built"):
        next(files)


def test_a_failed_build_is_not_tried_again_for_a_day(tiny_bundle, tmp_path, caplog):
    class Odd(Bundle):
        def file(self, name):
            (tmp_path / name).write_bytes(onnx.ModelProto(ir_version=10).SerializeToString())
            return tmp_path / name

    def builds():
        caplog.clear()
        with pytest.raises(BackendUnavailable, match="cannot build an engine from draft"):
            next(engine_files(bundle, TENSORRT_RTX, L4, "draft", "float16"))
        return "building" in caplog.text

    bundle = Odd.open(tiny_bundle)
    assert needs_build(bundle, TENSORRT_RTX, [L4], "float16")
    assert [builds(), builds()] == [True, False]
    assert not needs_build(bundle, TENSORRT_RTX, [L4], "float16")
    assert needs_build(bundle, TENSORRT_RTX, [L4], "int8")
    (note,) = tmp_path.rglob("*.failed")
    os.utime(note, (0, time.time() - 25 * 3600))
    assert needs_build(bundle, TENSORRT_RTX, [L4], "float16") and builds()


def test_the_name_changes_with_all_that_an_engine_is_tied_to(monkeypatch):
    tied = Library("tensorrt", TENSORRT_RTX.modules, portable=False, builds={})
    a10 = Gpu(0, "NVIDIA A10", (8, 6), 72, 99 << 10)

    def name(library=tied, gpu=L4, precision="float16", source="1"):
        return engine_name(library, gpu, "draft", precision, source)

    assert name(TENSORRT_RTX) == name(TENSORRT_RTX, a10)
    names = [name(), name(TENSORRT_RTX), name(gpu=a10), name(precision="int8"), name(source="2")]
    monkeypatch.setattr(tied.load(), "__version__", "99.0")
    assert len({*names, name()}) == 6


def test_a_graph_that_does_not_build_gives_one_line_and_no_file(tiny_bundle, tmp_path):
    model = onnx.load(tiny_bundle / "draft.onnx")
    model.graph.node[3].op_type = "Unheard"
    onnx.save(model, tmp_path / "odd.onnx")
    with pytest.raises(BackendUnavailable, match=r"^tensorrt-rtx cannot build an engine from odd.onnx: [^\n]+$"):
        build_engine(
            TENSORRT_RTX,
            None,
            Bundle.open(tiny_bundle).manifest.graphs["draft"],
            tmp_path / "odd.onnx",
            tmp_path / "odd.engine",
        )
    assert not (tmp_path / "odd.engine").exists()


def test_a_baked_in_batch_size_is_refused(tiny_bundle, tmp_path):
    model = onnx.load(tiny_bundle / "draft.onnx")
    first = next(node for node in model.graph.node if node.op_type == "Reshape")
    shape = next(tensor for tensor in model.graph.initializer if tensor.name == first.input[1])
    shape.CopyFrom(onnx.numpy_helper.from_array(abs(onnx.numpy_helper.to_array(shape)), shape.name))
    onnx.save(model, tmp_path / "one.onnx")
    with pytest.raises(BackendUnavailable, match=r"changes volume|batch size baked in"):
        build_engine(
            TENSORRT_RTX,
            None,
            Bundle.open(tiny_bundle).manifest.graphs["draft"],
            tmp_path / "one.onnx",
            tmp_path / "one.engine",
        )
    assert not (tmp_path / "one.engine").exists()


@pytest.mark.parametrize(
    ("capability", "supported"), [((7, 5), False), ((8, 6), True), ((9, 0), False), ((12, 0), True)]
)
def test_tensorrt_rtx_knows_its_gpus(capability, supported):
    assert TENSORRT_RTX.supports(Gpu(0, "any", capability, 1, 1)) == supported
