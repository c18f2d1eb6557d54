import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from lessons import COLOURS, checkpoint, small, write_classes
from service import serving
from torch.nn import functional
from typer.testing import CliRunner

from dcformer.cli.main import app
from dcformer.common.errors import DCFormerError
from dcformer.frontend.decoding import served
from dcformer.models.presets import PRESETS
from dcformer.models.weights.pretrained import pretrained
from dcformer.models.weights.trained import Trained, load_validation
from dcformer.training.classification.head import fit_head
from dcformer.training.classification.plan import make_plan
from dcformer.training.classification.recipes import RECIPES
from dcformer.training.classification.task import ClassifierTraining
from dcformer.training.distributed import find_distributed
from dcformer.training.mistakes import Outcome
from dcformer.training.report import ClassificationReport
from dcformer.training.settings import RunSettings
from dcformer.training.tasks import train

WHOLE = {"width": None, "depths": None}


def plan(preset="dcformer-swin-t", **options):
    return make_plan(RunSettings(preset=preset, data=".", **options))


def test_a_folder_of_classes_goes_from_train_to_export_to_serve(tmp_path, monkeypatch):
    labels = {"blue [b]sky": COLOURS["blue"], "grün": COLOURS["green"], "red": COLOURS["red"]}
    data, run = write_classes(tmp_path / "data", 10, labels), tmp_path / "my colours"
    monkeypatch.chdir(tmp_path)
    report = train(small(data, epochs=6, lr=3e-3, eval_every=6), run)
    assert [re.split("  +", line) for line in report[1:4]] == [[label, "100.0%", "1/1"] for label in labels]
    assert json.loads((run / "report.json").read_text())["accuracy"] == 1

    program, *command = shlex.split(report[-1])
    assert (program, CliRunner().invoke(app, command, catch_exceptions=False).exit_code) == ("dcformer", 0)
    model = Trained.load(run).classifier()
    with serving("--model", command[-1], "--backend", "onnxruntime", "--precision", "float32") as service:
        for file, label in zip(load_validation(run), labels, strict=True):
            best = service.classify(file.read_bytes()).json()["predictions"][0]
            validated = model(torch.from_numpy(served(file, model.spec))[None]).softmax(1).max().item()
            assert (best["label"], best["score"]) == (label, pytest.approx(validated, abs=1e-4))


def test_a_preset_with_weights_is_fine_tuned_from_a_fitted_head(colours, tmp_path, monkeypatch):
    """At this rate no step moves a weight far, so only the head that it began with can be right."""
    monkeypatch.setitem(RECIPES, "fine-tune", replace(RECIPES["fine-tune"], refits_head=False))
    report = train(RunSettings(preset="dcformer-swin-t", data=colours, size=64, epochs=1, lr=1e-6), tmp_path)
    assert "100.0%" in report[4]
    tuned, before = Trained.load(tmp_path), pretrained(PRESETS["dcformer-swin-t"]).state_dict()
    assert tuned.provenance == "dcformer-swin-t, fine-tuned from timm/swin_tiny_patch4_window7_224.ms_in1k on 27 images"
    kept, matrix, bias = (
        f"backbone.layers.{each}"
        for each in ("1.blocks.1.mlp.fc1.weight", "2.blocks.0.mlp.fc1.weight", "2.blocks.0.mlp.fc1.bias")
    )
    moved = {name: (tuned.state[name] - before[name]).abs().max() for name in ("stem_norm.weight", kept, matrix, bias)}
    assert moved["stem_norm.weight"] == moved[kept] == 0 < 3 * moved[matrix] < moved[bias] < 1e-5
    shutil.rmtree(tmp_path)  # 400 MB


def test_a_head_that_is_refitted_at_the_end_is_what_is_validated_and_saved(colours, tmp_path, monkeypatch):
    """Random weights that hardly move leave a head at chance, unless it is fitted."""
    monkeypatch.setitem(RECIPES, "refitted", replace(RECIPES["quick"], refits_head=True))
    plain, refitted = (train(small(colours, recipe=name, lr=1e-9), tmp_path / name) for name in ("quick", "refitted"))
    assert "100.0%" not in plain[4] and "100.0%" in refitted[4]
    assert train(RunSettings(preset="dcformer-swin-t", data=colours), tmp_path / "refitted", resume=True) == refitted


def test_each_kind_of_preset_has_its_default():
    tuned, paper = plan(), plan(from_scratch=True)
    assert (tuned.architecture.spec, tuned.recipe.decoder) == (PRESETS["dcformer-swin-t"].spec, False)
    assert not tuned.recipe.augmentation.flip and plan(flip=True).recipe.augmentation.flip
    assert tuned.recipe.keeps_early and not plan(compression="attention").recipe.keeps_early

    schedule = paper.recipe.schedule
    assert (schedule.epochs, schedule.warmup * schedule.epochs, schedule.batch) == (300, 30, 1024)
    assert (schedule.rate, schedule.weight_decay, paper.source, paper.recipe.decoder) == (1e-3, 0.05, None, True)
    assert (paper.architecture.spec.shape, paper.architecture.front.compression) == ((32, 32, 48), "zigzag")
    assert not plan(from_scratch=True, tau=1).recipe.decoder
    assert plan("dcformer-nat-t").recipe == paper.recipe
    assert plan("densedct-focal-t").recipe == RECIPES["dense"]

    baseline = plan("timm/resnet18", from_scratch=True).recipe
    assert (baseline.schedule, baseline.augmentation, baseline.decoder) == (schedule, paper.recipe.augmentation, False)


def test_the_ablations_differ_from_their_base_as_table_4_says():
    fronts = {name: plan(recipe=name).architecture for name in RECIPES}
    assert fronts["no-decoder"] == fronts["paper"] and not plan(recipe="no-decoder").recipe.decoder
    assert fronts["paper"].front.embedding and not fronts["no-embedding"].front.embedding
    assert fronts["convolutional"].shape.name == "resnet50"
    assert [
        (fronts[name].front.domain, fronts[name].tokens[0]) for name in ("paper", "half-rgb", "full-rgb", "idct")
    ] == [
        ("frequency", 32),
        ("rgb", 32),
        ("rgb", 64),
        ("idct", 32),
    ]
    assert fronts["all-channels"].spec.shape == (56, 56, 192)


@pytest.mark.parametrize(
    "changes",
    [
        *({"recipe": name} for name in ("paper", "no-embedding", "half-rgb", "full-rgb", "idct")),
        *({"compression": method} for method in ("square", "average", "attention")),
        {"tau": 4, "block": 16, "size": 64},
        {"recipe": "convolutional", "backbone": "timm/test_resnet", **WHOLE},
        {"recipe": "paper", "preset": "timm/test_vit", **WHOLE},
        {"recipe": "cifar-10", "preset": "densedct-swin-t", "width": 64},
        {"recipe": "cifar-100", "preset": "densedct-focal-t", "width": 64},
    ],
    ids=str,
)
def test_every_recipe_runs_and_every_weight_gets_a_gradient(colours, tmp_path, changes):
    """Several processes would wait for ever on a weight that got none."""
    train(small(colours, epochs=1, batch_size=16, **changes), tmp_path)
    optimizer = checkpoint(tmp_path)["optimizer"]
    assert len(optimizer["state"]) == sum(len(group["params"]) for group in optimizer["param_groups"])
    assert not any("decoder" in name for name in Trained.load(tmp_path).classifier().state_dict())


def test_the_papers_loss_is_equation_12(colours, tmp_path):
    task = ClassifierTraining(small(colours, recipe="paper"), tmp_path, find_distributed("float32"))
    network, seen = task.network.train(), {}
    network.perceptual.register_forward_hook(lambda _, pictures, loss: seen.update(pictures=pictures, loss=loss))
    losses = network(*task.batch(range(4)))
    assert list(losses) == ["cross-entropy", "reconstruction", "perceptual"]
    assert losses["reconstruction"] == 0.1 * functional.mse_loss(*seen["pictures"])
    assert losses["perceptual"] == 0.01 * seen["loss"] > 0
    losses["perceptual"].backward()
    assert task.model.stem.weight.grad.abs().sum() > 0
    assert not any(module.training for module in network.perceptual.modules())


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        ({"recipe": "best"}, "expected one of the recipes fine-tune, "),
        ({"recipe": "fine-tune", "from_scratch": True}, "you passed --from-scratch"),
        ({"preset": "dcformer-nat-t", "recipe": "fine-tune"}, "dcformer-nat-t has none"),
        ({"preset": "dct-detr-r50"}, "dct-detr-r50"),
        ({"preset": "swin"}, "got 'swin'"),
        ({"tau": 3}, "--tau"),
    ],
)
def test_options_that_cannot_work_say_why(options, saying):
    with pytest.raises(DCFormerError, match=saying):
        plan(**options)


def test_the_fitted_head_does_not_depend_on_the_features_units():
    labels = torch.arange(60) % 3
    features = torch.eye(3, 8)[labels] + torch.from_numpy(np.random.default_rng(0).normal(0, 0.2, (60, 8))).float()
    plain, moved = (functional.linear(x, *fit_head(x, labels, 3)) for x in (features, 50 * features + 100))
    assert torch.equal(plain.argmax(1), labels)
    torch.testing.assert_close(moved, plain, atol=0.02, rtol=0)


def test_the_report_names_each_classs_commonest_mistake():
    pairs = (0, 0), (0, 2), (0, 2), (0, 1), (1, 1)
    report = ClassificationReport.of(["a", "b", "c"], [Outcome(Path("a.jpg"), *pair, 0.5) for pair in pairs])
    assert [line.split() for line in report.lines()[1:5]] == [
        ["a", "25.0%", "1/4", "c"],
        ["b", "100.0%", "1/1"],
        ["c", "-", "0/0"],
        ["all", "classes", "40.0%", "2/5"],
    ]
