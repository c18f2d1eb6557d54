"""One trained cascade, from its graphs to its replies. An export takes long, so these share it."""

import io
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from PIL import ExifTags, Image
from shapes import DISC, SCENES, WEDGE, scene
from tiny_rcnn import tiny_rcnn

import dcformer
from dcformer.bench.rcnn_overfit import served_precision
from dcformer.common.errors import ExportFailed
from dcformer.export.detection.rcnn import MAPS, heads_graph
from dcformer.export.detection.rcnn_parity import check_objects
from dcformer.models.rcnn.model import Rcnn
from dcformer.models.weights.trained import Trained
from dcformer.runtime.backends.cuda.tensorrt.libraries import TENSORRT_RTX
from dcformer.runtime.backends.cuda.tensorrt.store import build_engine
from dcformer.runtime.bundle.folder import Bundle
from dcformer.runtime.bundle.parity import KnownAnswer
from dcformer.training.data.seen import load_seen
from dcformer.training.detection.coco import read_split
from dcformer.training.detection.regions import to_pixels


def named(names, tensors):
    return {name: tensor.numpy() for name, tensor in zip(names, tensors, strict=True)}


def test_what_was_learnt_is_found_over_http(rcnn_run):
    precision = served_precision(rcnn_run.bundle, read_split(rcnn_run.data / "val.json"))
    assert precision["box"]["AP50"] > 0.5 and precision["mask"]["AP50"] > 0.5


@pytest.mark.parametrize("grid", [(1, 1), (7, 8), (15, 57), (64, 9)])
def test_the_whole_graph_agrees_with_torch_at_other_sizes_and_counts(rcnn_run, grid):
    torch.manual_seed(0)
    model = Rcnn.of(Trained.load(rcnn_run.run)).requires_grad_(False)
    inputs = 60 * torch.randn(3, *grid, 48), torch.tensor([grid, (0, 0), (1, 1)], dtype=torch.int32)
    example = KnownAnswer(named(("coefficients", "size"), inputs), named(model.outputs, model(*inputs)))
    assert [found.any() for found in example.outputs["scores"]] == [True, False, True]
    assert check_objects(rcnn_run.bundle / "coefficients.onnx", example) < 1e-3
    shifted = replace(example, outputs=example.outputs | {"boxes": example.outputs["boxes"] + 0.01})
    with pytest.raises(ExportFailed, match="only 0 of them agree"):
        check_objects(rcnn_run.bundle / "coefficients.onnx", shifted)


def test_one_stage_at_another_tau_and_without_masks_exports_too(tmp_path):
    model, size = tiny_rcnn(masks=False, tau=4), torch.tensor([[21, 30], [0, 0], [9, 30]], dtype=torch.int32)
    onnx.save(heads_graph(model), tmp_path / "heads.onnx")
    maps, threshold = model.trunk(60 * torch.randn(3, 21, 30, 12)), torch.zeros(3, 1)
    inputs = named((*MAPS, "size", "mask_threshold"), (*maps, size, threshold))
    example = KnownAnswer(inputs, named(model.outputs, model.finder(maps, size, threshold)))
    assert check_objects(tmp_path / "heads.onnx", example) < 1e-3


def test_masks_lie_in_the_pixels_of_a_large_photo_on_its_side(rcnn_run):
    picture, exif = scene(*SCENES[0])[0].resize((1280, 960), Image.Resampling.BICUBIC), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(file := io.BytesIO(), "JPEG", exif=exif)
    with dcformer.load(rcnn_run.bundle, backend="onnxruntime") as model:
        found = model.detect(file.getvalue(), threshold=0, masks=True).detections
        assert model.detect(file.getvalue(), threshold=1, masks=True).detections == []
        plain = model.detect(file.getvalue(), threshold=0).detections
    assert plain == [each.model_copy(update={"mask": None}) for each in found]
    for category, channel in (DISC, 0), (WEDGE, 2):
        mask = to_pixels(next(each for each in found if each.index == category).mask.model_dump()) > 0
        truth = np.asarray(picture)[..., channel] > 160
        assert (mask & truth).sum() / (mask | truth).sum() > 0.7


def test_the_bundle_knows_the_images_that_it_was_trained_on(rcnn_run):
    assert load_seen(rcnn_run.bundle) == {each.digest for each in read_split(rcnn_run.data / "train.json").pictures}


def test_tensorrt_builds_the_trunk(rcnn_run, tmp_path, monkeypatch):
    pytest.importorskip("tensorrt_rtx_libs")
    monkeypatch.setenv("DCFORMER_CACHE", str(tmp_path))
    bundle = Bundle.open(rcnn_run.bundle)
    trunk, engine = bundle.manifest.trunks[-1], tmp_path / "trunk.engine"
    build_engine(TENSORRT_RTX, None, bundle.manifest.graphs[trunk], bundle.onnx(trunk, "float32"), engine)
    assert engine.stat().st_size > bundle.onnx(trunk, "float16").stat().st_size / 2


def test_without_onnx_runtime_the_heads_give_the_same_on_openvino(rcnn_run, monkeypatch):
    images = [*sorted(rcnn_run.data.rglob("*.jpg"))[:2], np.zeros((64, 64, 3), np.uint8)]

    def scores_and_boxes():
        with dcformer.load(rcnn_run.bundle, backend="openvino", precision="float32") as model:
            return [(each.score, *each.box) for found in model.detect(images, 0.3) for each in found.detections]

    expected = scores_and_boxes()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert expected
    np.testing.assert_allclose(scores_and_boxes(), expected, atol=0.02)
