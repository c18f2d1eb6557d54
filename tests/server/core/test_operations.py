"""Metrics, and a new bundle in a running service."""

import contextlib
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from service import jpeg, linux_only, read_reply, wait_until

STAGES = ("upload", "queue", "probe", "read", "resample", "infer", "decode")


def test_metrics_are_exact_and_for_the_whole_service(faulty):
    wanted = [
        (6, "requests_total", {"route": "/classify", "model": "tiny", "status": "200"}),
        (1, "requests_total", {"route": "/detect", "model": "tiny-detr", "status": "200"}),
        (1, "requests_total", {"route": "other", "status": "404"}),
        (7, "request_seconds_bucket", {"route": "/classify", "le": "+Inf"}),
        (0, "request_seconds_bucket", {"route": "/detect", "le": "0.0001"}),
        (1, "errors_total", {"code": "empty_image"}),
        (2, "errors_total", {}),
        (7, "images_total", {"model": "tiny", "outcome": "ok"}),
        (2, "images_total", {"model": "tiny", "outcome": "empty_image"}),
        (1, "batch_size_bucket", {"model": "tiny-detr", "le": "1.0"}),
        *((1, "stage_seconds_count", {"model": "tiny-detr", "stage": stage}) for stage in STAGES),
    ]

    def read():
        counts = [faulty.metric(name, **labels) for _, name, labels in wanted]
        return [*counts, faulty.metric("stage_seconds_sum", model="tiny-detr", stage="infer")]

    before = read()
    with contextlib.ExitStack() as stack:  # open together, so that several processes share them
        connections = [stack.enter_context(faulty.begin_upload(len(jpeg()), jpeg())) for _ in range(6)]
        assert {read_reply(connection).status_code for connection in connections} == {200}
    faulty.classify(b""), faulty.batch([jpeg(), b""]), faulty.client.get("/nothing")
    timing = dict(entry.split(";dur=") for entry in faulty.detect(jpeg()).headers["server-timing"].split(", "))
    *counts, seconds = [now - then for now, then in zip(read(), before, strict=True)]
    assert counts == [count for count, *_ in wanted]
    assert seconds == pytest.approx(float(timing["infer"]) / 1000, abs=1e-6)
    assert faulty.metric("model_info", model="tiny-detr", task="detect", backend="onnxruntime") == 1
    assert faulty.metric("ready") == 1


def test_counters_of_rare_events_exist_before_the_first(service):
    lines = service.client.get("/metrics").text.splitlines()
    for series in (
        'errors_total{code="internal_error"}',
        'errors_total{code="preparation_failed"}',
        'swaps_total{model="tiny",outcome="refused"}',
        'images_total{model="masked",outcome="backend_failed"}',
        'requests_total{model="tiny-detr",route="/detect/batch",status="500"}',
    ):
        assert f"dcformer_{series} 0.0" in lines


def relabelled(source, target, label):
    shutil.copytree(source, target)
    manifest = json.loads((target / "manifest.json").read_text())
    (target / "manifest.json").write_text(json.dumps(manifest | {"labels": [label] * len(manifest["labels"])}))
    return target


def replace(folder, new):
    shutil.rmtree(folder)
    new.rename(folder)


def label_of(reply):
    return reply.json()["predictions"][0]["label"]


@contextlib.contextmanager
def traffic(service):
    """Gives the labels that are answered meanwhile. Any request that fails, fails the test."""
    stop, labels = threading.Event(), set()

    def client():
        while not stop.wait(0.03):
            with service.begin_upload(len(jpeg()), jpeg()) as connection:
                labels.add(read_reply(connection).json()["predictions"][0]["label"])

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(client) for _ in range(3)]
        try:
            yield labels
        finally:
            stop.set()
    for each in clients:
        each.result()


def test_a_bad_bundle_is_refused_and_the_old_one_keeps_serving(faulty, tiny_bundle, tiny_detector, tmp_path):
    old, refused = label_of(faulty.classify(jpeg())), faulty.metric("swaps_total", outcome="refused")
    damaged = relabelled(tiny_bundle, tmp_path / "damaged", "damaged")
    next(damaged.glob("*.onnx")).write_bytes(b"cut short")
    with traffic(faulty) as labels:
        for new, cause in (damaged, "checksum"), (shutil.copytree(tiny_detector, tmp_path / "other"), "task classify"):
            replace(faulty.folder, new)
            wait_until(lambda cause=cause: cause in faulty.log.read_text())
    assert labels == {old} and faulty.answers("/readyz")
    assert faulty.metric("swaps_total", outcome="refused") == refused + 2


@linux_only
def test_a_new_bundle_is_swapped_in_with_no_failed_request_and_the_old_one_is_freed(faulty, tiny_bundle, tmp_path):
    def held_by_children():
        maps = [Path(f"/proc/{child.pid}/maps").read_text() for child in faulty.children()]
        return [text.count("memfd:dcformer ") for text in maps]

    old, held, freed = label_of(faulty.classify(jpeg())), held_by_children(), faulty.faults / "freed"
    old_revision = faulty.classify(jpeg()).json()["revision"]
    with faulty.begin_upload(len(jpeg()), headers="Expect: 100-continue\r\n") as begun, traffic(faulty) as labels:
        assert begun.recv(100).startswith(b"HTTP/1.1 100")
        replace(faulty.folder, relabelled(tiny_bundle, tmp_path / "new", "new"))
        wait_until(lambda: "new" in labels)
        assert not freed.exists()
        begun.sendall(jpeg())
        assert label_of(read_reply(begun)) == old
        wait_until(freed.exists)  # though that connection is still open
    assert labels == {old, "new"} and freed.read_text() == "tiny\n"
    assert faulty.metric("swaps_total", model="tiny", outcome="swapped") == 1
    wait_until(lambda: held_by_children() == held)
    revision = faulty.classify(jpeg()).json()["revision"]
    assert old_revision != revision == faulty.client.get("/models").json()["models"][0]["revision"]
    assert [faulty.metric("model_info", revision=each) for each in (old_revision, revision)] == [0, 1]
    logged = [record["revision"] for record in faulty.records() if record["message"] == "serving tiny"]
    assert logged == [old_revision, revision]
    assert [model["name"] for model in faulty.client.get("/models").json()["models"]] == ["tiny", "tiny-detr"]
