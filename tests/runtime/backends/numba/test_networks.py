"""Whole networks against torch in float32, and the kernels' tests, on every instruction set that this machine runs.

Shapes are chosen to reach each tile height and each way of sharing out work.
"""

import os
import pickle
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from tiny import SPEC, tiny_model
from tiny_detr import SPEC as DETR_SPEC
from tiny_detr import tiny_detr

from dcformer.common.errors import BackendUnavailable, BadBundle
from dcformer.common.files import checksum
from dcformer.export.answers import Sample
from dcformer.export.bare import write_bare_classifier
from dcformer.export.samples import dead_leaves
from dcformer.frontend.spec import Scale, low_square
from dcformer.models.architecture import Front, SwinShape, VitShape
from dcformer.models.transform import BlockTransform
from dcformer.models.weights.arrays import Weights
from dcformer.runtime.backends.numba import isa
from dcformer.runtime.backends.numba.backend import NumbaBackend
from dcformer.runtime.bundle.folder import Bundle
from dcformer.runtime.bundle.manifest import GATED, Pass
from dcformer.runtime.bundle.parity import known_answers, relative_error
from dcformer.runtime.tasks.detect import padded

HERE = Path(__file__).parent
SMALL_BLOCKS = replace(SPEC, scales=(Scale(4, 2, (28, 28), low_square(2)),))
CLASSIFIERS = {
    "swin of three stages": (SPEC, SwinShape(32, (2, 2, 1), (1, 2, 4), 4)),
    "swin in windows of 5": (SPEC.with_grid(20, 20), SwinShape(96, (2, 2, 2), (3, 6, 12), 5)),
    "swin on an oblong grid": (SPEC.with_grid(28, 14), SwinShape(64, (2, 2), (2, 4), 7)),
    "swin in windows of 12": (SPEC.with_grid(24, 24), SwinShape(32, (2, 1), (1, 2), 12)),
    "swin with heads of 16": (SPEC, SwinShape(32, (2, 1), (2, 4), 4)),
    "vit of 197 tokens": (SPEC.with_grid(56, 56), VitShape(128, (2,), (2,), 16)),
    "vit with heads of 48": (SPEC, VitShape(96, (2,), (2,), 32, epsilon=0.1, nonlinearity="quick_gelu", pre_norm=True)),
    "vit with a layer scale": (SMALL_BLOCKS, VitShape(64, (3,), (1,), 14, layer_scale=0.5)),
}
GRIDS = [(48, 80), (80, 48), (47, 61), (13, 80), (80, 1), (1, 1)]


def classifier(spec, shape):
    return tiny_model(spec, shape, classes=37, front=Front() if shape.kind == "vit" else None)


def write_bare(model, folder):
    passes = [(Pass(graph="coefficients"), Weights.of(model))]
    write_bare_classifier(folder, passes, ["a class"] * model.classes, "seeded", dict.fromkeys(GATED, "passed"))
    return folder


@pytest.fixture(scope="module")
def cases(tmp_path_factory, tiny_detector):
    """A file of bundles with their inputs, and torch's outputs for each."""
    runs, expected, manifest = {}, {}, Bundle.open(tiny_detector).manifest
    for name, recipe in CLASSIFIERS.items():
        sample = Sample.of(model := classifier(*recipe))
        folder = write_bare(model, tmp_path_factory.mktemp("bare"))
        runs[name] = folder, "coefficients", {"coefficients": list(sample.coefficients[:2])}
        expected[name] = sample.logits[:2]
    for rows, columns in GRIDS:
        blocks = BlockTransform(DETR_SPEC)(torch.from_numpy(np.array(dead_leaves(2 * columns, 2 * rows, 5)))[None])
        bucket = manifest.bucket(DETR_SPEC.with_grid(rows, columns))
        inputs = {name: [x] for name, x in padded(blocks[0].numpy(), manifest.graphs[bucket].spec).items()}
        runs[rows, columns] = tiny_detector, bucket, inputs
        expected[rows, columns] = [each.numpy() for each in tiny_detr()(blocks, torch.tensor([[rows, columns]]))]
    (file := tmp_path_factory.mktemp("cases") / "cases.pickle").write_bytes(pickle.dumps(runs))
    return file, expected


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=[pytest.mark.arm] * (name == "neon" and name not in isa.available()))
        for name in isa.INSTRUCTION_SETS
    ],
)
def python(request):
    """Runs Python with one instruction set."""
    name, command = request.param, [sys.executable]
    variables = {} if name == isa.chosen().name else {"DCFORMER_ISA": name}
    if name == "neon" and (emulated := os.environ.get("DCFORMER_TEST_ARM")):
        command, variables = shlex.split(emulated), {}
    elif name not in isa.available():
        pytest.skip(f"this processor has no {name}" + "; `make test-arm` emulates it" * (name == "neon"))

    def run(*arguments):
        done = subprocess.run([*command, *arguments], env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    run.isa = name
    return run


@pytest.fixture(scope="module")
def outputs(python, cases, tmp_path_factory):
    """Gives a case's outputs, once they are found to be the same on any number of threads."""
    python(HERE.parents[2] / "support/on_numba.py", cases[0], file := tmp_path_factory.mktemp("out") / "out.pickle")

    def of(case):
        name, (alone, *shared) = pickle.loads(file.read_bytes())[case]
        assert name == python.isa
        np.testing.assert_equal(shared, [alone] * len(shared))
        return alone

    return of


def test_the_kernels(python):
    python("-m", "pytest", "--noconftest", "-p", "no:cacheprovider", "-q", HERE / "test_kernels.py")


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_logits_are_torchs(outputs, cases, name):
    expected = cases[1][name]
    assert np.linalg.norm(outputs(name)["logits"] - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_bare_bundles_known_answers_are_torchs(tmp_path, name):
    model = classifier(*CLASSIFIERS[name])
    (known,) = known_answers(Bundle.open(write_bare(model, tmp_path))).values()
    expected = model(torch.from_numpy(known.inputs["coefficients"])).numpy()
    assert relative_error(known.outputs["logits"], expected) < 1e-3


@pytest.mark.parametrize("grid", GRIDS)
def test_detections_are_torchs(outputs, cases, grid):
    (scores, boxes), found = cases[1][grid], outputs(grid)
    assert np.abs(found["scores"] - scores).mean() < 0.015
    assert np.abs(found["boxes"] - boxes).mean() < 0.01


def test_a_flat_image_gives_finite_logits(tiny_bundle):
    logits = NumbaBackend(Bundle.open(tiny_bundle)).run("draft", {"coefficients": [np.zeros((12, 12, 48))]})["logits"]
    assert np.isfinite(logits).all()


def test_other_widths_are_left_to_other_backends(tmp_path):
    folder = write_bare(classifier(SPEC, SwinShape(48, (2, 1), (1, 2), 4)), tmp_path)
    with pytest.raises(BackendUnavailable, match="multiple of 32, got 48"):
        NumbaBackend(Bundle.open(folder))


@pytest.mark.parametrize(
    "spoil", [lambda tensor: tensor[:-1], lambda tensor: tensor.astype(np.float64)], ids=["shape", "type"]
)
@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("swin of three stages", "backbone.layers.0.blocks.1.order"),
        ("swin of three stages", "backbone.layers.0.blocks.0.mlp.fc2.weight"),
        ("swin of three stages", "backbone.layers.0.blocks.1.attn.regions"),
        ("swin of three stages", "backbone.layers.0.blocks.0.norm1.bias"),
        ("vit with heads of 48", "backbone.pos_embed"),
        ("vit with heads of 48", "front.matrix"),
        ("vit with heads of 48", "backbone.blocks.1.attn.qkv.weight"),
    ],
)
def test_tensors_that_do_not_fit_never_reach_a_kernel(tmp_path, case, name, spoil):
    bundle = Bundle.open(write_bare(classifier(*CLASSIFIERS[case]), tmp_path))
    tensors = safetensors.numpy.load_file(file := tmp_path / "network.safetensors")
    safetensors.numpy.save_file(tensors | {name: spoil(tensors[name])}, file)
    manifest = bundle.manifest.model_copy(update={"checksums": {file.name: checksum(file)}})
    with pytest.raises(BadBundle, match=name):
        NumbaBackend(replace(bundle, manifest=manifest))
