"""The detector's line, on seeded weights."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from service import jpeg
from tiny_detr import CATEGORIES, SPEC, tiny_detr

import dcformer
from dcformer.common.errors import BadOption, WrongTask
from dcformer.export.samples import dead_leaves
from dcformer.frontend.image import probe, read, resample
from dcformer.models.detr.preset import DETR_R50
from dcformer.runtime.tasks.detect import decode

SIZES = [(320, 240), (240, 320), (200, 200), (1000, 90), (17, 600), (1, 1), (3000, 1)]


def encoded(width, height, kind="JPEG"):
    file = io.BytesIO()
    dead_leaves(width, height, width).save(file, kind)
    return file.getvalue()


@pytest.fixture(scope="module")
def model(tiny_detector):
    with dcformer.load(tiny_detector) as model:
        yield model


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_every_bucket_gives_what_torch_gives_for_the_image_alone(tiny_detector, backend):
    images, network = [encoded(*size) for size in SIZES], tiny_detr()
    with dcformer.load(tiny_detector, backend=backend, precision="float32") as model:
        answers = model.detect(images, threshold=0)
    for image, size, answer in zip(images, SIZES, answers, strict=True):
        spec = SPEC.fitted(*size)
        coefficients = torch.from_numpy(resample(read(image, probe(image), spec), spec))
        (scores,), (boxes,) = network(coefficients[None], torch.tensor([spec.shape[:2]]))
        assert (answer.width, answer.height, len(answer.detections)) == (*size, len(scores))
        found = [[each.score, *np.divide(each.box, size * 2)] for each in answer.detections]
        expected = torch.cat([scores.amax(1, keepdim=True), boxes.clip(0, 1)], 1)
        distances = torch.cdist(torch.tensor(found).float(), expected, p=np.inf)
        assert distances.amin(0).max() < 1e-3 + 0.005 / min(size)
        assert all(CATEGORIES[each.index] == each.label for each in answer.detections)


def test_an_image_gets_the_same_answer_alone_as_among_others(model):
    images = [encoded(*size) for size in SIZES] * 3
    alone = [model.detect(image, 0) for image in images[: len(SIZES)]]
    together = model.detect([*images, b"\xff\xd8\xff"], 0)
    assert together[:-1] == alone * 3 and isinstance(together[-1], dcformer.ImageError)


def test_the_threshold_only_cuts_the_list_and_may_leave_it_empty(model):
    everything = model.detect(jpeg(), threshold=0).detections
    assert [each.score for each in everything] == sorted((each.score for each in everything), reverse=True)
    assert model.detect(jpeg(), threshold=everything[5].score).detections == everything[:6]
    assert model.detect(jpeg(), threshold=1).model_dump()["detections"] == []


@pytest.mark.parametrize("threshold", [-0.1, 1.5, float("nan")])
def test_a_threshold_is_a_probability(model, threshold):
    with pytest.raises(BadOption, match=r"threshold: .* than or equal to"):
        model.detect(jpeg(), threshold)


def test_each_kind_of_model_refuses_the_others_work(model, tiny_bundle):
    with pytest.raises(WrongTask, match="use detect"):
        model.classify(jpeg())
    with pytest.raises(WrongTask, match="no masks"):
        model.detect([jpeg()], masks=True)
    with dcformer.load(tiny_bundle) as classifier, pytest.raises(WrongTask, match=DETR_R50.name):
        classifier.detect(jpeg())


def test_at_most_the_best_hundred_are_given_and_each_lies_inside_the_image():
    random = np.random.default_rng(0)
    outputs = {
        "scores": random.random((300, 2)),
        "boxes": np.sort(random.normal(0.5, 1, (300, 2, 2)), 1).reshape(-1, 4),
    }
    found = decode(outputs, ("a", "b"), (3, 9), 640, 427, 0, masks=False)
    assert [each.score for each in found] == sorted(outputs["scores"].max(1), reverse=True)[:100]
    assert all(0 <= x1 <= x2 <= 640 and 0 <= y1 <= y2 <= 427 for x1, y1, x2, y2 in (each.box for each in found))


@given(st.integers(1, 65535), st.integers(1, 65535))
def test_any_image_fits_one_of_the_presets_buckets_at_its_own_shape(width, height):
    rows, columns, _ = DETR_R50.spec.fitted(width, height).shape
    assert any(rows <= most_rows and columns <= most_columns for most_rows, most_columns in DETR_R50.buckets)
    assert min(rows, columns) == 400 or max(rows, columns) in (666, 667)
    assert abs(rows * width - columns * height) <= width + height
