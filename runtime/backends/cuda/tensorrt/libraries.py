"""TensorRT and TensorRT-RTX, which share an API."""

import importlib.metadata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .....common.errors import BackendUnavailable
from .....common.extras import naming_the_extra
from ..devices import Gpu, check_build


@dataclass(frozen=True)
class Library:
    name: str  # of the backend, the export target and the extra
    modules: tuple[str, ...]  # to import in turn; the last has the API
    portable: bool  # its engines are built with no GPU, and get their machine code when they are loaded
    builds: Mapping[str, str]  # the distribution for each major version of CUDA

    def load(self) -> Any:
        try:
            with naming_the_extra(self.name):
                return [importlib.import_module(module) for module in self.modules][-1]
        except (ImportError, OSError) as error:
            raise BackendUnavailable(f"cannot load {self.name} ({error})") from error

    def for_gpus(self, gpus: Sequence[Gpu]) -> Any:
        """`load`, if it can run on all of these."""
        api = self.load()
        for cuda, distribution in self.builds.items():
            if any(importlib.metadata.distributions(name=distribution)):
                check_build(distribution, cuda)
        for gpu in gpus:
            if not self.supports(gpu):
                raise BackendUnavailable(f"it does not support the {gpu.name}")
        return api

    def supports(self, gpu: Gpu) -> bool:
        """Portable engines are for Ampere and later, and leave out some GPUs for data centres, such as the H100."""
        if not self.portable:
            return True
        return gpu.capability >= (8, 0) and hasattr(self.load().ComputeCapability, "SM{}{}".format(*gpu.capability))


TENSORRT = Library("tensorrt", ("tensorrt",), portable=False, builds={"12": "tensorrt-cu12", "13": "tensorrt-cu13"})
TENSORRT_RTX = Library(
    "tensorrt-rtx",
    ("tensorrt_rtx_libs", "tensorrt_rtx_bindings"),
    portable=True,
    builds={"13": "tensorrt-rtx-cu13-libs"},
)
LIBRARIES = {library.name: library for library in (TENSORRT, TENSORRT_RTX)}
