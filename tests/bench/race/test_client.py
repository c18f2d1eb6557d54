import email
import io
import subprocess
import sys

import psutil
import pytest
from PIL import Image
from service import jpeg, wait_until

from dcformer.bench.errors import BenchFailed
from dcformer.bench.race.client import Clients, Endpoint, Refused, ask
from dcformer.bench.race.processes import started


def pixels(data):
    return Image.open(io.BytesIO(data)).tobytes()


@pytest.mark.parametrize("processes", [1, 2])
def test_each_client_keeps_one_connection_and_each_upload_is_new(their_service, tmp_path, processes):
    (file := tmp_path / "a.jpg").write_bytes(jpeg())
    with Clients(processes) as clients:
        turn = clients.drive(Endpoint(their_service.url), [file] * 12, 3, 0)
        assert len(turn.latencies) == len(their_service.requests) == 12 * processes
        paths, _, bodies, peers = zip(*their_service.requests, strict=True)
        assert len(clients.drive(Endpoint(their_service.url), [file], 1, 0).latencies) == 2
    assert (set(paths), len(set(peers)), len(set(bodies))) == ({"/classify"}, 3, len(bodies))
    assert set(map(pixels, bodies)) == {pixels(jpeg())}


def test_a_form_a_key_and_a_query_reach_the_service(their_service):
    endpoint = Endpoint(f"{their_service.url}/v1/predict?token=hush", "upload", "secret")
    assert ask(endpoint, jpeg()) == b"a cat"
    ((path, headers, body, _),) = their_service.requests
    assert (path, headers["Authorization"]) == ("/v1/predict?token=hush", "Bearer secret")
    (part,) = email.message_from_bytes(f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + body).get_payload()
    assert part.get_param("name", header="Content-Disposition") == "upload"
    assert pixels(part.get_payload(decode=True)) == pixels(jpeg())
    assert "hush" not in endpoint.name


def test_a_service_that_closes_after_each_reply_is_timed(their_service, tmp_path):
    their_service.framing = ("Connection", "close")
    (file := tmp_path / "a.jpg").write_bytes(jpeg())
    assert ask(Endpoint(their_service.url), jpeg()) == b"a cat"
    assert len(Clients().drive(Endpoint(their_service.url), [file] * 5, 1, 0).latencies) == 5


def test_an_error_or_half_a_reply_is_never_timed_as_an_answer(their_service, tmp_path):
    (file := tmp_path / "a.jpg").write_bytes(jpeg())
    their_service.status = 503
    with pytest.raises(Refused, match="503: a cat"):
        Clients().drive(Endpoint(their_service.url), [file], 2, 0)
    their_service.status, their_service.framing = 200, ("Content-Length", "999")
    with pytest.raises(BenchFailed, match="closed the connection"):
        ask(Endpoint(their_service.url), jpeg())


@pytest.mark.parametrize("url", ["localhost:8000", "ftp://localhost/", "http://localhost:port", "http://a:b@localhost"])
def test_a_bad_url_is_a_message(url):
    with pytest.raises(BenchFailed, match="expected a URL"):
        Endpoint(url)


def test_a_service_that_cannot_start_says_why():
    with pytest.raises(BenchFailed, match=r"did not start: .*No module named absent"), started(["absent"]):
        pass


def test_a_service_does_not_outlive_a_killed_benchmark(tiny_bundle):
    script = (
        "import sys, time; from dcformer.bench.race import contenders, processes\n"
        "with processes.started(contenders.ours(sys.argv[1], 'onnxruntime').service) as service:\n"
        "    print(service.process.pid, flush=True); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-P", "-c", script, tiny_bundle], stdout=subprocess.PIPE) as bench:
        try:
            service = psutil.Process(int(bench.stdout.readline()))
        finally:
            bench.kill()

    def gone():
        try:
            return service.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(gone)
