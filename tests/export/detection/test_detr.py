"""DETR's two ONNX entries, and their engines."""

import numpy as np
import onnxruntime
import pytest
import torch
from tiny_detr import SPEC, tiny_detr, write_tiny_detr

from dcformer.export.samples import dead_leaves
from dcformer.models.transform import BlockTransform
from dcformer.runtime.backends.cuda.devices import Gpu
from dcformer.runtime.backends.cuda.tensorrt.libraries import TENSORRT_RTX
from dcformer.runtime.backends.cuda.tensorrt.store import engine_files
from dcformer.runtime.bundle.folder import Bundle


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    pytest.importorskip("tensorrt_rtx_libs")
    folder = tmp_path_factory.mktemp("exported")
    write_tiny_detr(folder, ["onnx", "tensorrt-rtx"])
    return Bundle.open(folder)


@pytest.mark.parametrize(("batch", "width", "height"), [(1, 50, 142), (3, 202, 66)])
def test_both_entries_give_torchs_answers_at_sizes_that_were_not_traced(exported, batch, width, height):
    pixels = np.stack([np.array(dead_leaves(width, height, seed)) for seed in range(batch)])
    coefficients, size = BlockTransform(SPEC)(torch.from_numpy(pixels)), np.array([[height, width]] * batch, np.int32)
    expected = tiny_detr()(coefficients, torch.from_numpy(size // 2))
    for graph, inputs in {
        "pixels": {"pixels": pixels, "size": size},
        "48x48": {"coefficients": coefficients.numpy(), "size": size // 2},
    }.items():
        session = onnxruntime.InferenceSession(exported.onnx(graph, "float32"), providers=["CPUExecutionProvider"])
        for found, wanted in zip(session.run(["scores", "boxes"], inputs), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_tensorrt_rtx_builds_every_bucket_and_the_pixels_entry(exported):
    gpu, graphs = Gpu(0, "NVIDIA L4", (8, 9), 58, 99 << 10), (*exported.manifest.buckets, "pixels")
    found = {next(engine_files(exported, TENSORRT_RTX, gpu, graph, "float16")) for graph in graphs}
    assert found == set(exported.folder.glob("*.engine")) and len(found) == 4
