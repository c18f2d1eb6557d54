"""The default detector, on real weights and real images."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import dcformer
from dcformer.bench.evaluation.detection import evaluate
from dcformer.export.detection.agreement import same_objects
from dcformer.models.presets import DEFAULT_DETECTOR
from dcformer.training.detection.coco import validation_split

ORIGINAL_AP = 0.4919  # on these 40 images: transformers' DetrForObjectDetection and its own processor, in float32


@pytest.fixture(scope="module")
def model(shared_data):
    with dcformer.load(DEFAULT_DETECTOR) as model:
        yield model


@pytest.fixture(scope="module")
def scene(shared_data):
    return Image.open(shared_data / "coco/val2017/000000005001.jpg")


def saved(picture, kind="JPEG", **options):
    file = io.BytesIO()
    picture.save(file, kind, quality=95, **options)
    return file.getvalue()


def assert_alike(answer, expected):
    """Sure objects have their edges within 2% of the image. In a crowd, new JPEG noise may merge or part one or two."""

    def gap(found, one, other):
        boxes = np.array([each.box for each in other.detections if each.index == found.index])
        gaps = boxes / ((other.width, other.height) * 2) - np.divide(found.box, (one.width, one.height) * 2)
        return np.abs(gaps).max(1).min()

    for one, other in ((answer, expected), (expected, answer)):
        gaps = sorted(gap(found, one, other) for found in one.detections if found.score > 0.95)
        assert len(gaps) >= 10 and gaps[-3] < 0.02


def test_box_ap_is_within_a_point_of_the_originals(model, shared_data):
    result, _ = evaluate(model, validation_split(shared_data / "coco"), lambda *_: None)
    assert result.images == 40 and result.precision["box"]["AP"] > ORIGINAL_AP - 0.01


@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_are_the_same_in_every_orientation(model, scene, orientation):
    exif, stored = Image.Exif(), scene.copy()
    exif[0x112], stored.getexif()[0x112] = orientation, {6: 8, 8: 6}.get(orientation, orientation)
    answer = model.detect(saved(ImageOps.exif_transpose(stored), exif=exif))
    assert (answer.width, answer.height) == scene.size
    assert_alike(answer, model.detect(scene.filename))


@pytest.mark.parametrize(
    ("size", "kind", "options"),
    [((4032, 3024), "JPEG", {}), ((4032, 3024), "JPEG", {"progressive": True}), ((1280, 960), "PNG", {})],
)
def test_boxes_are_the_same_at_any_size_and_in_any_format(model, scene, size, kind, options):
    answer, small = model.detect([saved(scene.resize(size, Image.Resampling.LANCZOS), kind, **options), scene.filename])
    assert (answer.width, answer.height) == size
    assert_alike(answer, small)


def test_the_int8_engine_finds_the_objects_that_float32_finds(model, shared_data):
    files = [*sorted(shared_data.glob("imagenet/native/*/*"))[::200], shared_data / "jpeg/forms/clean.jpg"]
    with dcformer.load(DEFAULT_DETECTOR, backend="onnxruntime") as exact:
        assert same_objects(*([each.detections for each in side.detect(files, 0)] for side in (model, exact))) > 0.9


@pytest.mark.parametrize("colour", ["white", "black", "gray"])
def test_a_blank_image_holds_nothing(model, colour):
    assert model.detect(saved(Image.new("RGB", (640, 480), colour))).detections == []
