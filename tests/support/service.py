"""Starts the real `dcformer serve` on a loopback port, and makes small uploads for it."""

import contextlib
import io
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from http.client import HTTPResponse
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

DCFORMER = [sys.executable, "-P", "-m", "dcformer.cli"]
FAULTY = [sys.executable, "-P", str(Path(__file__).with_name("faulty.py")), "serve"]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
WORKERS = [1, pytest.param(2, marks=linux_only)]


def jpeg(seed=0, size=(96, 80), **options):
    """Each seed gives other colours, and so other scores."""
    cells = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC).save(file, "JPEG", **options)
    return file.getvalue()


def environment(**variables):
    """The caller's own settings for the service must not leak into a test."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("DCFORMER_") or k == "DCFORMER_CACHE"}
    return kept | variables


def dcformer(*arguments, **variables):
    command = [*DCFORMER, *map(str, arguments)]
    return subprocess.run(command, env=environment(**variables), capture_output=True, text=True, timeout=300)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def wait_until(condition, seconds=60, pause=0.02):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)


def assert_error(reply, status, code, saying=""):
    assert (reply.status_code, reply.json().get("code")) == (status, code)
    assert set(reply.json()) == {"error", "code"}
    assert saying in reply.json()["error"]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def device_held(faults, task="all"):
    """For a service started with FAULTY."""
    (faults / f"hold-{task}").touch()
    try:
        yield
    finally:
        (faults / f"hold-{task}").unlink()


def read_reply(connection):
    reply = HTTPResponse(connection)
    reply.begin()
    return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())


@dataclass
class Service:
    process: subprocess.Popen
    port: int
    client: httpx.Client
    log: Path

    def classify(self, image, **options):
        return self.client.post("/classify", content=image, **options)

    def detect(self, image, **options):
        return self.client.post("/detect", content=image, **options)

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.client.get("/metrics").raise_for_status().text)
        samples = [sample for family in families for sample in family.samples if sample.name == f"dcformer_{name}"]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def records(self):
        """The log's whole lines, each of which has to be JSON."""
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    def batch(self, images, **options):
        return self.client.post("/classify/batch", files=[("file", image) for image in images], **options)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def begin_upload(self, length, sent=b"", headers="", path="/classify"):
        """A socket on which a request has been sent as far as `sent`."""
        connection = self.connect()
        framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
        connection.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{framing}\r\n{headers}\r\n".encode() + sent)
        return connection

    def answers(self, path):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return self.client.get(path).status_code == 200
        except httpx.TransportError:
            return False

    def children(self):
        return psutil.Process(self.process.pid).children()


@contextlib.contextmanager
def serving(*arguments, command=(*DCFORMER, "serve"), until="/readyz", port=None, **variables):
    port = port or free_port()
    with (
        tempfile.NamedTemporaryFile() as log,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client,
    ):
        env = environment(DCFORMER_PORT=str(port), **variables)
        process = subprocess.Popen([*command, *map(str, arguments)], env=env, stdout=log, stderr=log)
        try:
            service = Service(process, port, client, Path(log.name))
            wait_until(lambda: service.answers(until), 900)
            yield service
        finally:
            process.kill()
            process.wait()
