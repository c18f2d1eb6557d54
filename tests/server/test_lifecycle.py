import socket
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from service import (
    FAULTY,
    WORKERS,
    assert_error,
    dcformer,
    device_held,
    jpeg,
    linux_only,
    read_reply,
    serving,
    wait_until,
)

from dcformer.common import host

workers = pytest.mark.parametrize("workers", WORKERS)


def refuses_connections(service):
    try:
        service.connect().close()
    except ConnectionError:
        return True
    return False


@workers
def test_from_loading_to_sigterm(tiny_options, tmp_path, workers):
    hold, held = tmp_path / "hold-all", tmp_path / "held"
    hold.touch()
    with serving(
        *tiny_options, "--workers", workers, command=FAULTY, until="/healthz", FAULTS=str(tmp_path)
    ) as service:
        for reply in (service.client.get("/readyz"), service.classify(jpeg())):
            assert (reply.status_code, reply.json()["code"], reply.headers["retry-after"]) == (503, "starting", "5")
        with service.connect() as early:
            hold.unlink()
            wait_until(lambda: service.answers("/readyz"))
            if workers == 1:  # the same event loop goes on, as it has to on Windows
                early.sendall(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n")
                assert read_reply(early).status_code == 200
        expected, children = service.classify(jpeg()).json(), service.children()

        held.unlink(missing_ok=True)
        hold.touch()
        with (
            service.begin_upload(len(jpeg()), headers="Expect: 100-continue\r\n") as arriving,
            service.begin_upload(len(jpeg()), jpeg()) as running,
        ):
            assert arriving.recv(100).startswith(b"HTTP/1.1 100")
            wait_until(held.exists)
            service.process.terminate()
            wait_until(lambda: refuses_connections(service))
            hold.unlink()
            arriving.sendall(jpeg())
            assert [read_reply(connection).json() for connection in (running, arriving)] == [expected] * 2
        assert service.process.wait(60) == 0
        assert not any(child.is_running() for child in children)
        assert "Traceback" not in service.log.read_text()


@workers
def test_a_stuck_backend_cannot_stop_the_exit_and_its_requests_are_told(tiny_options, tmp_path, workers):
    options = *tiny_options, "--workers", workers, "--stop-timeout", 1
    with (
        serving(*options, command=FAULTY, FAULTS=str(tmp_path)) as service,
        device_held(tmp_path),
        service.begin_upload(len(jpeg()), jpeg()) as running,
    ):
        wait_until((tmp_path / "held").exists)
        service.process.terminate()
        assert_error(read_reply(running), 503, "stopping")
        assert service.process.wait(60) == 0


@workers
def test_a_broken_device_fails_requests_and_health_checks(tiny_options, tmp_path, workers):
    with serving(*tiny_options, "--workers", workers, command=FAULTY, FAULTS=str(tmp_path)) as service:
        (tmp_path / "break").touch()
        replies = [service.classify(jpeg()), service.batch([jpeg()] * 3)]
        for path in ("/healthz", "/readyz"):
            with service.connect() as connection:  # with several processes, another one takes this
                connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
                replies.append(read_reply(connection))
        for reply in replies:
            assert (reply.status_code, reply.json()["code"]) == (503, "backend_failed")
            assert "the device is gone" in reply.json()["error"]


def test_a_port_in_use_is_reported_before_any_model_is_built(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ended = dcformer("serve", "--port", taken.getsockname()[1], DCFORMER_CACHE=str(tmp_path))
    assert ended.returncode == 1
    assert ended.stderr.count("\n") == 1 and "in use" in ended.stderr
    assert not (tmp_path / "bundles").exists()


def test_two_models_of_one_name_are_refused(tiny_bundle):
    ended = dcformer("serve", "--port", 0, "--model", tiny_bundle, "--model", tiny_bundle)
    assert ended.returncode == 1
    assert ended.stderr.count("\n") == 1 and "two models are named 'tiny'" in ended.stderr


@linux_only
def test_serving_loads_no_torch_and_writes_no_upload(service):
    process = psutil.Process(service.process.pid)
    assert "libtorch" not in Path(f"/proc/{process.pid}/maps").read_text()
    before = process.io_counters().write_chars
    assert service.batch([jpeg() + bytes(4 << 20)]).status_code == 200
    assert process.io_counters().write_chars - before < 100_000


@workers
def test_a_ready_backend_answers_until_a_better_one_is_built(tiny_bundle, tmp_path, workers):
    (tmp_path / "unbuilt").touch()
    options = "--model", tiny_bundle, "--backend", "cpu", "--precision", "float32", "--workers", workers
    with serving(*options, command=FAULTY, FAULTS=str(tmp_path)) as service:

        def backend():
            assert service.classify(jpeg()).status_code == 200
            return service.client.get("/models").json()["models"][0]["backend"]

        assert backend() == "onnxruntime"
        (tmp_path / "unbuilt").unlink()
        wait_until(lambda: backend() == "openvino", 120, pause=0.2)
        wait_until((tmp_path / "freed").exists)


@linux_only
def test_on_macos_the_limit_of_open_files_is_raised_as_far_as_it_allows(monkeypatch):
    import resource

    asked = []
    monkeypatch.setattr(host, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(resource, "getrlimit", lambda _: (256, 2**63 - 1))
    monkeypatch.setattr(resource, "setrlimit", lambda _, limits: asked.append(limits))
    host.raise_open_file_limit()
    assert asked == [(10240, 2**63 - 1)]
