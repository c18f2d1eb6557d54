"""Which wheels `make install` asks for, with a stand-in for the driver's tool and for pip."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYTHON = """mkdir -p .venv/bin
printf '#!/bin/sh\\necho "$3" >> asked; case "$3" in *tensorrt*) exit 1;; esac' > .venv/bin/pip
chmod +x .venv/bin/pip"""


@pytest.mark.parametrize(
    ("driver", "extras"),
    [
        ("No devices were found", [".[bench,heic]"]),
        ("535.183.01", [".[bench,heic,cuda12]", ".[tensorrt-cu12]"]),
        ("575.57.08\n575.57.08", [".[bench,heic,cuda12]", ".[tensorrt-cu12]"]),
        ("580.65.06", [".[bench,heic,cuda13]", ".[tensorrt]"]),
    ],
)
def test_the_driver_picks_the_wheels_and_tensorrt_may_be_missing(tmp_path, driver, extras):
    for name in "Makefile", "pyproject.toml", ".python-version":
        shutil.copy(ROOT / name, tmp_path)
    python = f"python{(ROOT / '.python-version').read_text().strip()}"
    for name, script in {"nvidia-smi": f"echo '{driver}'", python: PYTHON}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    made = subprocess.run(["make", "install"], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert made.returncode == 0, made.stderr
    assert (tmp_path / "asked").read_text().split() == extras
    assert ("without TensorRT" in made.stderr) == (len(extras) > 1)
