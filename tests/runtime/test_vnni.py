"""The Numba engine against torch. Shapes are chosen to reach each tile height and each way of sharing out work."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch
from tiny import SPEC, tiny_model

from dcformer.export.answers import Sample
from dcformer.export.network import write_network
from dcformer.frontend.checksum import checksum
from dcformer.models.presets import SwinShape
from dcformer.runtime.backends.numba import NumbaBackend
from dcformer.runtime.bundle import Bundle
from dcformer.runtime.errors import BackendUnavailable, BadBundle
from dcformer.runtime.host import cpu_features
from dcformer.runtime.manifest import Pass
from dcformer.runtime.tensors import Layer
from dcformer.runtime.vnni import steps
from dcformer.runtime.vnni.weights import aligned, byte_panels

pytestmark = pytest.mark.skipif("avx512vnni" not in cpu_features(), reason="the processor has no AVX-512 VNNI")


def at(array):
    return array.ctypes.data


@pytest.fixture
def own():
    return aligned(steps.RESERVED)


def backend_for(model, folder, tiny_bundle):
    network = write_network({"coefficients": model}, folder)
    manifest = Bundle.open(tiny_bundle).manifest
    changes = {
        "graphs": {"coefficients": manifest.graphs["coefficients"].model_copy(update={"spec": model.spec})},
        "passes": (Pass(graph="coefficients"),),
        "checksums": {network.file: checksum(folder / network.file)},
        "labels": ("a class",) * model.head.out_features,
    }
    return NumbaBackend(Bundle(folder, manifest.model_copy(update=changes)))


@pytest.mark.parametrize("rows", [1, 4, 5, 9, 13, 14, 25, 49, 100])
@pytest.mark.parametrize("finish", [steps.STORE, steps.GELU, steps.RELU, steps.ADD, steps.BY_PANEL])
def test_a_linear_layer_gives_the_product_of_its_rounded_operands(own, rows, finish):
    """Operands that are whole steps already, so that only the kernel's own arithmetic shows."""
    random = np.random.default_rng(rows)
    x = random.integers(-54, 201, (rows, 96)).astype(np.float32)
    x[:, :2] = -54, 200
    x *= 2.0 ** random.integers(-8, -4, (rows, 1))
    weight = random.integers(-127, 128, (64, 96)).astype(np.float32)
    weight[:, 7] = 127
    layer = Layer(weight / 512, random.normal(size=64).astype(np.float32))
    index = random.permutation(rows).astype(np.int32)
    table = index if finish == steps.ADD else steps.gelu_table()
    packed, panels = aligned(96 * (rows + 4)), byte_panels(layer)
    out = np.ones((rows + 1, 64), np.float32)

    steps.quantize(at(own), at(x), rows, 96, at(packed))
    steps.linear(
        at(own),
        at(packed),
        rows,
        96,
        at(panels),
        64,
        at(out),
        rows if finish == steps.BY_PANEL else 64,
        finish,
        at(table),
    )

    expected = x @ layer.weight.T + layer.bias
    if finish == steps.GELU:
        expected = torch.nn.functional.gelu(torch.from_numpy(expected)).numpy()
    elif finish == steps.RELU:
        expected = expected.clip(0)
    elif finish == steps.ADD:
        expected = expected[index.argsort()] + 1
    elif finish == steps.BY_PANEL:
        expected = expected.reshape(rows, 2, 32).swapaxes(0, 1).reshape(rows, 64)
    np.testing.assert_allclose(out[:rows], expected, atol=4e-4)
    assert (out[rows] == 1).all()


@pytest.mark.parametrize("area", [4, 25, 32, 49, 144])
def test_attention_is_a_softmax_in_powers_of_two(own, area):
    random = np.random.default_rng(area)
    source = np.full((3 * area + 32, 32), np.nan, np.float32)  # what lies past the end must not matter
    q, k, v = source[: 3 * area].reshape(3, area, 32)
    source[: 3 * area] = random.normal(size=(3 * area, 32))
    bias = random.choice([0, 2, -150], (area, area)).astype(np.float32)
    tables = np.pad(bias, ((0, -area % 32), (0, 0))).reshape(-1, 32, area).swapaxes(1, 2).copy()
    out = np.zeros((area, 32), np.float32)

    scores = np.zeros((area + 4, 32), np.float32)
    steps.attend(at(own), at(q), area, at(k), at(v), area, at(tables), at(scores), at(out), 32)

    weights = torch.from_numpy((q @ k.T + bias) * math.log(2)).softmax(1).numpy()
    np.testing.assert_allclose(out, weights @ v, atol=5e-4)


@pytest.mark.parametrize(
    ("grid", "shape"),
    [
        ((16, 16), SwinShape(32, (2, 2, 1), (1, 2, 4), 4)),
        ((20, 20), SwinShape(96, (2, 2, 2), (3, 6, 12), 5)),
        ((28, 14), SwinShape(64, (2, 2), (2, 4), 7)),
        ((24, 24), SwinShape(32, (2, 1), (1, 2), 12)),
    ],
)
def test_logits_are_torchs_and_the_same_on_any_number_of_threads(tmp_path, tiny_bundle, grid, shape):
    model = tiny_model(SPEC.with_grid(*grid), shape, classes=37)
    sample = Sample.of(model)
    backend = backend_for(model, tmp_path, tiny_bundle)

    def logits(threads):
        return backend.run("coefficients", {"coefficients": list(sample.coefficients)}, threads)["logits"]

    alone = logits(1)
    assert np.linalg.norm(alone - sample.logits) < 0.02 * np.linalg.norm(sample.logits)
    with ThreadPoolExecutor(3) as callers:
        for shared in callers.map(logits, [2, 3, 4, 8, 64] * 4):
            np.testing.assert_array_equal(shared, alone)


def test_a_flat_image_gives_finite_logits(tiny_bundle):
    logits = NumbaBackend(Bundle.open(tiny_bundle)).run("draft", {"coefficients": [np.zeros((12, 12, 48))]})["logits"]
    assert np.isfinite(logits).all()


def test_heads_of_another_width_are_left_to_other_backends(tmp_path, tiny_bundle):
    with pytest.raises(BackendUnavailable, match="heads 32 wide"):
        backend_for(tiny_model(shape=SwinShape(32, (2, 1), (2, 4), 4)), tmp_path, tiny_bundle)


@pytest.mark.parametrize(
    "spoil", [lambda tensor: tensor[:-1], lambda tensor: tensor.astype(np.float64)], ids=["shape", "type"]
)
@pytest.mark.parametrize(
    "name", ["blocks.1.order", "blocks.0.mlp.fc2.weight", "blocks.1.attn.regions", "blocks.0.norm1.bias"]
)
def test_tensors_that_do_not_fit_never_reach_a_kernel(tmp_path, tiny_bundle, name, spoil):
    bundle = Bundle.open(tiny_bundle)
    tensors = safetensors.numpy.load_file(tiny_bundle / "network.safetensors")
    tensors[f"backbone.layers.0.{name}"] = spoil(tensors[f"backbone.layers.0.{name}"])
    safetensors.numpy.save_file(tensors, tmp_path / "network.safetensors")
    checksums = {"network.safetensors": checksum(tmp_path / "network.safetensors")}
    with pytest.raises(BadBundle, match=name):
        NumbaBackend(
            replace(bundle, folder=tmp_path, manifest=bundle.manifest.model_copy(update={"checksums": checksums}))
        )
