"""Every preset, reduced: a step of training, export with its parity check, and an answer from the service."""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from lessons import small, write_classes
from service import jpeg, serving
from shapes import reduced, write_shapes

from dcformer.export.run import export
from dcformer.frontend.decoding import served
from dcformer.models.build import build
from dcformer.models.presets import DEFAULT_DETECTOR, PRESETS
from dcformer.models.rcnn.model import Rcnn
from dcformer.models.weights.trained import Trained
from dcformer.runtime.bundle.folder import Bundle
from dcformer.training.batches import seed_all
from dcformer.training.detection.recipes import RECIPES
from dcformer.training.tasks import train

WHOLE = {"width": None, "depths": None}
CLASSIFIERS = {
    **{
        name: {"preset": name, "width": 64 if name.startswith("densedct") else 32}
        for name, preset in PRESETS.items()
        if preset.task == "classify"
    },
    "soft-selection": {"compression": "attention", "tau": 4, "block": 16, "depths": (1,)},
    "rgb-baseline": {"preset": "timm/test_resnet", **WHOLE},
}
RCNNS = [name for name in PRESETS if name not in (*CLASSIFIERS, DEFAULT_DETECTOR)]
HEADS = {"width": 8, "hidden": 16, "convolutions": 1, "proposals": 20}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    runs, colours, shapes = (tmp_path_factory.mktemp(name) for name in ("runs", "colours", "shapes"))
    write_classes(colours, 4), write_shapes(shapes)
    for name, options in CLASSIFIERS.items():
        train(small(colours, epochs=1, size=96, **options), runs / name)
    with patch.dict(RECIPES, overfit=replace(RECIPES["overfit"], regions=8, heads=HEADS)):
        for name in RCNNS:
            train(reduced(shapes, depths=(1, 1, 1, 1)).model_copy(update={"preset": name}), runs / name)
    return runs


@pytest.fixture(scope="module")
def bundles(runs, tmp_path_factory, tiny_detector, rcnn_run):
    """By name. Classifiers that reduce to one network train to the same weights, and share their bundle.

    An R-CNN's export takes a minute, so one cascade stands for all four. `export/test_rcnn_bundle.py` exports the
    heads of one stage, which are all that differs.
    """
    folder, by_weights = tmp_path_factory.mktemp("bundles"), {}
    by_name = {DEFAULT_DETECTOR: tiny_detector} | dict.fromkeys(RCNNS, rcnn_run.bundle)
    for run in (runs / name for name in CLASSIFIERS):
        weights = b"".join(each.numpy().tobytes() for each in Trained.load(run).state.values())
        if weights not in by_weights:
            export(str(run), by_weights.setdefault(weights, folder / run.name))
        by_name[run.name] = by_weights[weights]
    return by_name


@pytest.fixture(scope="module")
def service(bundles):
    models = [word for path in dict.fromkeys(bundles.values()) for word in ("--model", path)]
    with serving(*models, "--backend", "onnxruntime", "--precision", "float32") as service:
        yield service


def assert_stepped(model, rebuild):
    seed_all(0)
    pairs = zip(model.parameters(), rebuild().parameters(), strict=True)
    assert 0 < max((now - before).abs().max() for now, before in pairs) < 0.01


@pytest.mark.parametrize("name", dict.fromkeys([*PRESETS, *CLASSIFIERS]))
def test_it_trains_exports_and_serves(name, runs, bundles, service, tmp_path):
    """DETR is converted, and never trained."""
    manifest, chosen = Bundle.open(bundles[name]).manifest, {"model": bundles[name].name}
    assert 0 < max(error for file, error in manifest.parity.items() if "float16" not in file) < 1e-3
    if name in RCNNS:
        model = Rcnn.of(trained := Trained.load(runs / name))
        assert_stepped(model, lambda: Rcnn(model.design, len(trained.labels)))
    if manifest.task == "detect":
        found = service.detect(jpeg(), params=chosen | {"threshold": 0, "masks": name in RCNNS}).json()["detections"]
        assert found and all(each["label"] in manifest.labels and ("mask" in each) == (name in RCNNS) for each in found)
        return

    model = Trained.load(runs / name).classifier().requires_grad_(False)
    assert_stepped(model, lambda: build(model.architecture, model.classes))
    (tmp_path / "a.jpg").write_bytes(jpeg())
    expected = model(torch.from_numpy(served(tmp_path / "a.jpg", model.spec))[None])[0].softmax(0).tolist()
    found = {each["label"]: each["score"] for each in service.classify(jpeg(), params=chosen).json()["predictions"]}
    assert found == pytest.approx(dict(zip(manifest.labels, expected, strict=True)), abs=1e-5)
