import io
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tiny import LABELS, tiny_model

import dcformer
from dcformer.common.errors import BackendUnavailable, BadOption
from dcformer.export.samples import dead_leaves
from dcformer.frontend.image import probe, read, resample
from dcformer.frontend.limits import MAX_BYTES
from dcformer.models.weights.convert import with_window
from dcformer.runtime.bundle.folder import Bundle
from dcformer.runtime.model import Model
from dcformer.runtime.results import BackendInfo
from dcformer.runtime.scheduling.workers import Budget, Workers


def jpeg(seed):
    file = io.BytesIO()
    dead_leaves(90 + seed, 80, seed).point(lambda level: level * (seed % 7 + 1) // 4).save(file, "JPEG")
    return file.getvalue()


@pytest.fixture(scope="module")
def images():
    return [jpeg(seed) for seed in range(24)]


@pytest.fixture(scope="module")
def model(tiny_bundle):
    with dcformer.load(tiny_bundle) as model:
        yield model


def scores(answer):
    return [prediction.score for prediction in sorted(answer.predictions, key=lambda prediction: prediction.index)]


def test_the_draft_answers_when_it_is_sure_and_the_full_model_otherwise(tiny_bundle, images):
    full = tiny_model()
    draft = with_window(full, 3).requires_grad_(False)
    with dcformer.load(tiny_bundle, precision="float32") as model:
        answers = model.classify(images, top_k=10)
    for image, answer in zip(images, answers, strict=True):
        spectrum = read(image, probe(image), full.spec)
        first, second = (
            net(torch.from_numpy(resample(spectrum, net.spec))[None])[0].softmax(0) for net in (draft, full)
        )
        np.testing.assert_allclose(scores(answer), first if first.max() >= 0.5 else second, atol=1e-3)
    assert {answer.passes for answer in answers} == {1, 2}


def test_an_image_gets_the_same_answer_alone_in_a_list_and_under_load(model, images):
    alone = [scores(model.classify(image, top_k=10)) for image in images]
    np.testing.assert_allclose([scores(answer) for answer in model.classify(images * 2, 10)], alone * 2, atol=5e-3)
    with ThreadPoolExecutor(6) as callers:
        loaded = list(callers.map(lambda image: scores(model.classify(image, 10)), images * 3))
    np.testing.assert_allclose(loaded, alone * 3, atol=5e-3)


def test_paths_and_bytes_give_one_answer(model, images, tmp_path):
    path = tmp_path / "a picture.jpg"
    path.write_bytes(images[3])
    answers = [model.classify(source, top_k=3) for source in (path, str(path), images[3], bytearray(images[3]))]
    assert all(answer == answers[0] for answer in answers)
    assert (answers[0].model, answers[0].width, answers[0].height) == ("tiny", 93, 80)
    found = answers[0].predictions
    assert [each.label for each in found] == [LABELS[each.index] for each in found]
    assert found[0].score >= found[1].score >= found[2].score


def test_top_k_is_capped_by_the_classes_and_must_be_positive(model, images):
    assert sum(scores(model.classify(images[0], top_k=99))) == pytest.approx(1, abs=1e-5)
    assert len(model.classify(images[0], top_k=1).predictions) == 1
    with pytest.raises(BadOption):
        model.classify(images[0], top_k=0)


def test_a_bad_image_fails_alone(model, images, tmp_path):
    (tmp_path / "huge.jpg").touch()
    os.truncate(tmp_path / "huge.jpg", MAX_BYTES + 1)
    bad = [images[0][:-300], tmp_path / "missing.jpg", tmp_path, tmp_path / "huge.jpg"]
    first, *errors, last = model.classify([images[0], *bad, images[0]])
    assert first == last
    assert [error.code for error in errors] == [
        "truncated_image",
        "unreadable_file",
        "unreadable_file",
        "image_too_large",
    ]
    with pytest.raises(dcformer.ImageError):
        model.classify(bad[0])


def test_a_long_list_is_taken_as_it_is_answered(model, images):
    taken = []
    answers = model.classify_each(taken.append(n) or images[0] for n in range(100_000))
    next(answers)
    answers.close()
    assert len(taken) < 2000


def test_a_backend_asked_for_by_name_never_falls_back(tiny_bundle):
    with pytest.raises(BackendUnavailable, match="got int4"):
        dcformer.load(tiny_bundle, backend="onnxruntime", precision="int4")
    with pytest.raises(BadOption, match="onnxruntime"):
        dcformer.load(tiny_bundle, backend="onyx")


def test_an_image_waits_until_its_memory_is_free():
    workers, entered = Workers(cores=2, budget=Budget(100)), threading.Event()

    def oversized():
        with workers.reserve(1000):
            entered.set()

    with workers.reserve(30), workers.reserve(70):
        job = workers.submit(oversized)
        assert not entered.wait(0.1)
    job.result(10)
    assert entered.is_set()


@pytest.mark.parametrize("size", [(500, 375), (4032, 3024)])
def test_images_that_wait_for_the_device_leave_room_to_read_more(default_bundle, size):
    together = threading.Barrier(128, timeout=60)

    def submit(*_):
        together.wait()
        return {"logits": 100 * np.eye(1000, dtype=np.float32)[7]}

    info = BackendInfo(backend="held", precision="float16", device="none")
    device = SimpleNamespace(info=info, depth=128, submit=submit, close=lambda: None)
    dead_leaves(*size, 0).save(file := io.BytesIO(), "JPEG")
    with Model(Bundle.open(default_bundle), device) as model:
        answers = model.classify([file.getvalue()] * 128)
    assert [answer.predictions[0].index for answer in answers] == [7] * 128
