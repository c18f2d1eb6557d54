"""TensorRT and TensorRT-RTX. An engine is built on first use, and compared with its source at every start."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ....backend import pick_precision
from ....bundle.folder import Bundle
from ..backend import GpuBackend, Ports
from ..devices import Gpu, find_gpus
from ..lane import CudaError, Lane, Work
from .libraries import TENSORRT, TENSORRT_RTX
from .store import engine_files, profiles


class TensorRtBackend(GpuBackend):
    library = TENSORRT

    def __init__(self, bundle: Bundle, precision: str | None = None, gpus: Sequence[Gpu] | None = None) -> None:
        gpus = gpus or find_gpus()
        precision = pick_precision(precision, {"float16": True, "int8": bundle.has("int8")})
        self._trt = self.library.for_gpus(gpus)
        self._logger = self._trt.Logger(self._trt.Logger.WARNING)
        self._engines: dict[tuple[Gpu, str], tuple[Any, Any]] = {}
        self._scratch: dict[Lane, tuple[int, int]] = {}  # address and size
        self._made: list[object] = []  # each must outlive all that come after it
        super().__init__(bundle, self.library.name, precision, gpus)

    def prepare(self, lane: Lane, graph: str, ports: Ports) -> Mapping[int, Work]:
        if (lane.gpu, graph) not in self._engines:
            engine = self._load(lane.gpu, graph)
            self._engines[lane.gpu, graph] = engine, self._settings(engine)
        engine, settings = self._engines[lane.gpu, graph]
        if self._scratch.get(lane, (0, -1))[1] < engine.device_memory_size_v2:  # a lane runs one context at a time
            self._scratch[lane] = lane.allocate(engine.device_memory_size_v2), engine.device_memory_size_v2
        work = {}
        for size in ports.sizes:  # a CUDA graph holds its context's state, so each shape has a context of its own
            self._made.append(context := engine.create_execution_context(settings))
            _check(context is not None, "create a context")
            profile = next(number for number, (*_, largest) in enumerate(profiles(self.max_batch)) if size <= largest)
            _check(context.set_optimization_profile_async(profile, lane.stream), "select a profile")
            context.set_device_memory(*self._scratch[lane])
            for name, buffer in ports.inputs.items():
                _check(context.set_input_shape(name, buffer.host[:size].shape), f"take a batch of {size}")
            for name, buffer in (*ports.inputs.items(), *ports.outputs.items()):
                _check(context.set_tensor_address(name, buffer.address), f"bind {name}")
            work[size] = partial(_enqueue, context, lane.stream)
        return work

    def release(self) -> None:
        self._engines.clear()
        while self._made:
            self._made.pop()

    def _load(self, gpu: Gpu, graph: str) -> Any:
        self._made.append(runtime := self._trt.Runtime(self._logger))
        with contextlib.closing(engine_files(self.bundle, self.library, gpu, graph, self.info.precision)) as files:
            for file in files:
                if (engine := runtime.deserialize_cuda_engine(file.read_bytes())) is not None:
                    self._made.append(engine)
                    return engine
        raise AssertionError("`engine_files` raises once it has no more")

    def _settings(self, engine: Any) -> Any:
        self._made.append(settings := engine.create_runtime_config())
        settings.set_execution_context_allocation_strategy(self._trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        return settings


class TensorRtRtxBackend(TensorRtBackend):
    library = TENSORRT_RTX

    def _settings(self, engine: Any) -> Any:
        """Kernels for a shape are compiled before the capture and not behind it, and once for all contexts."""
        settings = super()._settings(engine)
        strategies = self._trt.DynamicShapesKernelSpecializationStrategy
        settings.dynamic_shapes_kernel_specialization_strategy = strategies.EAGER
        self._made.append(cache := settings.create_runtime_cache())
        settings.set_runtime_cache(cache)
        return settings


def _check(done: bool, what: str) -> None:
    if not done:
        raise CudaError(f"TensorRT could not {what}")


def _enqueue(context: Any, stream: int) -> None:
    _check(context.execute_async_v3(stream), "run a batch")
