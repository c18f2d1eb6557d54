"""A checkpoint is built, fed and scored as it was when it was trained."""

import argparse
import json
import logging

import pytest
import timm
import torch
import yaml
from PIL import Image
from timm.models._hub import save_for_hf
from tiny_timm import CLASSES, SWIN, VIT, fine_tuned
from torchvision import transforms

from dcformer.export.samples import dead_leaves
from dcformer.frontend.decoding import served
from dcformer.models.weights.checkpoints import Hints
from dcformer.models.weights.labels import BadLabels
from dcformer.models.weights.load import open_classifier

RESNET, EFFICIENTNET = "test_resnet", "test_efficientnet"
SCRIPT = {"gp": None, "bn_eps": None, "in_chans": None, "input_size": None, "interpolation": "", "model_kwargs": {}}


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    dead_leaves(431, 250, 0).save(file := tmp_path_factory.mktemp("photo") / "a.jpg")
    return file


def opened(folder, name, network, args=None, **hints):
    saved = {"arch": name, "state_dict": network.state_dict(), "classes": CLASSES[: network.num_classes]}
    torch.save(saved | ({"args": argparse.Namespace(**SCRIPT | args)} if args else {}), folder / "a.pth")
    return open_classifier(str(folder / "a.pth"), Hints(**hints))


def timms(network, **changes):
    return timm.data.create_transform(**timm.data.resolve_model_data_config(network) | changes)


@torch.no_grad()
def assert_answers_as(found, network, transform, photo, mode="RGB"):
    """Both what will be served, once it is fed exactly, and what export compares that with."""
    expected = network(transform(Image.open(photo).convert(mode))[None])[0]
    model = found.model.exactly_fed()
    torch.testing.assert_close(found.original.on_picture(Image.open(photo)), expected)
    logits = model(torch.from_numpy(served(photo, model.spec))[None])[0]
    torch.testing.assert_close(logits, expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "built", "args", "fed"),
    [
        (RESNET, {"global_pool": "max"}, {"gp": "max"}, {}),
        (RESNET, {"global_pool": "catavgmax"}, {"gp": "catavgmax"}, {}),
        (SWIN, {"global_pool": "max"}, {"gp": "max"}, {}),
        (EFFICIENTNET, {"bn_eps": 0.1}, {"bn_eps": 0.1}, {}),
        (VIT, {"num_heads": 4}, {"model_kwargs": {"num_heads": 4, "checkpoint_path": "never opened"}}, {}),
        (RESNET, {"act_layer": "gelu"}, {"model_kwargs": {"act_layer": "gelu"}}, {}),
        (VIT, {"img_size": 96}, {"model_kwargs": {"img_size": 96}}, {"input_size": 96}),
        (
            VIT,
            {"dynamic_img_size": True},
            {"img_size": 96, "model_kwargs": {"dynamic_img_size": True}},
            {"input_size": 96},
        ),
        (RESNET, {}, {"input_size": [3, 96, 96]}, {"input_size": 96}),
        (RESNET, {}, {"input_size": 96}, {"input_size": 96}),
        (SWIN, {}, {"crop_pct": 1.15}, {"crop_pct": 1.15}),
        (SWIN, {}, {"crop_mode": "border"}, {"crop_mode": "border"}),
        (RESNET, {}, {"crop_mode": "border", "crop_pct": 1.1}, {"crop_mode": "border", "crop_pct": 1.1}),
        (SWIN, {}, {"crop_mode": "squash"}, {"crop_mode": "squash"}),
        (SWIN, {}, {"interpolation": "lanczos"}, {"interpolation": "lanczos"}),
    ],
)
def test_the_training_scripts_options_hold(tmp_path, photo, name, built, args, fed):
    network = fine_tuned(name, **built)
    assert_answers_as(opened(tmp_path, name, network, args), network, timms(network, **fed), photo)


@pytest.mark.parametrize(
    ("name", "args"), [(SWIN, {"in_chans": 1}), (VIT, None), (RESNET, {"input_size": [1, 160, 160]})]
)
def test_a_grey_model_sees_luma(tmp_path, photo, name, args):
    network = fine_tuned(name, in_chans=1)
    mean, std = ([sum(network.pretrained_cfg[key]) / 3] for key in ("mean", "std"))
    assert_answers_as(opened(tmp_path, name, network, args), network, timms(network, mean=mean, std=std), photo, "L")


@pytest.mark.parametrize("record", ["args.yaml", "config.json", "an older config.json", "--model-kwargs"])
def test_bare_weights_take_their_pooling_from_what_lies_beside_them(tmp_path, photo, record):
    network, hints = fine_tuned(RESNET, global_pool="max"), Hints()
    save_for_hf(network, tmp_path, {"label_names": CLASSES}, safe_serialization=True)
    config = json.loads((tmp_path / "config.json").read_bytes())
    if record != "config.json":
        del config["model_args"]
    if record == "args.yaml":
        (tmp_path / record).write_text(yaml.safe_dump(SCRIPT | {"model": RESNET, "gp": "max"}))
        del config["global_pool"], config["architecture"]
    if record == "--model-kwargs":
        config["global_pool"], hints = "avg", Hints(model_kwargs={"global_pool": "max"})
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_answers_as(open_classifier(str(tmp_path), hints), network, timms(network), photo)


@pytest.mark.parametrize(
    ("hints", "steps", "said"),
    [
        ({"fit": "squash"}, [transforms.Resize((64, 64))], "64 px, fit squash (both sides to 64, bilinear)"),
        (
            {"crop_pct": 0.8, "interpolation": "bilinear"},
            [transforms.Resize(80), transforms.CenterCrop(64)],
            "64 px, fit crop (the short side to 80, bilinear, then the middle 64)",
        ),
    ],
)
def test_the_options_give_torchvisions_usual_transforms(tmp_path, photo, caplog, hints, steps, said):
    network = fine_tuned(SWIN)
    with caplog.at_level(logging.INFO, "dcformer"):
        found = opened(tmp_path, SWIN, network, **hints)
    assert said in caplog.text and not found.model.spec.exact
    assert_answers_as(found, network, transforms.Compose([*steps, *timms(network).transforms[-2:]]), photo)


@pytest.mark.parametrize(
    ("classes", "args", "config", "hints", "activation"),
    [
        (3, {"bce_loss": True}, {"problem_type": "single_label_classification"}, {}, "softmax"),
        (1, None, {}, {}, "sigmoid"),
        (3, None, {}, {"multi_label": True}, "sigmoid"),
        (3, {"task": "multilabel"}, {}, {}, "sigmoid"),
        (3, None, {"problem_type": "multi_label_classification"}, {}, "sigmoid"),
    ],
)
def test_what_makes_a_sigmoid(tmp_path, classes, args, config, hints, activation):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert opened(tmp_path, VIT, fine_tuned(VIT, num_classes=classes), args, **hints).activation == activation


def test_a_thousand_classes_are_imagenets_only_when_that_is_said(tmp_path):
    torch.save({"arch": VIT, "model": fine_tuned(VIT, num_classes=1000).state_dict()}, tmp_path / "a.pth")
    with pytest.raises(BadLabels, match="--labels imagenet"):
        open_classifier(str(tmp_path / "a.pth"), Hints())
    assert open_classifier(str(tmp_path / "a.pth"), Hints("imagenet")).labels[292] == "tiger"
