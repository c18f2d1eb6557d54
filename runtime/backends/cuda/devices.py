"""Finds NVIDIA GPUs. It asks the driver itself, so that a machine without one imports no GPU library."""

import ctypes
import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ....common.errors import BackendUnavailable

OLDEST_CUDA = (12, 2)  # driver 535, the oldest that TensorRT 11 supports
_MULTIPROCESSORS, _MAJOR, _MINOR, _SHARED_MEMORY = 16, 75, 76, 97  # CUdevice_attribute


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    shared_memory: int  # the most bytes that one block of threads can ask for
    cuda: tuple[int, int] = (13, 0)  # the newest that its driver runs


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise BackendUnavailable("there is no NVIDIA driver here") from error


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_driver(), function)(*arguments):
        reason = ctypes.c_char_p()
        _driver().cuGetErrorString(status, ctypes.byref(reason))
        raise BackendUnavailable(f"the NVIDIA driver says: {(reason.value or b'error %d' % status).decode()}")


def _number(function: str, *arguments: int) -> int:
    value = ctypes.c_int()
    _call(function, ctypes.byref(value), *arguments)
    return value.value


def cuda_version() -> tuple[int, int]:
    """The newest CUDA that the driver runs."""
    return divmod(_number("cuDriverGetVersion") // 10, 100)


def _gpu(index: int) -> Gpu:
    device = _number("cuDeviceGet", index)
    name = ctypes.create_string_buffer(256)
    _call("cuDeviceGetName", name, len(name), device)
    major, minor, multiprocessors, shared_memory = (
        _number("cuDeviceGetAttribute", attribute, device)
        for attribute in (_MAJOR, _MINOR, _MULTIPROCESSORS, _SHARED_MEMORY)
    )
    return Gpu(index, name.value.decode(), (major, minor), multiprocessors, shared_memory, cuda_version())


@functools.cache
def find_gpus() -> tuple[Gpu, ...]:
    """The GPUs that `CUDA_VISIBLE_DEVICES` leaves. Where there is none, `BackendUnavailable` says why."""
    if cuda_version() < OLDEST_CUDA:
        raise BackendUnavailable(
            "the NVIDIA driver runs CUDA {}.{}; upgrade it to 535 or later".format(*cuda_version())
        )
    _call("cuInit", 0)  # fails where there is no GPU
    return tuple(map(_gpu, range(_number("cuDeviceGetCount"))))


def check_build(library: str, built_for: str | None) -> None:
    """A driver runs libraries of its own major version of CUDA, and of earlier ones."""
    if not built_for:
        raise BackendUnavailable(f"this build of {library} has no CUDA; install one that has")
    if int(built_for.partition(".")[0]) > (major := cuda_version()[0]):
        raise BackendUnavailable(
            f"{library} is built for CUDA {built_for}, and the NVIDIA driver runs CUDA {major}; "
            f"run `make install`, which picks the wheels by the driver, or install the `cuda{major}` extra"
        )


def has_gpu() -> bool:
    try:
        return bool(find_gpus())
    except BackendUnavailable:
        return False


def describe(gpus: Sequence[Gpu]) -> str:
    counts = Counter(gpu.name for gpu in gpus)
    return ", ".join(name if count == 1 else f"{count} × {name}" for name, count in counts.items())
