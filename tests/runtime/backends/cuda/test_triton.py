"""The Triton kernels with no GPU: what they compute, in the interpreter, and that they compile to fit real GPUs."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

triton = pytest.importorskip("triton")

import torch  # noqa: E402
from triton.backends.compiler import GPUTarget  # noqa: E402

from dcformer.bench.gpu.resize import resize  # noqa: E402
from dcformer.runtime.backends.cuda.batch_sizes import BATCH_SIZES  # noqa: E402
from dcformer.runtime.backends.cuda.devices import Gpu  # noqa: E402
from dcformer.runtime.backends.cuda.triton.launch import compile_all  # noqa: E402
from dcformer.runtime.backends.cuda.triton.plan import LaunchPlan, Scratch  # noqa: E402
from dcformer.runtime.backends.cuda.triton.weights import Folder  # noqa: E402
from dcformer.runtime.bundle.folder import Bundle  # noqa: E402
from dcformer.runtime.network.classifiers import load_classifiers  # noqa: E402


def test_the_kernels_compute_what_torch_does(tiny_bundle):
    script = Path(__file__).parents[3] / "support/interpreted.py"
    errors = json.loads(subprocess.check_output([sys.executable, "-W", "ignore", script, tiny_bundle]))
    assert len(errors) == 12
    assert not {case: error for case, error in errors.items() if not error < 0.004}


@pytest.fixture
def largest_shared_memory(gpu, monkeypatch):
    """Compiles launches for a GPU that is not there."""
    target = GPUTarget("cuda", 10 * gpu.capability[0] + gpu.capability[1], 32)
    absent = SimpleNamespace(
        get_current_device=lambda: gpu, get_current_stream=lambda _: 0, get_current_target=lambda: target
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", absent)

    def largest(launches):
        compile_all(launches, gpu)
        return max(launch.compile().metadata.shared for launch in launches)

    return largest


SMALL = [Gpu(-1, "L4", (8, 9), 58, 99 << 10), Gpu(-1, "RTX 5090", (12, 0), 170, 99 << 10)]  # torch ignores device -1


@pytest.mark.parametrize("gpu", SMALL, ids=lambda gpu: gpu.name)
def test_swin_t_compiles_within_a_small_gpus_shared_memory(default_bundle, gpu, largest_shared_memory):
    network = Folder(torch.device("cpu")).fold(load_classifiers(Bundle.open(default_bundle))["coefficients"])
    scratch, inputs = Scratch(network, BATCH_SIZES[-1]), torch.empty(BATCH_SIZES[-1], 56, 56, 48, dtype=torch.float16)
    plans = [LaunchPlan(network, inputs[:size], torch.empty(size, 1000), scratch, gpu) for size in BATCH_SIZES]
    by_tile = {(one.kernel, one.arguments[-3:], *one.options.values()): one for plan in plans for one in plan.launches}
    assert 0 < largest_shared_memory(by_tile.values()) <= gpu.shared_memory


@pytest.mark.parametrize("gpu", [Gpu(-1, "T4", (7, 5), 40, 64 << 10)], ids=["T4"])
def test_the_benchmarks_resize_compiles_for_a_t4(gpu, largest_shared_memory):
    table, picks = torch.empty(1, dtype=torch.float64), torch.empty(1, dtype=torch.int32)
    launch = resize(table, picks, torch.empty(1, 56, 56, 48, dtype=torch.float16), 4)
    assert 0 < largest_shared_memory([launch]) <= gpu.shared_memory
