"""A lane: one CUDA stream with memory of its own, on which one batch is under way at a time."""

import contextlib
import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.bindings import driver  # pyright: ignore[reportAttributeAccessIssue]

from .devices import Gpu

Work = Callable[[], object]  # puts work on a lane's stream, and does not wait for it
_THREAD_LOCAL = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL


class CudaError(RuntimeError):
    pass


def call(function: Callable[..., tuple], *arguments: object) -> Any:
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise CudaError(f"{function.__name__} gave {status.name}")
    return results[0] if results else None


@dataclass(frozen=True)
class Buffer:
    """An array in pinned memory, and its copy on the GPU. The first axis is the batch."""

    host: np.ndarray
    address: int

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        return {"shape": self.host.shape, "typestr": self.host.dtype.str, "data": (self.address, False), "version": 3}


class Lane:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._cleanup = contextlib.ExitStack()
        device = call(driver.cuDeviceGet, gpu.index)
        self._context = call(driver.cuDevicePrimaryCtxRetain, device)  # the one that the libraries use too
        self._cleanup.callback(driver.cuDevicePrimaryCtxRelease, device)
        self.enter()
        self._stream = self._own(
            driver.cuStreamCreate, driver.cuStreamDestroy, driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        )
        self.stream = int(self._stream)
        asleep = driver.CUevent_flags.CU_EVENT_BLOCKING_SYNC | driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self._done = self._own(driver.cuEventCreate, driver.cuEventDestroy, asleep)

    def enter(self) -> None:
        """Point the calling thread at this lane's GPU, and free it from other threads' captures.

        ONNX Runtime and torch capture in the global mode. While they do, a wait on any other thread fails, and ends
        their capture, unless that thread has chosen another mode.
        """
        call(driver.cuCtxSetCurrent, self._context)
        call(driver.cuThreadExchangeStreamCaptureMode, _THREAD_LOCAL)

    def allocate(self, size: int) -> int:
        return int(self._own(driver.cuMemAlloc, driver.cuMemFree, max(size, 1)))

    def buffer(self, shape: tuple[int, ...], dtype: np.dtype) -> Buffer:
        size = math.prod(shape) * dtype.itemsize
        pinned = self._own(driver.cuMemAllocHost, driver.cuMemFreeHost, size)
        host = np.ctypeslib.as_array((ctypes.c_byte * size).from_address(int(pinned))).view(dtype).reshape(shape)
        host.fill(0)
        return Buffer(host, self.allocate(size))

    def upload(self, buffer: Buffer, count: int | None = None) -> None:
        call(
            driver.cuMemcpyHtoDAsync, buffer.address, buffer.host.ctypes.data, buffer.host[:count].nbytes, self._stream
        )

    def download(self, buffer: Buffer, count: int) -> None:
        call(
            driver.cuMemcpyDtoHAsync, buffer.host.ctypes.data, buffer.address, buffer.host[:count].nbytes, self._stream
        )

    def capture(self, work: Work) -> Work:
        """The same work as a CUDA graph, which one call launches."""
        work()  # libraries load code and take memory on a first run, which a capture does not allow
        self.wait()
        call(driver.cuStreamBeginCapture, self._stream, _THREAD_LOCAL)
        try:
            work()
        finally:
            graph = self._own(driver.cuStreamEndCapture, driver.cuGraphDestroy, self._stream)
        launchable = self._own(driver.cuGraphInstantiate, driver.cuGraphExecDestroy, graph, 0)
        return lambda: call(driver.cuGraphLaunch, launchable, self._stream)

    def wait(self, spin: bool = True) -> None:
        """Spinning answers sooner; sleeping leaves the core to a reader. A fault on the GPU raises here."""
        if spin:
            call(driver.cuStreamSynchronize, self._stream)
        else:
            call(driver.cuEventRecord, self._done, self._stream)
            call(driver.cuEventSynchronize, self._done)

    def close(self) -> None:
        """Statuses are not looked at, because after a fault every call fails."""
        with contextlib.suppress(CudaError):
            self.enter()
        self._cleanup.close()

    def _own(self, create: Callable[..., tuple], destroy: Callable[..., tuple], *arguments: object) -> Any:
        handle = call(create, *arguments)
        self._cleanup.callback(destroy, handle)
        return handle
