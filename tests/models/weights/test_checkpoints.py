"""timm checkpoints and their labels, as people save them."""

import argparse
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from timm.models._hub import save_for_hf
from tiny_timm import CLASSES, SWIN, VIT, fine_tuned

from dcformer.common.errors import DCFormerError
from dcformer.export.samples import dead_leaves
from dcformer.models.backbones.timm import TimmClassifier
from dcformer.models.dcformer import DCFormer
from dcformer.models.presets import PRESETS
from dcformer.models.weights.checkpoints import Hints
from dcformer.models.weights.load import conversion_error, open_classifier, rgb_crop
from dcformer.models.weights.torchvision_names import torchvision_name


def renamed(state, old, new):
    return {new + name.removeprefix(old) if name.startswith(old) else name: each for name, each in state.items()}


def with_own_head(state):
    return renamed(renamed(state, "", "backbone."), "backbone.head.fc", "classifier.1")


def as_microsoft_saves(state):
    return {"model": renamed(renamed(state, "layers.1.downsample", "layers.0.downsample"), "head.fc", "head")}


FORMS = {
    "bare": lambda state: state,
    "compiled under DDP": lambda state: renamed(state, "", "module._orig_mod."),
    "half": lambda state: {name: each.half() for name, each in state.items()},
    "tutorial": lambda state: {"epoch": 3, "best": np.float64(0.9), "data": Path("x"), "model_state_dict": state},
    "averaged": lambda state: {"state_dict": {name: 0 * each for name, each in state.items()}, "state_dict_ema": state},
    "lightning": lambda state: {"state_dict": renamed(state, "", "model.") | {"criterion.weight": torch.ones(3)}},
    "dropout in the head": lambda state: renamed(state, "head.fc", "head.fc.1"),
    "its own head": with_own_head,
    "microsoft": as_microsoft_saves,
}


@pytest.fixture
def labels(tmp_path):
    (tmp_path / "labels.txt").write_text("\n".join(CLASSES), "utf-8")
    return tmp_path / "labels.txt"


def opened(tmp_path, saved, **hints):
    torch.save(saved, tmp_path / "best.pth")
    return open_classifier(str(tmp_path / "best.pth"), Hints(**hints))


@pytest.mark.parametrize("form", FORMS)
def test_a_swin_converts_however_it_was_saved(tmp_path, labels, form):
    network = fine_tuned(SWIN)
    found = opened(tmp_path, FORMS[form](network.state_dict()), labels=labels, architecture=SWIN)
    assert (type(found.model), found.labels, found.model.architecture.front) == (DCFormer, CLASSES, None)
    assert conversion_error(found.model, network) < (1e-2 if form == "half" else 1e-4)


def test_a_swin_is_known_by_its_shapes(tmp_path):
    network = timm.create_model("swin_small_patch4_window7_224", num_classes=3).eval()
    found = opened(tmp_path, {"model": network.state_dict(), "class_to_idx": {"b": 1, "c": 2, "a": 0}})
    assert found.labels == ["a", "b", "c"] and type(found.model) is DCFormer
    assert found.model.shape == PRESETS["dcformer-swin-s"].shape


def test_what_timms_training_script_was_given_holds(tmp_path, labels):
    network = fine_tuned(VIT, img_size=96)
    given = argparse.Namespace(mean=[0.4], std=[0.1, 0.2, 0.3], crop_pct=0.75, interpolation="bilinear", img_size=96)
    torch.save({"arch": VIT, "args": given, "state_dict": network.state_dict()}, tmp_path / "model_best.pth.tar")
    model = open_classifier(str(tmp_path), Hints(labels)).model
    spec = model.spec
    assert (spec.resize, spec.crop, spec.filter, spec.mean) == (128, 96, "bilinear", (0.4, 0.4, 0.4))
    assert type(model) is DCFormer and conversion_error(model, network) < 1e-4


def test_a_folder_for_the_hub_needs_no_option(tmp_path):
    network = fine_tuned(VIT)
    save_for_hf(network, tmp_path, {"label_names": CLASSES}, safe_serialization=True)
    found = open_classifier(str(tmp_path), Hints())
    assert found.labels == CLASSES and conversion_error(found.model, network) < 1e-4
    picture = dead_leaves(333, 250, 0)
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(network), normalize=False)(picture)
    assert (rgb_crop(picture, found.model.spec)[0].float() - theirs).abs().max() <= 1


@pytest.mark.parametrize("name", ["test_resnet", "test_vit3"])
def test_any_other_network_stays_whole(tmp_path, labels, name):
    network = fine_tuned(name)
    model = opened(tmp_path, network.state_dict(), labels=labels, architecture=name).model
    assert type(model) is TimmClassifier and conversion_error(model, network) < 1e-4


@pytest.mark.parametrize(
    "name", ["resnet18", "resnet34", "resnet50", "resnet152", "wide_resnet101_2", "resnext101_32x8d", "densenet161"]
)
def test_torchvisions_networks_are_known_by_their_shapes(name):
    with torch.device("meta"):
        assert torchvision_name(torchvision.models.get_model(name).state_dict()) == f"{name}.tv_in1k"
    assert timm.get_pretrained_cfg(f"{name}.tv_in1k").crop_pct == 0.875


def test_a_resnet_of_torchvisions_needs_only_its_labels(tmp_path, labels):
    network = torchvision.models.resnet18(num_classes=len(CLASSES)).eval()
    model = opened(tmp_path, network.state_dict(), labels=labels).model
    assert (model.spec.resize, model.spec.crop, model.spec.filter) == (256, 224, "bilinear")
    assert conversion_error(model, network) < 1e-4


def test_an_onnx_file_is_called_one(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"\x08\x09")
    with pytest.raises(DCFormerError, match=r"is an ONNX graph.*save_pretrained"):
        open_classifier(str(tmp_path / "model.onnx"), Hints())


def two_layers(state):
    return with_own_head(state) | {"classifier.0.weight": torch.eye(64), "classifier.0.bias": torch.zeros(64)}


@pytest.mark.filterwarnings("ignore:::timm")
@pytest.mark.parametrize(
    ("saved", "hints", "saying"),
    [
        (lambda state: torch.nn.Linear(1, 1), {}, "state_dict()"),
        (lambda state: {"epoch": 1}, {}, "no model's weights"),
        (lambda state: state, {}, "--architecture"),
        (lambda state: state, {"architecture": SWIN}, "give --labels"),
        (lambda state: state, {"architecture": VIT}, "does not fit"),
        (lambda state: state, {"architecture": SWIN, "size": 16}, "does not fit"),
        (lambda state: state, {"architecture": "swin"}, "no model named"),
        (lambda state: {"model": state, "classes": ["a"]}, {"architecture": SWIN}, "expected 3 labels"),
        (lambda state: {"model": state, "problem_type": "regression"}, {"architecture": SWIN}, "regression"),
        (lambda state: {"model": state, "args": {"input_img_mode": "HSV"}}, {"architecture": SWIN}, "HSV"),
        (lambda state: {"model": state, "args": {"naflex_loader": True}}, {"architecture": SWIN}, "naflex_loader"),
        (lambda state: {"model": state, "args": {"interpolation": "random"}}, {"architecture": SWIN}, "'random'"),
        (two_layers, {"architecture": SWIN}, "got classifier.0, classifier.1"),
    ],
)
def test_a_checkpoint_that_cannot_work_says_why(tmp_path, saved, hints, saying):
    with pytest.raises(DCFormerError) as caught:
        opened(tmp_path, saved(fine_tuned(SWIN).state_dict()), **hints)
    assert saying in str(caught.value) and "\n" not in str(caught.value)
