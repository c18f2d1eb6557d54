"""What the Dockerfile and Compose's file say, with no container engine. `check_images.py` runs the images."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from service import DCFORMER, FAULTY, dcformer, environment, free_port, jpeg, serving

from dcformer.cli.main import app
from dcformer.runtime.backends.cuda.devices import has_gpu

ROOT = Path(__file__).parents[2]


def instructions(target):
    """A stage's instructions, after those of the stages that it is built on."""
    text = re.sub(r"^#.*\n", "", (ROOT / "Dockerfile").read_text(), flags=re.M).replace("\\\n", "")
    base, text = re.fullmatch(r"\s*ARG BASE=(\S+)(.*)", text, re.S).groups()
    text, stages = text.replace("${BASE}", base), {}
    for word, rest in re.findall(r"^([A-Z]+) (.*)", text, re.M):
        if word == "FROM":
            base, name = rest.split(" AS ")
            stage = stages[name] = list(stages.get(base, [(word, base)]))
        else:
            stage.append((word, rest))
    return stages[target]


def image_variables(target):
    pairs = (pair.split("=", 1) for word, rest in instructions(target) if word == "ENV" for pair in shlex.split(rest))
    return dict(pairs)


def health_check(port, process_id):
    python, *arguments, first_process = json.loads(dict(instructions("cpu"))["HEALTHCHECK"].partition("CMD")[2])
    assert (python, first_process) == ("python", "1")
    command = [sys.executable, "-P", *arguments, str(process_id)]
    return subprocess.run(command, env=environment(DCFORMER_PORT=str(port)), capture_output=True, text=True)


@pytest.fixture
def compose(tmp_path):
    """Gives the services that Compose would start, for a `.env` and the services asked for."""
    command = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(command[0]) or subprocess.run([*command, "version"], capture_output=True).returncode:
        pytest.skip("needs Docker Compose")
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)

    def services(dotenv, *names):
        (tmp_path / ".env").write_text(dotenv)
        config = [*command, "config", "--format", "json", *names]
        shown = subprocess.run(config, cwd=tmp_path, env=environment(), capture_output=True, text=True, check=True)
        return json.loads(shown.stdout)["services"]

    return services


def container_variables(service):
    """Those of the service's own, but for the cache, which stays where it is on this machine."""
    variables = image_variables(service["build"]["target"]) | service["environment"]
    return {name: value for name, value in variables.items() if name.startswith("DCFORMER_") and "CACHE" not in name}


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_an_image_is_pinned_unprivileged_and_closed(target):
    last, variables = dict(instructions(target)), image_variables(target)
    assert "@sha256:" in last["FROM"]
    assert int(last["USER"]) > 0
    assert json.loads(last["ENTRYPOINT"]) + json.loads(last["CMD"]) == ["dcformer", "serve"]
    assert not {"DCFORMER_NO_AUTH", "DCFORMER_PUBLISH"} & set(variables)
    assert all(Path(variables[name]).is_relative_to(last["VOLUME"]) for name in ("DCFORMER_CACHE", "HF_HOME"))
    ended = dcformer("serve", DCFORMER_HOST=variables["DCFORMER_HOST"])
    assert ended.returncode == 1 and "API keys" in ended.stderr


def test_hadolint_finds_nothing():
    if not shutil.which("hadolint"):
        pytest.skip("needs hadolint")
    linted = subprocess.run(["hadolint", ROOT / "Dockerfile"], capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")


def test_up_runs_one_service_on_loopback(compose):
    example = (ROOT / ".env.example").read_text()
    for name, services in {"gpu": compose(example), "cpu": compose(example, "cpu")}.items():
        assert set(services) - {f"{name}-check"} == {name}
        service = services[name]
        assert service["build"]["target"] == name
        assert ("nvidia" in json.dumps(service.get("deploy"))) == (name == "gpu")
        assert [(port["host_ip"], port["published"]) for port in service["ports"]] == [("127.0.0.1", "8000")]
        assert service["environment"]["DCFORMER_PUBLISH"] == "127.0.0.1"
        mounts = {mount["target"]: (mount["type"], mount.get("read_only", False)) for mount in service["volumes"]}
        assert mounts == {"/cache": ("volume", False), "/bundles": ("bind", True), "/keys": ("bind", True)}


def test_each_variable_in_the_example_has_an_effect(compose):
    names = re.findall(r"^#(DCFORMER_\w+)=", (ROOT / ".env.example").read_text(), re.M)
    values = {name: f"127.0.0.{n}" for n, name in enumerate(names, 100)}
    values |= {"DCFORMER_PORT": "9123", "DCFORMER_CPUS": "1.75", "DCFORMER_MEMORY": "987654321"}
    shown = json.dumps(compose("".join(f"{name}={value}\n" for name, value in values.items())))
    assert [name for name, value in values.items() if value not in shown] == []


def test_every_option_of_serve_is_passed_on_or_left_out_on_purpose(compose):
    options = typer.main.get_command(app).commands["serve"].params
    offered = {f"DCFORMER_{option.name.upper()}" for option in options if not re.search("ray|replicas", option.name)}
    passed = set(container_variables(compose("")["gpu"]))
    assert offered - passed == {"DCFORMER_NO_AUTH", "DCFORMER_PORT", "DCFORMER_STOP_TIMEOUT"} and passed <= offered


def test_the_cpu_service_answers_with_the_users_bundle(compose, tiny_bundle):
    variables = container_variables(compose(f"DCFORMER_MODEL={tiny_bundle}\n", "cpu")["cpu"])
    with serving(command=[*DCFORMER, "serve", "--host", "127.0.0.1"], **variables) as service:
        assert service.classify(jpeg(), headers={"host": "cpu:8000"}).json()["model"] == "tiny"


def test_an_open_port_needs_keys_whatever_else_is_set(compose):
    service = compose("DCFORMER_PUBLISH=0.0.0.0\nDCFORMER_NO_AUTH=1\n", "cpu")["cpu"]
    assert service["ports"][0]["host_ip"] == "0.0.0.0"
    ended = dcformer("serve", **container_variables(service))
    assert ended.returncode == 1 and "DCFORMER_API_KEYS" in ended.stderr


def test_the_gpu_image_fails_rather_than_fall_back(tiny_bundle):
    if has_gpu():
        pytest.skip("needs a machine without a GPU")
    backend = image_variables("gpu")["DCFORMER_BACKEND"]
    ended = dcformer("serve", "--port", 0, "--model", tiny_bundle, DCFORMER_BACKEND=backend)
    assert ended.returncode == 1 and "the backend gpu cannot run" in ended.stderr


def test_the_health_check_passes_when_ready_and_ends_a_broken_service(tiny_bundle, tmp_path):
    with serving("--model", tiny_bundle, "--backend", "onnxruntime", command=FAULTY, FAULTS=str(tmp_path)) as service:
        assert health_check(free_port(), service.process.pid).returncode == 1
        assert health_check(service.port, service.process.pid).returncode == 0
        (tmp_path / "break").touch()
        assert service.classify(jpeg()).status_code == 503
        checked = health_check(service.port, service.process.pid)
        assert checked.returncode == 1 and "the device is gone" in checked.stderr
        assert service.process.wait(60) == 0
