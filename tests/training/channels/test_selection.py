import json

import pytest
import torch
from lessons import picture, small
from PIL import Image
from typer.testing import CliRunner

from dcformer.cli.main import app
from dcformer.frontend.spec import zigzag
from dcformer.models.build import build
from dcformer.models.presets import PRESETS
from dcformer.models.weights.trained import Trained
from dcformer.training.channels.heat import read_heat
from dcformer.training.channels.heatmaps import grad_cam
from dcformer.training.classification.plan import make_plan
from dcformer.training.errors import BadRun
from dcformer.training.selection import Selection, read_selection
from dcformer.training.settings import RunSettings
from dcformer.training.tasks import train

CLASSIFIERS = [name for name, preset in PRESETS.items() if preset.task == "classify"]


def plan(preset, **options):
    return make_plan(RunSettings(preset=preset, data=".", **options))


def test_the_heatmap_is_grad_cam():
    model = build(
        plan("dcformer-swin-t", recipe="all-channels", size=64, backbone="timm/resnet18").architecture, 3
    ).eval()
    maps = []
    model.backbone.layer4.register_forward_hook(lambda _, __, output: maps.append(output))
    coefficients = 50 * torch.randn(2, 8, 8, 192, generator=torch.Generator().manual_seed(0))
    (gradient,) = torch.autograd.grad(model(coefficients)[:, 1].sum(), maps[0])
    expected = (gradient.mean((2, 3), keepdim=True) * maps[0]).sum(1)
    assert expected.abs().max() > 1e-3
    torch.testing.assert_close(grad_cam(model, coefficients, 1), expected)


def test_select_finds_the_channel_that_tells_the_classes_apart(tmp_path):
    """They differ in the mean of Cr alone. Luma and Cb vary as much, but at random."""
    for label, red in ("green", 110), ("red", 146):
        (tmp_path / "data" / label).mkdir(parents=True)
        for number in range(20):
            luma, blue, _ = picture((128, 128, 128), [red, number]).split()
            planes = luma, blue, Image.new("L", luma.size, red)
            Image.merge("YCbCr", planes).save(tmp_path / "data" / label / f"{number}.jpg")
    common = ["select", "--data", str(tmp_path / "data"), "--out", str(tmp_path / "run")]
    small_run = ["--size", "64", "--backbone", "timm/resnet10t", "--epochs", "3", "--batch-size", "6", "--images", "2"]
    small_run += ["--precision", "float32"]
    done = CliRunner().invoke(app, [*common, *small_run], catch_exceptions=False)
    assert done.stdout.splitlines()[-1] == f"selection: {tmp_path / 'run/selection-24.json'}"
    selection = read_selection(tmp_path / "run/selection-24.json")
    assert len(read_heat(tmp_path / "run").values) == 192
    assert (2, 0, 0) in selection.channels
    assert Image.open(tmp_path / "run/selection-24.png").size == (1200, 780)

    (tmp_path / "run/checkpoint.pt").unlink()  # another cut needs no network
    CliRunner().invoke(app, [*common, "--resume", "--threshold", "1"], catch_exceptions=False)
    assert read_selection(tmp_path / "run/selection-1.json").channels == ((2, 0, 0),)

    train(small(tmp_path / "data", selection=[selection], epochs=1), tmp_path / "selected")
    assert Trained.load(tmp_path / "selected").classifier().spec.scales[0].selection == selection.channels


@pytest.mark.parametrize("preset", CLASSIFIERS)
def test_every_classifier_takes_a_selection(preset):
    selection = Selection(block=8, channels=zigzag(8))
    assert plan(preset, selection=[selection]).architecture.spec.scales[0].selection == selection.channels


def test_densedct_takes_one_selection_for_each_of_its_block_sizes():
    both = [Selection(block=6, channels=zigzag(2, 6)), Selection(block=8, channels=zigzag(3))]
    assert [scale.selection for scale in plan("densedct-swin-t", selection=both).architecture.spec.scales] == [
        zigzag(3),
        zigzag(2, 6),
    ]
    with pytest.raises(BadRun, match="one --selection for each block size"):
        plan("dcformer-swin-t", selection=both)
    with pytest.raises(BadRun, match="for blocks of 6, but --block is 8"):
        plan("dcformer-swin-t", selection=both[:1], block=8)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_selection_may_be_written_by_hand(tmp_path, encoding):
    text = '{"format_version": 1,\r\n "block": 8,\r\n "channels": [[0, 0, 0], [2, 1, 0]]}\r\n\r\n'
    (tmp_path / "a.json").write_bytes(text.encode(encoding))
    assert read_selection(tmp_path / "a.json").channels == ((0, 0, 0), (2, 1, 0))


@pytest.mark.parametrize(
    ("changes", "saying"),
    [
        ({"format_version": 2}, "has format 2, newer than 1"),
        ({"channels": []}, "channels"),
        ({"channels": [[0, 8, 0]]}, "lies outside"),
        ({"channels": [[0, 1, 0], [0, 1, 0]]}, "listed twice"),
        ({"values": [1.0]}, "values"),  # a run's heat.json, which would select every channel
    ],
)
def test_a_bad_selection_says_why(tmp_path, changes, saying):
    (tmp_path / "a.json").write_text(json.dumps({"format_version": 1, "block": 8, "channels": [[0, 0, 0]]} | changes))
    with pytest.raises(BadRun, match=saying):
        read_selection(tmp_path / "a.json")
