"""What can be shown of the GPU's race with no GPU."""

import numpy as np
import pytest
import torch

pytest.importorskip("triton")

from dcformer.bench.gpu.networks import rgb_bundle
from dcformer.bench.race import gpu
from dcformer.common.errors import BackendUnavailable
from dcformer.export.parity import cpu_session
from dcformer.models.transform import BlockTransform
from dcformer.runtime.backends.cuda.devices import Gpu
from dcformer.runtime.backends.cuda.tensorrt.libraries import Library
from dcformer.runtime.bundle.folder import Bundle


def test_the_rgb_graph_takes_patches_of_pixels_and_gives_our_logits(tiny_bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("DCFORMER_CACHE", str(tmp_path))
    ours = Bundle.open(tiny_bundle)
    pixels = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8))
    patches = pixels.view(2, 16, 4, 16, 4, 3).transpose(2, 3).reshape(2, 16, 16, 48) - 128.0
    found, expected = (
        cpu_session(bundle.onnx("coefficients", "float32")).run(None, {"coefficients": inputs.numpy()})[0]
        for bundle, inputs in [
            (rgb_bundle(ours, ["coefficients"]), patches),
            (ours, BlockTransform(ours.manifest.spec, 4)(pixels)),
        ]
    )
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("capability", "has_tensorrt", "backends"),
    [
        ((7, 5), False, {"onnxruntime-cuda"}),
        ((7, 5), True, {"tensorrt"}),
        ((8, 9), False, {"torch"}),
        ((9, 0), True, {"torch", "tensorrt"}),
    ],
)
def test_every_backend_that_runs_ours_also_runs_rgb_swin(tiny_bundle, monkeypatch, capability, has_tensorrt, backends):
    def for_gpus(*_):
        if not has_tensorrt:
            raise BackendUnavailable("not installed")

    monkeypatch.setattr(gpu, "find_gpus", lambda: [Gpu(0, "any", capability, 1, 1)])
    monkeypatch.setattr(gpu, "working_methods", lambda: ["cuda"])
    monkeypatch.setattr(Library, "for_gpus", for_gpus)
    found = gpu.gpu_contenders([str(tiny_bundle)])
    assert {row.load.keywords["backend"] for row in found if row.role == "ours"} == backends
    assert {row.name.removeprefix("RGB Swin on ") for row in found if row.role == "rival"} == {
        "usual RGB Swin",
        *backends,
    }
