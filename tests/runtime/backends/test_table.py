"""Which backend is taken, and what `dcformer doctor` says of it."""

import contextlib
import subprocess
import sys

import pytest

from dcformer.cli.doctor import doctor
from dcformer.common.errors import BackendUnavailable, BadOption
from dcformer.runtime.backends.cuda.devices import check_build, find_gpus, has_gpu
from dcformer.runtime.backends.table import BACKENDS, open_backend
from dcformer.runtime.bundle.folder import Bundle

without_gpu = pytest.mark.skipif(has_gpu(), reason="there is a GPU")
ON_GPU = [name for name, candidate in BACKENDS.items() if candidate.kind == "gpu"]


@without_gpu
@pytest.mark.parametrize("name", ["gpu", *ON_GPU])
def test_a_gpu_that_was_asked_for_never_becomes_the_cpu(tiny_bundle, name):
    with pytest.raises(BackendUnavailable, match="NVIDIA driver"):
        open_backend(Bundle.open(tiny_bundle), name)


@without_gpu
def test_auto_imports_no_gpu_library_where_there_is_no_gpu(tiny_bundle):
    script = "import sys, dcformer; dcformer.load(sys.argv[1]).close(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, tiny_bundle], text=True).split()
    assert not [name for name in modules if name.startswith(("torch", "triton", "tensorrt", "cuda"))]


@without_gpu
def test_gpu_backends_that_fail_to_load_each_give_way_with_a_reason(tiny_bundle, monkeypatch, caplog):
    """The driver is said to list a GPU, and then the real libraries find none."""
    monkeypatch.setattr(
        "dcformer.runtime.backends.cuda.devices._number", lambda function, *_: 13000 if "Version" in function else 1
    )
    monkeypatch.setattr("dcformer.runtime.backends.cuda.devices._call", lambda *_: None)
    try:
        backend = open_backend(Bundle.open(tiny_bundle))
    finally:
        find_gpus.cache_clear()
    backend.close()
    assert BACKENDS[backend.info.backend].kind == "cpu"
    warnings = " ".join(record.message for record in caplog.records if record.levelname == "WARNING")
    assert all(name in warnings for name in ON_GPU)


@pytest.mark.parametrize(
    ("driver", "built_for", "refusal"),
    [
        (12020, "12.8", None),
        (13000, "12.8", None),
        (13000, "13.2", None),
        (12090, "13.0", "`cuda12`"),
        (13000, "", "no CUDA"),
    ],
)
def test_a_library_runs_on_drivers_of_its_cuda_or_later(monkeypatch, driver, built_for, refusal):
    monkeypatch.setattr("dcformer.runtime.backends.cuda.devices._number", lambda *_: driver)
    with pytest.raises(BackendUnavailable, match=refusal) if refusal else contextlib.nullcontext():
        check_build("torch", built_for)


@pytest.mark.parametrize(("driver", "found"), [(12010, False), (12020, True), (12090, True), (13000, True)])
def test_drivers_from_535_on_have_a_gpu(monkeypatch, driver, found):
    monkeypatch.setattr(
        "dcformer.runtime.backends.cuda.devices._number", lambda call, *_: driver if "Version" in call else 1
    )
    monkeypatch.setattr("dcformer.runtime.backends.cuda.devices._call", lambda *_: None)
    monkeypatch.setattr("dcformer.runtime.backends.cuda.devices.find_gpus", find_gpus.__wrapped__)
    assert has_gpu() == found


def test_a_backend_that_is_put_last_still_serves_if_no_other_does(tiny_bundle):
    for name, expected in ("cpu", "onnxruntime"), ("openvino", "openvino"):
        with contextlib.closing(open_backend(Bundle.open(tiny_bundle), name, last=["numba", "openvino"])) as backend:
            assert backend.info.backend == expected


def test_an_unknown_name_lists_the_known(tiny_bundle):
    with pytest.raises(BadOption, match=r"tensorrt.*got 'cuda'"):
        open_backend(Bundle.open(tiny_bundle), "cuda")


@pytest.mark.parametrize("_", [pytest.param("gpu", marks=pytest.mark.gpu) if has_gpu() else "cpu"])
def test_doctor_names_the_backend_that_auto_takes(tiny_bundle, capsys, _):
    doctor(str(tiny_bundle))
    rows = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines() if line)
    backend = open_backend(Bundle.open(tiny_bundle))
    backend.close()
    assert rows[backend.info.backend].startswith(f"auto takes this one, in {backend.info.precision}")
    assert "numba" in rows["libraries"] and rows["gpu"].startswith("0" if has_gpu() else "none")
    assert set(BACKENDS) < set(rows)
