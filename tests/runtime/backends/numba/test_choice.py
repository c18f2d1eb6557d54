"""Which instruction set is used, and the key of the kernel cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dcformer
from dcformer.common.errors import BadOption
from dcformer.runtime.backends.numba import isa

ROOT = Path(__file__).parents[4]
DISPATCH = "runtime/backends/numba/kernels/dispatch.py"
AVX2 = {"avx2", "fma"}
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512dq"}


@pytest.mark.parametrize(
    ("features", "best"),
    [
        (AVX512 | {"avx512vnni", "avxvnni"}, "avx512"),
        (AVX2 | {"avxvnni"}, "avxvnni"),
        (AVX512, "avx2"),
        ({"avx"}, "plain"),
        ({"neon", "dotprod"}, "neon"),
        ({"neon"}, "plain"),
    ],
)
def test_the_best_that_the_processor_has_is_the_default(monkeypatch, features, best):
    monkeypatch.setattr(isa, "cpu_features", lambda: features)
    monkeypatch.delenv("DCFORMER_ISA", raising=False)
    assert isa.chosen().name == best


@pytest.mark.parametrize("name", ["avx9", min(set(isa.INSTRUCTION_SETS) - set(isa.available()))])
def test_one_that_cannot_be_had_is_an_error_and_not_a_slower_backend(monkeypatch, tiny_bundle, name):
    monkeypatch.setenv("DCFORMER_ISA", name)
    with pytest.raises(BadOption, match=f"DCFORMER_ISA that this processor has .*plain.*{name}"):
        dcformer.load(tiny_bundle)


def jit(expression, **variables):
    code = f"from pathlib import Path; from dcformer.common.jit import *; print({expression})"
    return subprocess.check_output([sys.executable, "-c", code], env=os.environ | variables, text=True).strip()


@pytest.mark.parametrize(
    ("name", "left"), [("avx512", "+avx2,+avxvnni,+avx512f"), ("avx2", "+avx2,-avxvnni,-avx512f"), ("plain", "")]
)
def test_the_compiler_is_held_to_it_too(name, left):
    assert jit("target_features()", DCFORMER_ISA=name, NUMBA_CPU_FEATURES="+avx2,+avxvnni,+avx512f") == left


def test_the_kernels_work_where_numba_compiles_for_no_processor_in_particular():
    tests = Path(__file__).with_name("test_kernels.py")
    command = [sys.executable, "-m", "pytest", "--noconftest", "-p", "no:cacheprovider", tests, "-k", "saturates"]
    done = subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_caches_key_holds_it_and_every_file_that_a_kernel_depends_on(tmp_path):
    changes = ["", "", "runtime/backends/numba/isa/neon.py", "common/llvm.py", "common/jit.py"]
    for number, file in enumerate(changes):
        for folder in "common", "runtime":
            shutil.copytree(ROOT / folder, tmp_path / str(number) / folder, ignore=shutil.ignore_patterns("*.pyc"))
        if file:
            (tmp_path / str(number) / file).write_bytes((ROOT / file).read_bytes() + b"\n")
    keys = f"*(fingerprint(Path({str(tmp_path)!r}, str(n), {DISPATCH!r})) for n in range({len(changes)}))"
    same, *usual = jit(keys, DCFORMER_ISA="avx2").split()
    assert same == usual[0]
    assert len({*usual, *jit(keys, DCFORMER_ISA="plain").split()}) == 2 * len(usual)
