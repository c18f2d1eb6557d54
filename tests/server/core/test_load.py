"""Queues, deadlines and departures, with the device held up so that nothing depends on a clock."""

import base64
import contextlib
import io
import json
import select
from types import SimpleNamespace

import pytest
from PIL import Image
from service import FAULTY, assert_error, device_held, jpeg, read_reply, serving, wait_until
from soak import soak

from dcformer.server.core import admission
from dcformer.server.core.state import SharedState


def begin(service, stack, image, count, path="/classify"):
    return [stack.enter_context(service.begin_upload(len(image), image, path=path)) for _ in range(count)]


def test_overload_is_refused_while_the_queue_stands_and_health_checks_answer(faulty):
    with contextlib.ExitStack() as stack:
        with device_held(faulty.faults):
            accepted = begin(faulty, stack, jpeg(), 64)
            wait_until(lambda: faulty.metric("queue_depth", task="classify") == 64)
            for connection in begin(faulty, stack, jpeg(), 150):
                refusal = read_reply(connection)
                assert_error(refusal, 503, "overloaded", "64 images")
                assert 1 <= int(refusal.headers["retry-after"]) <= 10
            assert faulty.answers("/healthz") and faulty.answers("/readyz")
        assert {read_reply(connection).status_code for connection in accepted} == {200}
    assert faulty.metric("queue_depth") == faulty.metric("upload_bytes") == 0


def test_a_request_that_would_miss_its_deadline_is_refused_on_arrival(faulty):
    assert faulty.batch([jpeg()] * 16).status_code == 200  # now it has been measured
    image = {"name": "image", "datatype": "BYTES", "shape": [1], "data": [base64.b64encode(jpeg()).decode()]}
    hurried = json.dumps({"inputs": [image], "parameters": {"timeout": 200}}).encode()
    with contextlib.ExitStack() as stack:
        with device_held(faulty.faults):
            accepted = begin(faulty, stack, jpeg(), 60)
            wait_until(lambda: faulty.metric("queue_depth") == 60)
            refusal = faulty.client.post("/v2/models/tiny/infer", content=hurried)
            assert_error(refusal, 503, "overloaded", "deadline")
            assert int(refusal.headers["retry-after"]) >= 1
        assert {read_reply(connection).status_code for connection in accepted} == {200}


def test_refused_clients_are_given_turns_and_are_held_only_when_those_run_out(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 100)
    monkeypatch.setattr(admission, "time", clock)
    limits = admission.Admission(1, SharedState(), 0)
    refusals = [limits.refusal("one") for _ in range(2000)]
    told = [(int(refusals[n].headers["retry-after"]), round(refusals[n].hold, 2)) for n in (0, 150, 950, 1049, 1999)]
    assert told == [(1, 0), (2, 0), (10, 0), (10, 0.5), (10, 0.9)]
    clock.monotonic = lambda: 111
    assert limits.refusal("one").headers["retry-after"] == "1"


def test_a_held_refusal_leaves_its_connection_usable(faulty):
    with contextlib.ExitStack() as stack:
        with device_held(faulty.faults, "detect"):
            accepted = begin(faulty, stack, jpeg(), 8, "/detect")
            wait_until(lambda: faulty.metric("queue_depth") == 8)
            connection = stack.enter_context(faulty.connect())
            head = b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"

            def send(path, body):
                connection.sendall(head % (path, len(body)) + body)
                return read_reply(connection)

            wait_until(lambda: send(b"/detect", b"x").headers["retry-after"] == "10", pause=0)
            assert {send(b"/detect", bytes(size)).status_code for size in [1] * 200 + [300_000] * 5} == {503}
            assert send(b"/classify", jpeg()).status_code == 200
        assert {read_reply(each).status_code for each in accepted} == {200}


def test_detections_leave_threads_memory_and_places_for_classification(faulty):
    file = io.BytesIO()
    Image.new("1", (8192, 8192)).save(file, "PNG")  # it needs more than a whole memory budget
    with contextlib.ExitStack() as stack:
        with device_held(faulty.faults, "detect"):
            (faulty.faults / "held").unlink(missing_ok=True)
            waiting = begin(faulty, stack, file.getvalue(), 1, "/detect")
            wait_until((faulty.faults / "held").exists)
            waiting += begin(faulty, stack, jpeg(), 7, "/detect")
            wait_until(lambda: faulty.metric("queue_depth", task="detect") == 8)
            assert_error(faulty.detect(jpeg()), 503, "overloaded", "8 images to detect")
            assert all("predictions" in result for result in faulty.batch([jpeg()] * 56).json()["results"])
            assert not select.select(waiting, [], [], 0)[0]
        assert {read_reply(connection).status_code for connection in waiting} == {200}


@pytest.mark.parametrize("padding", [0, 300_000])
def test_a_request_whose_client_has_left_costs_no_inference(faulty, padding):
    def count():
        return faulty.metric("batch_size_sum", model="tiny"), faulty.metric("errors_total", code="client_left")

    runs, left = count()
    with device_held(faulty.faults):
        with contextlib.ExitStack() as stack:
            begin(faulty, stack, jpeg() + bytes(padding), 40)
            wait_until(lambda: faulty.metric("queue_depth") == 40)
        wait_until(lambda: count()[1] == left + 40)
        assert faulty.metric("queue_depth") == faulty.metric("upload_bytes") == 0
    assert faulty.classify(jpeg()).status_code == 200
    assert count()[0] - runs <= 4 + 2  # a pass for each thread that was at the device, and the last request's two


def test_a_stuck_backend_hangs_no_request_and_fails_readiness_until_it_answers(tiny_options, tmp_path):
    options = *tiny_options, "--request-timeout", 1
    with serving(*options, command=FAULTY, FAULTS=str(tmp_path), STUCK_SECONDS="0.5") as service:
        with service.begin_upload(100, b"\xff\xd8") as slow, device_held(tmp_path):
            late = service.classify(jpeg())
            assert_error(late, 504, "deadline_exceeded", "1 s")
            assert_error(read_reply(slow), 408, "upload_timeout", "deadline")
            assert service.records()[-1]["request_id"] == late.headers["x-request-id"]
            wait_until(lambda: service.classify(jpeg()).status_code == 504 and not service.answers("/readyz"))
            assert_error(service.client.get("/readyz"), 503, "backend_failed", "stopped answering")
            assert service.metric("ready") == 0
        wait_until(lambda: service.answers("/readyz") and service.classify(jpeg()).status_code == 200)

        assert_error(service.detect(jpeg()), 400, "wrong_task", "is a detector")
        assert service.client.get("/models").json()["standby"] == [] == service.children()


def test_a_small_soak_loses_and_swaps_no_answer(faulty):
    images = [jpeg(n, (64 + n, 200 - n)) for n in range(40)]
    report = soak(faulty.port, images, [jpeg(size=(2000, 1500))], 400, 6)
    assert report.faults == []
    assert len(report.kinds) == 12 and report.kinds.total() == 400
    wait_until(lambda: faulty.metric("queue_depth") == faulty.metric("upload_bytes") == 0)
