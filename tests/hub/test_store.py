import os
import signal
import socket
import subprocess
import sys
import time

import pytest

import dcformer
from dcformer.common.files import cache_folder
from dcformer.hub.store import cached_folder, resolve
from dcformer.models.presets import PRESETS, UnknownModel
from dcformer.models.weights.pretrained import timm_pretrained
from dcformer.runtime.backends.cuda.devices import has_gpu

PLAIN = "dcformer-swin-t"
FIRST_START = f"""
import sys, dcformer, dcformer.hub.store as store
try:
    print(store.resolve({PLAIN!r}).name, "torch" in sys.modules)
except dcformer.DCFormerError as error:
    sys.exit(str(error))
"""


def start(**variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", FIRST_START], env=os.environ | variables, process_group=0, **pipes)


@pytest.fixture
def usual_kernels(tmp_path):
    (kernels := cache_folder() / "kernels").mkdir(parents=True, exist_ok=True)
    (tmp_path / "kernels").symlink_to(kernels)


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(UnknownModel, match=PLAIN):
        resolve("swin")


@pytest.mark.usefixtures("usual_kernels")
def test_a_killed_first_start_and_then_a_doubled_one_leave_a_usable_cache(tmp_path, monkeypatch):
    usual = os.environ.get("DCFORMER_CACHE", "")
    monkeypatch.setenv("DCFORMER_CACHE", str(tmp_path))
    folder = cached_folder(PRESETS[PLAIN])
    with start() as killed:
        while not (folder.parent / f".{PLAIN}.partial").exists():
            assert killed.poll() is None, killed.stderr.read()
            time.sleep(0.05)
        os.killpg(killed.pid, signal.SIGKILL)
    assert not folder.exists()

    for process in [start(), start()]:
        said, log = process.communicate()
        assert said.split() == [PLAIN, "False"], log
    assert [path for path in folder.parent.iterdir() if path.is_dir()] == [folder]
    monkeypatch.setenv("DCFORMER_CACHE", usual)
    with dcformer.load(folder) as model:
        assert [step.graph for step in model.bundle.manifest.passes] == ["coefficients"]
        assert model.info.weights.startswith("converted from timm/")


@pytest.mark.usefixtures("usual_kernels")
def test_no_network_gives_one_clear_line(tmp_path):
    with socket.socket() as deaf:  # bound and not listening, so a connection is refused
        deaf.bind(("127.0.0.1", 0))
        hub = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        process = start(DCFORMER_CACHE=str(tmp_path), HF_HUB_CACHE=str(tmp_path / "hub"), HF_ENDPOINT=hub)
        _, log = process.communicate()
    notice, error = log.splitlines()
    assert process.returncode == 1
    assert notice.startswith("building")
    assert error.startswith("cannot download timm/") and "cannot be reached" in error and "refused" in error


def test_a_model_with_no_weights_is_not_blamed_on_the_hub():
    with pytest.raises(dcformer.DCFormerError, match="publishes no weights"):
        timm_pretrained("resnet200")


def test_a_bare_bundle_out_of_the_cache_has_no_graphs_to_give(default_bundle, tmp_path):
    (copy := tmp_path / default_bundle.name).symlink_to(default_bundle)
    assert resolve(default_bundle).lazy_graphs
    with pytest.raises(dcformer.DCFormerError, match="holds no ONNX graphs"):
        dcformer.load(copy, backend="openvino")


@pytest.mark.parametrize(("backend", "message"), [("onyx", "expected one of"), ("gpu", "use the backend cpu")])
def test_a_backend_that_cannot_run_is_refused_before_anything_is_built(tmp_path, monkeypatch, backend, message):
    if backend == "gpu" and has_gpu():
        pytest.skip("there is a GPU")
    monkeypatch.setenv("DCFORMER_CACHE", str(tmp_path))
    with pytest.raises(dcformer.DCFormerError, match=message):
        dcformer.load(backend=backend)
    assert not (tmp_path / "bundles").exists()
