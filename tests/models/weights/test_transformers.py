"""Models of transformers', against its own networks and processors."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from tiny_transformers import LABELS, saved

from dcformer.common.errors import DCFormerError
from dcformer.export.samples import dead_leaves
from dcformer.frontend.decoding import served
from dcformer.models.dcformer import DCFormer
from dcformer.models.detr.imported import ImportedDetr
from dcformer.models.detr.preset import DETR_R50
from dcformer.models.transform import to_coefficients
from dcformer.models.weights import imported, processors
from dcformer.models.weights.checkpoints import Hints
from dcformer.models.weights.load import conversion_error, open_classifier
from dcformer.models.weights.repository import Repository


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def opened(folder, task="classify", **hints):
    return open_classifier(str(folder), Hints(**hints), task)


@pytest.mark.parametrize("kind", ["swin", "vit", "deit", "distilled", "dinov2"])
@pytest.mark.parametrize("saving", [{}, {"save_original_format": False, "max_shard_size": "100KB"}], ids=["old", "new"])
def test_a_classifier_converts_under_either_set_of_names(tmp_path, kind, saving):
    network, _ = saved(kind, tmp_path, saving)
    found = opened(tmp_path)
    assert (type(found.model), found.labels, found.activation) == (DCFormer, [*LABELS.values()], "softmax")
    assert conversion_error(found.model, lambda x: network(x).logits) < 1e-4


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("resnet", {}),
        ("vit", {"hidden_act": "relu"}),
        ("swin", {"window_size": 3}),
        ("dinov2", {"use_swiglu_ffn": True}),
    ],
)
def test_any_other_classifier_stays_whole(tmp_path, kind, changes):
    network, _ = saved(kind, tmp_path, **changes)
    found = opened(tmp_path)
    assert "inverse DCT" in found.provenance and conversion_error(found.model, lambda x: network(x).logits) < 1e-4


@pytest.mark.parametrize(
    ("kind", "embed", "converts"),
    [
        ("backbone", lambda network, x: network(x).last_hidden_state[:, 0], True),
        ("swin", lambda network, x: network.swin(x).pooler_output, True),
        ("distilled", lambda network, x: network.deit(x).last_hidden_state[:, 0], True),
        ("dinov2", lambda network, x: network.dinov2(x).pooler_output, True),
        ("clip", lambda network, x: network.get_image_features(x).pooler_output, True),
        ("siglip", lambda network, x: network.get_image_features(x).pooler_output, False),
        ("resnet", lambda network, x: network.resnet(x).pooler_output.flatten(1), False),
    ],
)
def test_embeddings_are_those_that_transformers_gives(tmp_path, kind, embed, converts):
    network, _ = saved(kind, tmp_path)
    model = opened(tmp_path, "embed").model
    assert isinstance(model, DCFormer) == converts and conversion_error(model, lambda x: embed(network, x)) < 1e-4


def test_weights_in_bfloat16_or_in_a_pickle_are_read(tmp_path):
    network, _ = saved("vit", tmp_path)
    network.bfloat16().save_pretrained(tmp_path)
    assert conversion_error(opened(tmp_path).model, lambda x: network.float()(x).logits) < 1e-4
    (tmp_path / "model.safetensors").unlink()
    torch.save(network.state_dict(), tmp_path / "pytorch_model.bin")
    assert conversion_error(opened(tmp_path).model, lambda x: network(x).logits) < 1e-4


@pytest.mark.parametrize("kind", imported.DEFAULTS)
def test_a_configs_defaults_are_transformers(kind):
    config = transformers.AutoConfig.for_model(kind.replace("clip", "clip_vision_model")[:17])
    ours = {key: value for key, value in imported.DEFAULTS[kind].items() if hasattr(config, key)}
    assert len(ours) > 3 and {key: getattr(config, key) for key in ours} == ours


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in processors.DEFAULTS if kind != "Detr"),
        ("ConvNext", {"size": 64, "crop_pct": 0.8, "resample": 2}),
        ("ViT", {"size": 64, "do_rescale": False, "image_mean": 100, "image_std": [50, 60, 70]}),
        ("ViT", {"size": {"shortest_edge": 70}, "do_center_crop": True, "crop_size": 64, "do_normalize": False}),
        ("EfficientNet", {"size": 64, "rescale_factor": 1 / 127.5, "rescale_offset": True, "resample": 0}),
    ],
)
def test_a_spec_gives_the_pixels_that_the_processor_gives(tmp_path, kind, settings):
    (tmp_path / "config.json").write_text('{"model_type": "any"}')
    (tmp_path / "preprocessor_config.json").write_text(
        json.dumps({"feature_extractor_type": f"{kind}FeatureExtractor"} | settings)
    )
    ours = processors.Processor(Repository.find(str(tmp_path)))
    spec, theirs = replace(ours.square(), exact=True), getattr(transformers, f"{kind}ImageProcessorPil")(**settings)
    for size in (150, 100), (101, 148):
        (picture := dead_leaves(*size, 0)).save(tmp_path / "picture.png")
        values = theirs(picture, return_tensors="pt").pixel_values
        mean, std = torch.tensor([spec.mean, spec.std])[..., None, None]
        expected = to_coefficients(255 * ((values.flip(1) if ours.is_bgr else values) * std + mean), spec)[0]
        np.testing.assert_allclose(served(tmp_path / "picture.png", spec), expected, atol=0.1)


@pytest.mark.parametrize(
    ("changes", "hints"),
    [({"problem_type": "multi_label_classification"}, {}), ({"id2label": {0: "cat"}}, {}), ({}, {"multi_label": True})],
)
def test_independent_classes_take_a_sigmoid(tmp_path, changes, hints):
    saved("vit", tmp_path, **changes)
    assert opened(tmp_path, **hints).activation == "sigmoid"


def test_fit_overrides_the_processor(tmp_path):
    saved("dinov2", tmp_path)
    specs = (opened(tmp_path, fit=fit).model.spec for fit in ("crop", "squash", "pad"))
    assert [(x.resize, x.stretch, x.pad) for x in specs] == [(48, False, False), (42, True, False), (42, False, True)]


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    saved("vit", folder := tmp_path_factory.mktemp("vit"))
    return folder


@pytest.mark.parametrize(
    ("file", "changes", "saying"),
    [
        ("preprocessor_config.json", None, "processor.save_pretrained"),
        ("preprocessor_config.json", {"do_resize": False}, "do_resize=False"),
        ("preprocessor_config.json", {"size": {"height": 32, "width": 48}}, "size="),
        ("preprocessor_config.json", {"size": {"shortest_edge": 32}}, "do_center_crop=False"),
        ("preprocessor_config.json", {"size": 64}, "does not take what its processor gives"),
        ("preprocessor_config.json", {"image_std": [1, 0, 1]}, "image_std="),
        ("preprocessor_config.json", {"image_processor_type": "MyImageProcessor"}, "'MyImageProcessor'"),
        ("model.safetensors", None, "expected model.safetensors"),
        ("config.json", {"problem_type": "regression"}, "regression"),
        ("config.json", {"quantization_config": {"quant_method": "fp8"}}, "quantization_config"),
        ("config.json", {"architectures": ["ViTForMaskedImageModeling"]}, "ViTForMaskedImageModeling"),
        ("config.json", {"architectures": ["ViTModel"]}, "--task embed"),
        ("config.json", {"num_hidden_layers": 3}, "at random"),
        ("config.json", {"id2label": {"0": "a", "2": "b", "3": "c"}}, "id2label"),
        ("config.json", {"id2label": {"0": "a", "1": "b"}}, "has another shape"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(vit, tmp_path, file, changes, saying):
    shutil.copytree(vit, tmp_path, dirs_exist_ok=True)
    edit(tmp_path / file, **changes) if changes else (tmp_path / file).unlink()
    with pytest.raises(DCFormerError) as caught:
        opened(tmp_path)
    assert saying in str(caught.value) and "\n" not in str(caught.value)


def test_a_models_own_code_is_never_run(vit, tmp_path):
    shutil.copytree(vit, tmp_path, dirs_exist_ok=True)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"AutoConfig": "own.Config", "AutoModelForImageClassification": "own.OwnForImageClassification"}
    edit(
        tmp_path / "config.json",
        auto_map=own,
        attn_implementation="someone/kernel",
        _attn_implementation="someone/kernel",
    )
    assert isinstance(opened(tmp_path).model, DCFormer)
    edit(tmp_path / "config.json", model_type="own", architectures=["OwnForImageClassification"])
    with pytest.raises(DCFormerError, match="never run"):
        opened(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_detr_takes_its_size_from_its_processor_and_refuses_what_ours_lacks(tmp_path):
    saved("detr", tmp_path)
    assert ImportedDetr.of(Repository.find(str(tmp_path))).buckets == ((48, 48), (48, 64), (64, 48), (48, 80), (80, 48))
    edit(tmp_path / "preprocessor_config.json", size=800)
    assert ImportedDetr.of(Repository.find(str(tmp_path))).buckets == DETR_R50.buckets
    edit(tmp_path / "config.json", dilation=True)
    with pytest.raises(DCFormerError, match="dilation=True"):
        ImportedDetr.of(Repository.find(str(tmp_path)))
