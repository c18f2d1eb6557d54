"""A user's checkpoint to a bundle, and the gate that decides what it keeps."""

import json
import logging
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from lessons import COLOURS, write_classes
from PIL import Image
from tiny import tiny_model
from tiny_timm import CLASSES, EDGES, SWIN, VIT, fine_detail, fine_tuned

import dcformer
from dcformer.common.errors import ExportFailed
from dcformer.export.classifier.bundle import export_classifier, judge
from dcformer.export.classifier.calibration import split_images
from dcformer.export.classifier.passes import Step
from dcformer.export.gate import FLOAT32, INT8, Verdict
from dcformer.export.run import export
from dcformer.export.samples import dead_leaves
from dcformer.models.weights.checkpoints import Hints
from dcformer.models.weights.load import Opened, normalised, rgb_crop
from dcformer.runtime.bundle.folder import Bundle
from dcformer.runtime.bundle.manifest import BFLOAT16, NUMBA, NUMBA_AVX2
from dcformer.training.classification.head import fit_head


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return sorted(write_classes(tmp_path_factory.mktemp("images"), 52).glob("*/*"))


def test_a_calibrated_checkpoint_gets_int8_and_a_first_pass(images, tmp_path, caplog):
    network, spec = fine_tuned(SWIN), tiny_model().spec
    crops = torch.cat([normalised(rgb_crop(Image.open(file), spec), spec) for file in images[::4]])
    features = network.forward_head(network.forward_features(crops), pre_logits=True)
    weight, bias = fit_head(features, torch.arange(3).repeat_interleave(13), 3)
    network.head.fc.load_state_dict({"weight": weight, "bias": bias})
    torch.save({"arch": SWIN, "model": network.state_dict(), "classes": CLASSES}, tmp_path / "mine.pt")
    with caplog.at_level(logging.INFO, "dcformer"):
        export(str(tmp_path / "mine.pt"), tmp_path / "out", images=images, hints=Hints())

    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.pt", "out"]
    assert "from the files, same top class on 100.0%" in caplog.text and "speed left unused" not in caplog.text
    manifest = Bundle.open(tmp_path / "out").manifest
    assert [step.graph for step in manifest.passes] == ["draft", "coefficients"] and manifest.network
    assert all("int8" in graph.files for graph in manifest.served_graphs.values())
    with dcformer.load(tmp_path / "out", backend="cpu") as model:
        answers = model.classify(sorted(write_classes(tmp_path / "new", 2, COLOURS, seed=1).glob("*/*")))
    assert [each.predictions[0].label for each in answers] == [name for name in CLASSES for _ in range(2)]
    assert min(each.passes for each in answers) == 1


def test_a_network_that_coefficients_would_mislead_is_fed_decoded_pixels(tmp_path):
    """It has one logit, so its score is a sigmoid's."""
    network = fine_detail()
    torch.save({"arch": EDGES, "model": network.state_dict(), "classes": ["smooth", "rough"]}, tmp_path / "a.pt")
    export(str(tmp_path / "a.pt"), tmp_path / "out")
    fields = json.loads((tmp_path / "out/manifest.json").read_bytes())
    assert (fields["format_version"], fields["activation"], fields["labels"]) == (2, "sigmoid", ["rough"])
    assert Bundle.open(tmp_path / "out").manifest.spec.exact
    dead_leaves(640, 427, 0).save(tmp_path / "a.jpg")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    expected = network(transform(Image.open(tmp_path / "a.jpg"))[None]).sigmoid().item()
    with dcformer.load(tmp_path / "out", backend="onnxruntime") as model:
        assert model.classify(tmp_path / "a.jpg").predictions[0].score == pytest.approx(expected, abs=1e-3)
    assert 0.02 < expected < 0.98


def test_held_back_images_are_never_fitted_on_even_as_copies(images, tmp_path):
    copies = [shutil.copy(file, tmp_path / f"{number}.jpg") for number, file in enumerate(images)]
    (tmp_path / "broken.jpg").write_bytes(images[0].read_bytes()[:400])
    split = split_images([*images, *copies, tmp_path / "broken.jpg"], images[:30])
    held, fitted = ({file.read_bytes() for file in part} for part in (split.held, split.fitted))
    assert (len(split.held), len(split.fitted), len(held | fitted)) == (100, 56, 156)
    assert set(images[:30]) <= set(split.held)
    assert not split_images(images[:149], ()).fitted


def logits(count, wrong=0, sure=9):
    """Class 0, but for the first `wrong`."""
    return sure * np.eye(3, dtype=np.float32)[(np.arange(count) < wrong).astype(int)]


@pytest.mark.parametrize(
    ("found", "truth", "passes"),
    [
        (logits(100, 1), -1, True),
        (logits(100, 2), -1, False),  # too sure of a class that the original does not name
        (logits(400, 3), 0, True),
        (logits(400, 4), 0, False),  # a point of top-1
        (logits(20, sure=8.5), -1, True),
        (logits(20, sure=7), -1, False),  # too few images to trust their top classes
        (logits(100) * np.nan, -1, False),
    ],
)
def test_the_gate(found, truth, passes):
    assert Verdict.of(found, logits(len(found)), np.full(len(found), truth)).passes is passes


@pytest.mark.parametrize(("wrong", "passes"), [(3, True), (4, False)])
def test_the_gate_allows_three_near_ties_in_a_hundred(wrong, passes):
    assert Verdict.of(logits(100, wrong, sure=0.1), logits(100, sure=0.1), np.full(100, -1)).passes is passes


@pytest.mark.parametrize(
    ("found", "reference", "passes"),
    [
        ([[2.1]] * 20, [[2]] * 20, True),
        ([[1]] * 20, [[2]] * 20, False),
        ([[-1]] * 4 + [[1]] * 96, [[1]] * 100, False),
        ([[3, 1]] * 100, [[1, -1]] * 100, False),  # the same softmax
        ([[3, 3.1]] * 100, [[3.1, 3]] * 100, True),  # another top class
    ],
)
def test_the_gate_holds_each_label_of_a_sigmoid(found, reference, passes):
    assert Verdict.of(np.array(found), np.array(reference), np.full(len(found), -1), "sigmoid").passes is passes


@pytest.mark.parametrize(
    ("fault", "graphs", "outcomes"),
    [
        (None, ["draft", "coefficients"], ("passed", "unchecked", "passed")),
        ((INT8, "coefficients"), ["draft", "coefficients"], ("passed", "unchecked", "passed")),
        ((INT8, "draft"), ["draft", "coefficients"], ("passed", "unchecked", "passed")),
        ((BFLOAT16, "coefficients"), ["draft", "coefficients"], ("passed", "unchecked", "failed")),
        ((NUMBA, "coefficients"), ["draft", "coefficients"], ("failed", "failed", "passed")),
        ((NUMBA, "draft"), ["coefficients"], ("passed", "unchecked", "passed")),
    ],
)
@pytest.mark.parametrize("truth", [-1, 0], ids=["unlabelled", "labelled"])
def test_only_what_passes_is_kept(fault, graphs, outcomes, truth):
    full = Step("coefficients", tiny_model(), ranges={"layer": np.ones((2, 1))})
    found = {
        way: {graph: logits(300, 15 * ((way, graph) == fault)) for graph in ("draft", "coefficients")}
        for way in (FLOAT32, NUMBA, BFLOAT16, INT8)
    }
    steps = [replace(full, graph="draft", confidence=0.6), full]
    steps, gate = judge(Opened(full.model, CLASSES, ""), steps, found, np.full(300, truth))
    assert [step.graph for step in steps] == graphs
    assert (gate[NUMBA], gate[NUMBA_AVX2], gate[BFLOAT16]) == outcomes
    assert all((step.ranges is None) == (INT8 in (fault or ())) for step in steps)


@pytest.mark.parametrize(
    "options",
    [
        {"patch_size": 14, "img_size": 56, "embed_dim": 64, "num_heads": 1, "init_values": 0.5, "no_embed_class": True},
        {"patch_size": 32, "act_layer": "quick_gelu", "pre_norm": True, "norm_layer": "layernorm"},
    ],
    ids=["as DeiT III", "as CLIP"],
)
def test_a_vit_checkpoint_is_served_by_the_numba_backend(tmp_path, options):
    network = fine_tuned(VIT, **options)
    saved = {"arch": VIT, "model": network.state_dict(), "classes": CLASSES, "args": {"model_kwargs": options}}
    torch.save(saved, tmp_path / "a.pt")
    export(str(tmp_path / "a.pt"), tmp_path / "out")
    dead_leaves(640, 427, 0).save(tmp_path / "a.jpg")
    config = timm.data.resolve_model_data_config(network) | {"input_size": (3, *network.patch_embed.img_size)}
    expected = network(timm.data.create_transform(**config)(Image.open(tmp_path / "a.jpg"))[None]).softmax(1)[0]
    with dcformer.load(tmp_path / "out", backend="numba") as model:
        found = {each.index: each.score for each in model.classify(tmp_path / "a.jpg").predictions}
    assert found == pytest.approx(dict(enumerate(expected.tolist())), abs=0.02)


def test_weights_that_diverged_are_refused(tmp_path):
    model = tiny_model()
    model.head.bias[0] = torch.nan
    with pytest.raises(ExportFailed, match="NaN"):
        export_classifier(Opened(model, CLASSES, ""), tmp_path)
