"""Compiling Triton kernels, and launching them on a lane."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
import triton

from .....common.files import writable_cache_folder
from .....common.host import core_count
from ..devices import Gpu
from ..lane import Buffer, Lane, Work

_ALWAYS = {"enable_fp_fusion": True}  # Triton's default until 3.10


@dataclass(frozen=True)
class Launch:
    kernel: Any
    programs: int
    arguments: tuple[object, ...]
    options: dict[str, object]

    def __call__(self) -> None:
        self.kernel[(self.programs,)](*self.arguments, **self.options, **_ALWAYS)

    def compile(self) -> Any:
        return self.kernel.warmup(*self.arguments, grid=(self.programs,), **self.options, **_ALWAYS)


def compile_all(launches: Iterable[Launch], gpu: Gpu) -> None:
    """Compile the launches' kernels side by side, or find them in Triton's cache."""
    os.environ.setdefault("TRITON_CACHE_DIR", str(writable_cache_folder("triton")))
    with torch.cuda.device(gpu.index), ThreadPoolExecutor(core_count()) as pool, triton.AsyncCompileMode(pool):
        for launch in launches:
            launch.compile()


def on_gpu(lane: Lane, buffer: Buffer) -> torch.Tensor:
    """A view of the buffer's device memory."""
    return torch.as_tensor(buffer, device=torch.device("cuda", lane.gpu.index))


def launch_on(lane: Lane, launches: Iterable[Work]) -> None:
    """Triton launches on torch's current stream."""
    with torch.cuda.device(lane.gpu.index), torch.cuda.stream(torch.cuda.ExternalStream(lane.stream, lane.gpu.index)):
        for launch in launches:
            launch()
