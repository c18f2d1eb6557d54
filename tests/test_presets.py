"""Every preset, reduced: a step of training, export with its parity check, and an answer from the service."""

import io
import json

import pytest
import torch
from lessons import small, write_classes
from PIL import Image
from service import jpeg, serving
from shapes import reduced, small_heads, write_shapes
from typer.testing import CliRunner

from dcformer.bench.race.rcnn_sides import PatchFrontEnd, Side
from dcformer.cli.main import app
from dcformer.export.detection.rcnn import DESIGN, StoredDesign
from dcformer.export.run import export
from dcformer.frontend.decoding import served
from dcformer.models.build import build
from dcformer.models.presets import DEFAULT_DETECTOR, PRESETS
from dcformer.models.rcnn.model import Rcnn
from dcformer.models.weights.trained import Trained
from dcformer.runtime.bundle.folder import Bundle
from dcformer.runtime.tasks.detect import padded
from dcformer.training.batches import seed_all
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
RCNNS = [name for name, preset in PRESETS.items() if preset.task == "detect" and name != DEFAULT_DETECTOR]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    runs, colours, shapes = (tmp_path_factory.mktemp(name) for name in ("runs", "colours", "shapes"))
    write_classes(colours, 4), write_shapes(shapes)
    for name, options in CLASSIFIERS.items():
        train(small(colours, epochs=1, size=96, **options), runs / name)
    for name in RCNNS:
        with small_heads():
            train(reduced(shapes).model_copy(update={"preset": name}), runs / name)
    return runs


@pytest.fixture(scope="module")
def bundles(runs, tmp_path_factory, tiny_detector, rcnn_run):
    """By name. An export is slow, so presets that reduce to one network, as Swin-T and Swin-S do, share their bundle.

    The cascades reduce to the network of `rcnn_run`, which is that preset trained for longer, and already exported.
    """
    folder, by_name = tmp_path_factory.mktemp("bundles"), {DEFAULT_DETECTOR: tiny_detector}
    by_network = {network_of(rcnn_run.run): rcnn_run.bundle}
    for run in (runs / name for name in (*CLASSIFIERS, *RCNNS)):
        if (network := network_of(run)) not in by_network:
            export(str(run), by_network.setdefault(network, folder / run.name))
        by_name[run.name] = by_network[network]
    return by_name


def network_of(run):
    return json.dumps(Trained.load(run).description)


@pytest.fixture(scope="module")
def service(bundles):
    models = [word for path in dict.fromkeys(bundles.values()) for word in ("--model", path)]
    with serving(*models, "--backend", "onnxruntime", "--precision", "float32") as service:
        yield service


def assert_stepped(model, rebuild):
    seed_all(0)
    pairs = zip(model.parameters(), rebuild().parameters(), strict=True)
    assert 0 < max((now - before).abs().max() for now, before in pairs) < 0.01


@pytest.mark.parametrize("name", [*CLASSIFIERS, DEFAULT_DETECTOR, *RCNNS])
def test_it_trains_exports_and_serves(name, runs, bundles, service, tmp_path):
    """DETR is converted, and never trained. DINOv2's head has tests of its own."""
    manifest, chosen = Bundle.open(bundles[name]).manifest, {"model": bundles[name].name}
    assert 0 < max(error for file, error in manifest.parity.items() if "float16" not in file) < 1e-3
    if name in RCNNS:
        model = Rcnn.of(trained := Trained.load(runs / name))
        assert StoredDesign.model_validate_json((bundles[name] / DESIGN).read_bytes()).design == model.design
        assert model.design.heads.cascade == ("cascade" in name)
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


@pytest.mark.slow
def test_bench_sets_an_rcnn_beside_the_same_heads_on_rgb(bundles, tmp_path, monkeypatch):
    """It is here for the bundle with one stage, whose RGB side exports in half the time of a cascade's."""
    bundle = bundles["dcformer-swin-t-mask-rcnn"]
    monkeypatch.setenv("DCFORMER_CACHE", str(tmp_path))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    words = ["bench", f"--model={bundle}", "--rounds=1", f"--out={tmp_path}"]
    assert "| the same heads on RGB Swin |" in CliRunner().invoke(app, words, catch_exceptions=False).stdout
    (pair,) = json.loads((tmp_path / "report.json").read_text())["pairs"]
    rgb, ours = pair["rgb"], pair["ours"]
    assert (rgb["parameters"], rgb["heads_gflops"]) == (ours["parameters"], ours["heads_gflops"])
    assert 2 < rgb["trunk_gflops"] / ours["trunk_gflops"] <= 4 and ours["speed"]["requests"] == 2
    assert not list(tmp_path.rglob("manifest.json"))  # nothing with seeded weights can be served

    side = Side.of(str(bundle)).on_rgb()
    with side.load("onnxruntime") as model:  # from the graphs that were timed
        found = model.detect(jpeg(size=(160, 96)), threshold=0, masks=True).detections
    patches = PatchFrontEnd.resample(Image.open(io.BytesIO(jpeg(size=(160, 96)))), model.spec.fitted(160, 96))
    inputs = padded(patches, model.spec.with_grid(*side.design.widest))
    torch.manual_seed(0)
    network = Rcnn(side.design, side.classes).eval().requires_grad_(False)
    scores, boxes, _ = network(*(torch.from_numpy(each)[None] for each in inputs.values()))
    assert len(found) == 100 and found[0].score == pytest.approx(scores.max().item(), abs=1e-3)
    assert (boxes[0] * torch.tensor([160, 96] * 2) - torch.tensor(found[0].box)).abs().amax(1).min() < 0.5
