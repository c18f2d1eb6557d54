"""What this machine offers, which backend `auto` takes on it, and how to get a faster one."""

import importlib.metadata
import os
import shutil
from dataclasses import dataclass

from ..common.errors import BackendUnavailable
from ..common.host import cpu_features, cpu_name
from .backends.cuda.devices import cuda_version, find_gpus, has_gpu
from .backends.numba import isa
from .backends.table import BACKENDS, try_backends
from .bundle.folder import Bundle
from .results import BackendInfo

FEATURES = ("avx2", "avxvnni", "avx512f", "avx512vnni", "avx512bf16", "amx-int8", "neon", "dotprod")
LIBRARIES = dict.fromkeys(("torch", "cuda-bindings", *(name for each in BACKENDS.values() for name in each.packages)))


@dataclass(frozen=True)
class Diagnosis:
    chosen: BackendInfo | None
    refusals: dict[str, str]  # by backend, for those that `auto` tried first
    advice: list[str]


def survey() -> dict[str, str]:
    """The processor, the driver, the GPUs and the libraries. It loads no model and imports none of them."""
    found = {"processor": cpu_name(), "features": " ".join(name for name in FEATURES if name in cpu_features())}
    try:
        found["driver"] = "NVIDIA, up to CUDA {}.{}".format(*cuda_version())
        for gpu in find_gpus():
            found[f"gpu {gpu.index}"] = "{}, compute capability {}.{}".format(gpu.name, *gpu.capability)
    except BackendUnavailable as error:
        found["gpu"] = f"none: {error}"
    versions = {name: _version(name) for name in LIBRARIES}
    found["libraries"] = ", ".join(f"{name} {version}" for name, version in versions.items() if version)
    return found


def trial(bundle: Bundle) -> Diagnosis:
    """Load the bundle as `auto` does, so that the verdict is no guess."""
    backend, refusals = try_backends(bundle, "auto", None)
    if backend:
        backend.close()
    chosen = backend.info if backend else None
    return Diagnosis(chosen, refusals, _advice(chosen, refusals))


def _advice(chosen: BackendInfo | None, refusals: dict[str, str]) -> list[str]:
    on_gpu = chosen is not None and BACKENDS[chosen.backend].kind == "gpu"
    advice = []
    if not has_gpu():
        advice.append(
            "An NVIDIA GPU with driver 535 or later is used with no option set. In a container, pass `--gpus all`."
        )
    elif not any(map(_version, BACKENDS["tensorrt"].packages)):
        extra = "tensorrt-cu12" if cuda_version() < (13, 0) else "tensorrt"
        advice.append(f"TensorRT is not installed: add the `{extra}` extra, where pip can reach NVIDIA's own index.")
    if has_gpu() and "torch" in refusals and not any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):
        advice.append("The torch backend needs a C compiler and Python's headers: `apt install gcc python3-dev`.")
    if on_gpu:
        advice.append("`python -m dcformer.bench.gpu_parts` times each GPU backend here; `--backend` picks one.")
    elif chosen and chosen.isa and chosen.isa != (best := isa.available()[0]):
        advice.append(f"DCFORMER_ISA holds the kernels to {chosen.isa}. Unset it, and they use {best}.")
    elif chosen and chosen.isa == "avx2":
        advice.append("This processor lacks VNNI. One that has it (Cascade Lake, Zen 4 or later) is faster.")
    return advice


def _version(distribution: str) -> str | None:
    return next((found.version for found in importlib.metadata.distributions(name=distribution)), None)
