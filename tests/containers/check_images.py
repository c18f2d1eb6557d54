"""Builds the images and runs them, with podman and Compose. `make container-test` runs this file; `make test` does not.

`DCFORMER_TEST_IMAGE` names a cpu image that podman already has. All runs in a network namespace with no way out.
"""

import contextlib
import io
import json
import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import huggingface_hub.constants
import psutil
import pytest
from PIL import Image
from service import Service, environment, jpeg, read_reply, wait_until

from dcformer.models.presets import DEFAULT, PRESETS, weights_of
from dcformer.models.weights.published import download
from dcformer.runtime.tasks.table import TASKS

HERE = Path(__file__).parent
PROJECT = "dcformer-test"
LARGEST_IMAGE = 1.3e9
GPU_BUILD_ROOM = 80e9  # buildah holds several copies of its libraries at once
COLD = ("--env", "DCFORMER_READONLY_CACHE=")  # the image's own models and kernels are hidden


def start(*command, cwd=None, **options):
    """Not in the checkout, where podman would leave a file for each container that runs out of memory."""
    variables = environment(CONTAINERS_CONF=str(HERE / "containers.conf"))
    return subprocess.Popen(list(map(str, command)), env=variables, cwd=cwd or tempfile.gettempdir(), **options)


def run(*command, check=True, cwd=None):
    process = start(*command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    stdout, stderr = process.communicate()
    assert not (check and process.returncode), stdout[-3000:] + stderr[-3000:]
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def podman(*arguments):
    return run("podman", *arguments).stdout.strip()


def logs(name):
    return run("podman", "logs", name).stderr


def build(target):
    run(HERE / "build.sh", target)
    return f"localhost/{PROJECT}-{target}"


@pytest.fixture(scope="module")
def image():
    return os.environ.get("DCFORMER_TEST_IMAGE") or build("cpu")


@contextlib.contextmanager
def own_network():
    """This thread and what it starts. Podman's bridge and its rules stay in here."""
    with Path("/proc/thread-self/ns/net").open() as usual:
        os.unshare(os.CLONE_NEWNET)
        try:
            run("ip", "link", "set", "lo", "up")
            yield
        finally:
            os.setns(usual, os.CLONE_NEWNET)


class Container(Service):
    def __init__(self, name, port, client):
        self.name, self.port, self.client = name, port, client

    def inspect(self):
        return json.loads(podman("inspect", self.name))[0]

    def logs(self):
        return logs(self.name)

    def is_ready(self):
        with contextlib.suppress(httpx.TransportError):
            return self.client.get("/readyz").status_code == 200
        return False

    def wait_until_ready(self):
        wait_until(lambda: self.is_ready() or not self.inspect()["State"]["Running"], 240, pause=0.5)
        assert self.is_ready(), self.logs()
        return self

    def answer(self, task, image):
        """It waits for a model that is loaded on first use."""
        deadline = time.monotonic() + 300
        while (reply := self.client.post(f"/{task}", content=image)).json().get("code") == "preparing":
            assert time.monotonic() < deadline, self.logs()
            time.sleep(0.5)
        assert reply.status_code == 200, (reply.text, self.logs())
        return reply.json()


@contextlib.contextmanager
def reaching(name, port=8000):
    headers = {"connection": "close"}
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120, trust_env=False) as client:
        yield Container(name, port, client)


@contextlib.contextmanager
def started(image, *options, port=8000):
    """`podman run`, in the test's own network."""
    settings = ("--env", "DCFORMER_HOST=127.0.0.1", "--env", f"DCFORMER_PORT={port}")
    name = podman("run", "--detach", "--pull=never", "--network=host", "--cap-drop=all", *settings, *options, image)
    try:
        with reaching(name, port) as container:
            yield container
    finally:
        podman("rm", "--force", "--time=0", "--volumes", name)


@contextlib.contextmanager
def checkout(folder, image, target="cpu", **dotenv):
    """Gives `docker compose`, in a folder with the real file and this `.env`."""
    shutil.copy(HERE.parents[1] / "docker-compose.yml", folder)
    (folder / ".env").write_text("".join(f"DCFORMER_{name}={value}\n" for name, value in dotenv.items()))
    for mounted in "bundles", "keys":
        (folder / mounted).mkdir(exist_ok=True)
    podman("tag", image, f"docker.io/library/{PROJECT}-{target}")
    socket = folder / "podman.sock"

    def compose(*arguments, check=True):
        command = "docker-compose", "--host", f"unix://{socket}", "--project-name", PROJECT
        return run(*command, *arguments, check=check, cwd=folder)

    with own_network():
        engine = start("podman", "system", "service", "--time=0", f"unix://{socket}")
        try:
            wait_until(socket.exists)
            yield compose
        finally:
            compose("--profile", "cpu", "down", "--volumes", "--timeout", 0, check=False)
            engine.terminate()
            engine.wait()
            podman("untag", image, f"docker.io/library/{PROJECT}-{target}")


UP = "up", "--no-build", "--pull", "never"
CPU = f"{PROJECT}-cpu-1"


@pytest.fixture(scope="module")
def tiger(shared_data):
    return next((shared_data / "imagenet/native/n02129604").iterdir()).read_bytes()


def top_label(container, image):
    return container.answer("classify", image)["predictions"][0]["label"]


def test_the_cpu_image_is_small_and_holds_no_torch(image):
    assert int(podman("image", "inspect", "--format={{.Size}}", image)) <= LARGEST_IMAGE
    installed = podman("run", "--rm", "--network=none", "--entrypoint=pip", image, "freeze").lower().splitlines()
    pinned = {line.partition(" ")[0] for line in (HERE.parents[1] / "constraints.txt").read_text().splitlines()}
    others = {line.replace("_", "-") for line in installed if not line.startswith("dcformer ")}
    assert others <= pinned
    assert not [line for line in others if line.startswith(("torch", "nvidia"))]


def test_openvino_runs_with_what_is_left_of_it(image):
    code = """import numpy, openvino as ov, openvino.opset13 as ops
x = ops.parameter([], ov.Type.f32)
print(ov.compile_model(ov.Model([ops.relu(x)], [x]), "CPU")(numpy.array(3, "f"))[0].item())"""
    assert podman("run", "--rm", "--network=none", "--entrypoint=python", image, "-c", code) == "3.0"


class TestTheDefaultServiceInOneCoreAndOneGigabyte:
    @pytest.fixture(scope="class")
    @staticmethod
    def compose(image, tmp_path_factory):
        with checkout(tmp_path_factory.mktemp("checkout"), image, CPUS=1, MEMORY="1g") as compose:
            compose(*UP, "--detach", "cpu")
            yield compose

    @pytest.fixture
    def container(self, compose):
        with reaching(CPU) as container:
            yield container.wait_until_ready()

    def test_it_answers_every_task_with_nothing_to_download_or_compile(self, container, tiger, shared_data):
        assert top_label(container, tiger) == "tiger"
        bears = (shared_data / "coco/val2017/000000318080.jpg").read_bytes()
        answers = {name: container.answer(name, bears) for name in TASKS}
        assert [answer["model"] for answer in answers.values()] == [task.default_model for task in TASKS.values()]
        assert [found["label"] for found in answers["detect"]["detections"]][:2] == ["bear", "bear"]
        assert podman("exec", CPU, "find", "/cache", "-type", "f") == ""

    def test_it_keeps_to_the_limits(self, container):
        assert "1 core" in container.client.get("/models").text
        code = "from dcformer.common.host import memory_limit; print(memory_limit())"
        assert int(podman("exec", CPU, "python", "-c", code)) == 1 << 30

    def test_the_health_check_passes(self, container):
        podman("healthcheck", "run", CPU)
        assert container.inspect()["State"]["Health"]["Status"] == "healthy"

    def test_no_mix_of_uploads_kills_it(self, container, tiger):
        for task in TASKS:
            container.answer(task, tiger)
        before = container.inspect()["State"]["StartedAt"]
        with ThreadPoolExecutor(48) as pool:
            sent = [(f"/{task}", body) for body in [*heavy_uploads(), tiger] * 2 for task in TASKS]
            replies = list(pool.map(lambda each: container.client.post(each[0], content=each[1]), sent))
        statuses = {reply.status_code for reply in replies}
        assert {200, 413} <= statuses <= {200, 413, 503}, container.logs()
        assert top_label(container, tiger) == "tiger"
        assert container.inspect()["State"]["StartedAt"] == before

    def test_sigterm_lets_a_request_finish_and_it_starts_again(self, compose, container, tiger):
        with container.begin_upload(len(tiger), tiger[:1000]) as upload, ThreadPoolExecutor() as pool:
            stopping = pool.submit(compose, "stop", "cpu")
            wait_until(lambda: not container.is_ready())
            upload.sendall(tiger[1000:])
            assert read_reply(upload).json()["predictions"][0]["label"] == "tiger"
            stopping.result()
        assert container.inspect()["State"]["ExitCode"] == 0
        compose("start", "cpu")
        assert top_label(container.wait_until_ready(), tiger) == "tiger"

    def test_it_is_restarted_after_a_crash(self, container, tiger):
        before = container.inspect()
        (service,) = psutil.Process(before["State"]["Pid"]).children()
        service.kill()
        wait_until(lambda: container.inspect()["RestartCount"] > before["RestartCount"], pause=0.5)
        wait_until(lambda: container.inspect()["State"]["Running"], pause=0.5)
        assert top_label(container.wait_until_ready(), tiger) == "tiger"


def heavy_uploads():
    """Small files of large pictures, from those that only just fit to those that cannot, and one long file."""

    def encoded(kind, mode, side, **options):
        Image.new(mode, (side, side), "white").save(file := io.BytesIO(), kind, **options)
        return file.getvalue()

    return [
        *(encoded("PNG", "1", side) for side in (4000, 7000, 16000)),
        *(encoded("PNG", "RGBA", side, compress_level=1) for side in (2500, 4000, 6000)),
        *(encoded("WEBP", "RGB", side, lossless=True, method=0) for side in (2000, 3500, 7000)),
        *(encoded("JPEG", "RGB", side, progressive=True, subsampling=0) for side in (4000, 8000)),
        jpeg() + bytes(30 << 20),
    ]


def test_keys_and_a_mounted_bundle_which_is_swapped(image, tiger, tmp_path):
    settings = {"API_KEYS": "from-env", "API_KEYS_FILE": "keys/api", "MODEL": "bundles/mine"}
    mine = tmp_path / "bundles/mine"
    with checkout(tmp_path, image, **settings) as compose, reaching(CPU) as container:
        copy = f'cp -r "$DCFORMER_READONLY_CACHE"/bundles/*/{DEFAULT} /out/mine'
        podman("run", "--rm", "--network=none", "-u0", f"-v{mine.parent}:/out", "--entrypoint=sh", image, "-c", copy)
        (tmp_path / "keys/api").write_text("first\n")
        compose(*UP, "--detach", "cpu")
        container.wait_until_ready()

        def status(key):
            return container.classify(tiger, headers={"authorization": f"Bearer {key}"}).status_code

        assert container.classify(tiger).status_code == 401
        assert [status(key) for key in ("wrong", "from-env", "first")] == [401, 200, 200]
        (tmp_path / "keys/new").write_text("second\n")
        (tmp_path / "keys/new").replace(tmp_path / "keys/api")
        wait_until(lambda: [status("first"), status("second")] == [401, 200], pause=0.5)

        container.client.headers["authorization"] = "Bearer second"
        old = container.answer("classify", tiger)
        assert (old["model"], old["predictions"][0]["label"]) == ("mine", "tiger")
        new = shutil.copytree(mine, tmp_path / "new")
        (new / "manifest.json").write_text((mine / "manifest.json").read_text().replace('"tiger"', '"Panthera"'))
        shutil.rmtree(mine)
        new.rename(mine)
        wait_until(lambda: top_label(container, tiger) == "Panthera", 120, pause=0.5)
        assert container.answer("classify", tiger)["revision"] != old["revision"]


def test_with_nothing_writable_it_serves_under_any_user_id(image, tiger, tmp_path):
    options = "--read-only", "--read-only-tmpfs=false", f"--volume={tmp_path}:/cache:ro", "--user=4242:4242"
    with own_network(), started(image, *options, "--passwd=false", "--env=HOME=") as container:
        assert top_label(container.wait_until_ready(), tiger) == "tiger"
        assert container.batch([tiger, jpeg() + bytes(2 << 20)]).status_code == 200
        assert container.answer("detect", tiger)["model"] == TASKS["detect"].default_model


@pytest.mark.parametrize("target", ["cpu", pytest.param("gpu", marks=pytest.mark.slow)])
def test_with_no_gpu_up_stops_with_one_line(image, tmp_path, target):
    """The cpu image holds the same check, and spares a build of several gigabytes."""
    if target == "gpu" and shutil.disk_usage(podman("info", "--format={{.Store.GraphRoot}}")).free < GPU_BUILD_ROOM:
        pytest.skip(f"building the gpu image needs {GPU_BUILD_ROOM / 1e9:.0f} GB of free disk")
    (tmp_path / "docker-compose.override.yml").write_text(  # as where the container toolkit passes no GPU in
        "services: {gpu: {deploy: !reset null}, gpu-check: {deploy: !reset null}}"
    )
    with checkout(tmp_path, image if target == "cpu" else build("gpu"), "gpu") as compose:
        ended = compose(*UP, check=False)
        (line,) = logs(f"{PROJECT}-gpu-check-1").splitlines()
        assert ended.returncode and line in ended.stdout + ended.stderr and line.endswith("docker compose up cpu")
        assert compose("ps", "--quiet", "--status", "running", "--status", "restarting").stdout == ""


@pytest.fixture
def weights():
    """Options that mount this machine's Hugging Face cache, read-only and with the default classifier in it."""
    download(weights_of(PRESETS[DEFAULT]))
    return f"--volume={huggingface_hub.constants.HF_HUB_CACHE}:/weights:ro", "--env=HF_HUB_CACHE=/weights"


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        ["--mount=type=tmpfs,destination=/cache,ro"],
        ["--tmpfs=/cache:size=64k"],
        ["--user=4242", "--passwd=false", "--env=HOME=", "--env=DCFORMER_CACHE=", "--unsetenv=HF_HOME"],
    ],
    ids=["read-only", "full", "no home"],
)
def test_a_cold_cache_that_cannot_be_written_stops_nothing(image, tiger, weights, options):
    with own_network(), started(image, *COLD, *weights, *options) as container:
        assert top_label(container.wait_until_ready(), tiger) == "tiger"
        assert "takes its place" in container.logs() and "Traceback" not in container.logs()


@pytest.mark.slow
def test_two_processors_fill_one_cache_and_its_damage_is_mended(image, tiger, weights, tmp_path):
    tmp_path.chmod(0o1777)
    shared = *COLD, *weights, f"--volume={tmp_path}:/cache"
    older = "--env=NUMBA_CPU_NAME=generic", "--env=DCFORMER_ISA=plain"

    def start_both():
        with own_network(), started(image, *shared) as one, started(image, *shared, *older, port=8001) as other:
            assert [top_label(each.wait_until_ready(), tiger) for each in (one, other)] == ["tiger"] * 2
        return {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*") if file.is_file()}

    filled = start_both()
    kernel, network = next(tmp_path.glob("kernels/unstuff-*")), next(tmp_path.rglob("network.safetensors"))
    kernel.write_bytes(b"")
    os.truncate(network, 1 << 20)
    mended = start_both()
    assert mended.keys() == filled.keys()
    assert {file for file in filled if mended[file] != filled[file]} == {kernel, *network.parent.iterdir()}
    assert kernel.stat().st_size and network.stat().st_size > 1 << 20
