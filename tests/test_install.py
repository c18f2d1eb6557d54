"""What each way of installing brings, and what is said of a library that it leaves out."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from PIL import Image

import dcformer
from dcformer.common.extras import MODULES
from dcformer.common.files import cache_folder

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
HEAVY = sorted({module for modules in MODULES.values() for module in modules})
PYTHON = """mkdir -p .venv/bin
printf '#!/bin/sh\\necho "$3" >> asked; case "$3" in *tensorrt*) exit 1;; esac' > .venv/bin/pip
echo "#!/bin/sh" > .venv/bin/dcformer
chmod +x .venv/bin/*"""


@pytest.mark.parametrize(
    ("target", "driver", "extras"),
    [
        ("serve", "No devices were found", [".[heic]"]),
        ("serve", "580.65.06", [".[heic,cuda13]", ".[tensorrt]"]),
        ("install", "No devices were found", [".[all]"]),
        ("install", "535.183.01", [".[all,cuda12]", ".[tensorrt-cu12]"]),
        ("install", "575.57.08\n575.57.08", [".[all,cuda12]", ".[tensorrt-cu12]"]),
    ],
)
def test_the_driver_picks_the_wheels_and_tensorrt_may_be_missing(tmp_path, target, driver, extras):
    for name in "Makefile", "pyproject.toml", ".python-version", "constraints.txt", "constraints-cuda12.txt":
        shutil.copy(ROOT / name, tmp_path)
    python = f"python{(ROOT / '.python-version').read_text().strip()}"
    for name, script in {"nvidia-smi": f"echo '{driver}'", python: PYTHON}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    made = subprocess.run(["make", target], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert made.returncode == 0, made.stderr
    assert (tmp_path / "asked").read_text().split() == extras
    assert ("without TensorRT" in made.stderr) == (len(extras) > 1)


def brought_by(requirements):
    """The names of the distributions that these ask for, through this package's own extras."""
    names = set()
    for requirement in map(Requirement, requirements):
        extras = requirement.extras if requirement.name == "dcformer" else ()
        names |= {requirement.name}.union(*(brought_by(PROJECT["optional-dependencies"][each]) for each in extras))
    return names


@pytest.mark.parametrize("extra", MODULES)
def test_an_extra_that_is_advised_brings_its_libraries(extra):
    names = {name.replace("-", "_").replace("_cu13", "") for name in brought_by([f"dcformer[{extra}]"])}
    indirect = {"triton": "torch", "pyarrow": "ray"}
    for module in MODULES[extra]:
        assert any(name.startswith(indirect.get(module, module)) for name in names), module


@pytest.fixture(scope="module")
def light(tmp_path_factory):
    """Runs the command in a folder with a picture, where neither it nor its children can import an extra's library."""
    folder = tmp_path_factory.mktemp("light")
    (folder / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({HEAVY}))")
    Image.radial_gradient("L").save(folder / "a.jpg")
    (folder / "cache").mkdir()
    (kernels := cache_folder() / "kernels").mkdir(parents=True, exist_ok=True)
    (folder / "cache/kernels").symlink_to(kernels)
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": paths, "DCFORMER_CACHE": str(folder / "cache"), "CUDA_VISIBLE_DEVICES": ""}

    def run(*arguments):
        command = [sys.executable, "-m", "dcformer.cli", *map(str, arguments)]
        return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)

    return run


def test_a_preset_is_converted_and_answers_with_no_extra(light, shared_data):
    done = light("classify", shared_data / "imagenet/native/n01440764/n01440764_tench.JPEG", "--top-k", 1)
    assert done.returncode == 0 and done.stdout.split()[-1] == "tench", done.stderr
    assert "building" in done.stderr


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("classify a.jpg --backend openvino", "export"),
        ("export dcformer-swin-t --out out", "export"),
        ("train dcformer-swin-t --data . --out run", "train"),
    ],
)
def test_what_lacks_its_extra_says_what_to_run(light, command, extra):
    done = light(*command.split())
    (line,) = (line for line in done.stderr.splitlines() if not line.startswith("building"))
    assert done.returncode == 1 and f"run: pip install 'dcformer[{extra}]'" in line


def test_the_service_imports_no_heavy_library(default_bundle):
    script = """
import sys, dcformer.cli.main, dcformer.server.serve, dcformer.hub.preflight
dcformer.load(backend="cpu").close()
print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert not {*HEAVY, "onnx", "openvino", "huggingface_hub"} & set(loaded.split())


def test_the_version(light):
    assert light("--version").stdout == f"dcformer {dcformer.__version__}\n"
