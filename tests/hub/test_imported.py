"""Models of transformers', served as they are and exported."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from tiny_transformers import LABELS, saved

import dcformer
from dcformer.common.files import cache_folder
from dcformer.export.imported import write_bare_repository
from dcformer.export.run import export
from dcformer.export.samples import dead_leaves
from dcformer.hub.store import resolve
from dcformer.models.weights.repository import Repository


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    (cache := tmp_path / "cache").mkdir()
    (cache / "kernels").symlink_to(cache_folder() / "kernels")
    monkeypatch.setenv("DCFORMER_CACHE", str(cache))
    return cache


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    dead_leaves(150, 100, 7).save(file := tmp_path_factory.mktemp("photos") / "photo.png")
    return file


def assert_scores(model, network, processor, photo):
    (expected,) = network(**processor(Image.open(photo), return_tensors="pt")).logits.softmax(1).tolist()
    found = {each.label: each.score for each in model.classify(photo).predictions}
    assert found == pytest.approx(dict(zip(LABELS.values(), expected, strict=True)), abs=0.03)


@pytest.mark.parametrize("kind", ["swin", "deit", "distilled", "dinov2"])
def test_our_kernels_give_transformers_scores(tmp_path, photo, kind):
    network, processor = saved(kind, tmp_path / "saved")
    (bundle := tmp_path / "bundle").mkdir()
    write_bare_repository(Repository.find(str(tmp_path / "saved")), bundle)
    with dcformer.load(bundle, backend="numba") as model:
        assert_scores(model, network, processor, photo)


def test_a_folder_is_built_once_with_no_torch_and_again_when_it_changes(tmp_path, own_cache, photo):
    network, processor = saved("vit", folder := tmp_path / "pets")
    for name in "torch", "transformers":  # so that no process can import them
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    hidden = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    script = "import sys, dcformer.hub.store as store; store.resolve(sys.argv[1])"
    subprocess.run([sys.executable, "-c", script, folder], env=hidden, check=True)
    (built,) = own_cache.glob("bundles/*/pets")
    with dcformer.load(folder) as model:
        assert (model.bundle.folder, model.info.weights) == (built, "converted from pets")
        assert_scores(model, network, processor, photo)
    assert resolve(built).lazy_graphs

    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"problem_type": "multi_label_classification"}))
    assert resolve(folder).manifest.activation == "sigmoid"
    assert not resolve(built).lazy_graphs  # they would be another model's


def test_only_the_prefix_asks_the_hub(monkeypatch, tmp_path):
    asked = []
    saved("vit", tmp_path)
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda *name, **more: asked.append((*name, more["revision"])) or tmp_path
    )
    with pytest.raises(dcformer.DCFormerError, match="expected a bundle's folder"):
        resolve("google/vit-base-patch16-224")
    with pytest.raises(dcformer.DCFormerError, match="expected hf:OWNER/NAME"):
        resolve("hf:../vit")
    assert not asked
    assert Repository.find("hf:me/pets@v2").name == "pets" and asked == [("me/pets", "v2")]


@pytest.mark.slow
def test_a_network_that_stays_whole_exports(tmp_path, photo):
    network, processor = saved("resnet", tmp_path / "saved")
    export(str(tmp_path / "saved"), tmp_path / "bundle")
    with dcformer.load(tmp_path / "bundle", precision="float32") as model:
        assert_scores(model, network, processor, photo)


def test_clips_tower_gives_the_vectors_that_transformers_gives(tmp_path, photo):
    network, processor = saved("clip", tmp_path / "saved")
    (bundle := tmp_path / "bundle").mkdir()
    write_bare_repository(Repository.find(str(tmp_path / "saved")), bundle)
    (expected,) = network.get_image_features(**processor(Image.open(photo), return_tensors="pt")).pooler_output
    with dcformer.load(bundle) as model:
        assert np.dot(model.embed(photo).embedding, (expected / expected.norm()).numpy()) > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("calibrated", [False, True])
def test_a_detr_finds_what_transformers_finds(tmp_path, photo, calibrated):
    network, processor = saved("detr", tmp_path / "saved")
    network.class_labels_classifier.bias[1] += 4
    network.save_pretrained(tmp_path / "saved")
    files = [tmp_path / f"{seed}.jpg" for seed in range(18 * calibrated)]
    for seed, file in enumerate(files):
        dead_leaves(150, 100, seed).save(file)
    export(str(tmp_path / "saved"), tmp_path / "bundle", images=files)
    outputs = network(**processor(Image.open(photo), return_tensors="pt"))
    (expected,) = processor.post_process_object_detection(outputs, 0, [(100, 150)])
    with dcformer.load(tmp_path / "bundle") as model:
        best = model.detect(photo, threshold=0).detections[0]
        assert (model.bundle.manifest.network is not None) == calibrated
    assert best.label == LABELS[1] and best.score == pytest.approx(expected["scores"].max().item(), abs=0.03)
    inside = torch.minimum(expected["boxes"].clamp(min=0), torch.tensor([150, 100] * 2))
    assert (inside - torch.tensor(best.box)).abs().amax(1).min() < 3
