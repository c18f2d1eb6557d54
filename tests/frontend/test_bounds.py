"""The property tests and a short fuzz again with bounds checks, which Numba reads from the environment on import."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
OVERRUN = """
import numba, numpy as np, pytest
from dcformer.frontend.jpeg.intrinsics import peek

read = numba.njit(lambda stream, bit: peek(stream, bit))
assert read(np.ones(16, np.uint8), 64) == 0x0101010101010101
for bit in 72, -8:
    with pytest.raises(IndexError):
        read(np.ones(16, np.uint8), bit)
"""


def run_checked(*arguments, **variables):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"} | variables
    result = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_intrinsics_are_checked_too():
    run_checked("-c", OVERRUN)


@pytest.mark.parametrize("processor", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=["this-processor", "no-extensions"])
def test_properties(processor):
    files = HERE / "jpeg/test_reader.py", HERE / "jpeg/test_resampler.py"
    run_checked("-m", "pytest", *files, "-k", "any_ or other_specs or upsampled", "-p", "no:cacheprovider", **processor)


def test_fuzz(tmp_path):
    run_checked(HERE / "fuzz.py", "--cases", "4000", "--out", tmp_path)
