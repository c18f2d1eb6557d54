import shutil

import psutil
import pytest
from service import assert_error, has_ended, jpeg, linux_only, serving, wait_until

import dcformer
from dcformer.common.files import atomic_folder, cache_folder
from dcformer.hub.store import cached_folder
from dcformer.models.presets import DEFAULT, DEFAULT_DETECTOR, DEFAULT_EMBEDDER, PRESETS


def test_the_reply_is_the_python_result(service, tiny_detector):
    image = jpeg(size=(300, 170))
    with dcformer.load(tiny_detector, backend="onnxruntime") as model:
        expected = model.detect(image, threshold=0).detections
    reply = service.detect(image, params={"threshold": 0})
    assert expected and "infer;dur=" in reply.headers["server-timing"]
    assert reply.json() == {
        "model": "tiny-detr",
        "revision": model.info.revision,
        "width": 300,
        "height": 170,
        "detections": [
            {
                "index": each.index,
                "label": each.label,
                "score": pytest.approx(each.score, abs=1e-4),
                "box": pytest.approx(each.box, abs=0.05),
            }
            for each in expected
        ],
    }
    assert service.client.post("/detect?threshold=0", files={"file": image}).json() == reply.json()


@pytest.mark.parametrize(("threshold", "count"), [("", 2), (0, 3), (0.8, 1), (1, 0)])
def test_the_threshold_decides_how_many(service, threshold, count):
    assert len(service.detect(jpeg(), params={"model": "masked", "threshold": threshold}).json()["detections"]) == count


def test_masks_come_when_asked_for(service):
    plain, masked = (service.detect(jpeg(), params={"model": "masked", "masks": asked}) for asked in (False, True))
    assert [each.get("mask", {}).get("size") for each in masked.json()["detections"]] == [[80, 96]] * 2
    assert "mask" not in plain.json()["detections"][0]
    assert_error(service.detect(jpeg(), params={"masks": True}), 400, "wrong_task", "no masks")


def test_a_batch_keeps_its_order_and_a_bad_image_fails_alone(service):
    images = [jpeg(1, (200, 64)), jpeg(2)[:300], jpeg(3, (64, 200))]
    results = service.client.post("/detect/batch?threshold=0", files=[("file", image) for image in images]).json()
    assert results["results"] == [service.detect(image, params={"threshold": 0}).json() for image in images]
    assert results["results"][0]["detections"] and results["results"][1]["code"] == "truncated_image"


@pytest.mark.parametrize("query", ["threshold=1.1", "threshold=-1", "threshold=nan", "threshold=0,5", "masks=maybe"])
def test_a_bad_parameter_is_named(service, query):
    assert_error(service.detect(jpeg(), params=query), 422, "bad_query", query.partition("=")[0])


def test_the_wrong_task_says_which_route_to_use(service):
    assert_error(service.detect(jpeg(), params={"model": "tiny"}), 400, "wrong_task", "use classify")
    assert_error(service.classify(jpeg(), params={"model": "tiny-detr"}), 400, "wrong_task", "use detect")


@pytest.fixture
def cache(tiny_bundle, tmp_path, monkeypatch):
    """A cache with the usual kernels, and `tiny` as the default classifier. Gives the default detector's place."""
    kernels = cache_folder() / "kernels"
    kernels.mkdir(parents=True, exist_ok=True)
    (tmp_path / "kernels").symlink_to(kernels)
    monkeypatch.setenv("DCFORMER_CACHE", str(tmp_path))
    classifier, detector = (cached_folder(PRESETS[name]) for name in (DEFAULT, DEFAULT_DETECTOR))
    for folder in (classifier, detector):
        folder.parent.mkdir(parents=True)
    classifier.symlink_to(tiny_bundle)
    return detector


def wait_for_detection(service, saying=None):
    """Until it is answered, or refused with those words. Classification goes on meanwhile."""

    def has_come():
        assert service.answers("/readyz") and service.classify(jpeg()).status_code == 200
        reply = service.detect(jpeg())
        if reply.status_code == 200:
            return True
        assert reply.status_code == 503 and reply.headers["retry-after"].isdigit()
        return saying is not None and saying in reply.json()["error"]

    wait_until(has_come, 180, pause=0.3)


@linux_only
def test_the_default_detector_is_prepared_on_first_use_for_every_process(cache, tiny_detector):
    cache.symlink_to(tiny_detector)
    with serving("--backend", "onnxruntime", "--workers", 2) as service:
        service.client.headers["connection"] = "close"
        assert service.client.get("/models").json()["standby"] == [DEFAULT_DETECTOR, DEFAULT_EMBEDDER]
        assert_error(service.classify(jpeg(), params={"model": DEFAULT_DETECTOR}), 400, "wrong_task")
        assert "preparing" not in service.log.read_text()

        assert_error(service.detect(jpeg()), 503, "preparing", DEFAULT_DETECTOR)
        wait_for_detection(service)
        with service.connect():  # this takes one process, and the next request goes to the other
            wait_for_detection(service)
        listed = service.client.get("/models").json()
        assert [model["name"] for model in listed["models"]] == [DEFAULT, DEFAULT_DETECTOR]
        assert listed["standby_tasks"] == {DEFAULT_EMBEDDER: "embed"}
        service.process.terminate()
        assert service.process.wait(60) == 0
        assert "Traceback" not in service.log.read_text()


def test_a_failed_download_is_told_and_the_next_try_waits_for_another_builder(cache, tiny_detector, tmp_path):
    with serving("--backend", "onnxruntime", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path / "hub")) as service:
        assert_error(service.detect(jpeg()), 503, "preparing")
        wait_until(lambda: "could not be prepared" in service.log.read_text(), 180)
        with atomic_folder(cache) as folder:  # as another service on the same cache does
            assert_error(service.detect(jpeg()), 503, "preparation_failed", "cannot download facebook/detr")
            wait_for_detection(service, f"building {DEFAULT_DETECTOR}")
            shutil.copytree(tiny_detector, folder, dirs_exist_ok=True)
        wait_for_detection(service)
        assert service.log.read_text().count("could not be prepared") == 1


def test_a_named_detector_is_loaded_at_the_start_and_alone(cache, tiny_detector):
    cache.symlink_to(tiny_detector)
    with serving("--model", DEFAULT_DETECTOR, "--backend", "onnxruntime") as service:
        assert service.detect(jpeg()).json()["model"] == DEFAULT_DETECTOR
        assert_error(service.classify(jpeg()), 400, "wrong_task", "is a classifier")


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_a_preparation_runs_at_low_priority_and_ends_with_the_service(cache, end):
    with atomic_folder(cache), serving("--backend", "onnxruntime") as service:  # the lock keeps its builder waiting
        wait_for_detection(service, f"building {DEFAULT_DETECTOR}")
        process = psutil.Process(service.process.pid)
        wait_until(lambda: len(process.children(recursive=True)) >= 2)
        helpers = process.children(recursive=True)
        assert all(helper.nice() > process.nice() for helper in helpers)
        getattr(service.process, end)()
        assert service.process.wait(60) == 0 or end == "kill"
        wait_until(lambda: all(map(has_ended, helpers)))
