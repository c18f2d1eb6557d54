"""nvJPEG, called directly, so that it has a decoder for each thread, and the JPEG engines with their scaled decode."""

import ctypes
import functools
import io
from collections.abc import Callable, Sequence
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from ...export.samples import dead_leaves
from ...runtime.backends.cuda.devices import cuda_version, find_gpus
from ...runtime.backends.cuda.lane import CudaError, Lane
from ..errors import BenchFailed

ON_ENGINES = ("scaled", "hardware")  # the GPU's JPEG engines, with and without scaling down
ON_THREADS = ("cuda", "cpu")  # where Huffman codes are read. A file that its method does not take goes to the CPU
_ABOUT_THE_FILE = (3, 4, 10)  # nvjpegStatus_t: bad, not supported, incomplete
_HYBRID, _GPU_HYBRID, _HARDWARE = 1, 2, 3  # nvjpegBackend_t
_PLANAR_RGB = 3  # nvjpegOutputFormat_t
WITH_ENGINES = ((8, 0), (9, 0), (10, 0), (10, 3))  # compute capabilities whose GPUs all have them
ALIGNMENT = 64


class Undecodable(Exception):
    pass


class _Planes(ctypes.Structure):  # nvjpegImage_t
    _fields_ = (("channel", c_void_p * 4), ("pitch", c_size_t * 4))


@dataclass
class GpuPicture:
    """Three planes on the GPU, one after the other."""

    height: float  # a scaled decode leaves a fraction
    width: float
    orientation: int
    address: int = 0

    @property
    def pitch(self) -> int:
        return int(self.width // ALIGNMENT + 1) * ALIGNMENT

    @property
    def plane(self) -> int:
        return int(self.height // 16 + 1) * 16 * self.pitch

    def planes(self) -> _Planes:
        start, plane, pitch = self.address, self.plane, self.pitch
        return _Planes((start, start + plane, start + 2 * plane, 0), (pitch, pitch, pitch, 0))


@functools.cache
def _function(name: str, quick: bool) -> Callable[..., int]:
    """A quick call keeps the GIL, since getting it back would take longer than the call."""
    try:
        path = load_nvidia_dynamic_lib("nvjpeg").abs_path
    except DynamicLibNotFoundError as error:
        extra = f"cuda{cuda_version()[0]}"
        raise BenchFailed(f"the RGB rows need nvJPEG; run `make install`, or add the `{extra}` extra") from error
    return getattr((ctypes.PyDLL if quick else ctypes.CDLL)(path), f"nvjpeg{name}")


def _call(name: str, *arguments: object, quick: bool = False) -> None:
    if status := _function(name, quick)(*arguments):
        raise (Undecodable if status in _ABOUT_THE_FILE else CudaError)(f"nvjpeg{name} gave status {status}")


def _create(name: str, *arguments: object) -> c_void_p:
    _call(name, *arguments, byref(made := c_void_p()))
    return made


def _array(items: Sequence[Any]) -> object:
    kind: Any = type(items[0])
    return (kind * len(items))(*items)


def _span(file: np.ndarray) -> tuple[c_void_p, c_size_t]:
    return c_void_p(file.ctypes.data), c_size_t(len(file))


class NvjpegDecoder:
    """Decodes on one lane's stream. It lasts as long as the process."""

    def __init__(self, lane: Lane, method: str, shortest: int) -> None:
        """A scaled decode keeps at least `shortest` pixels on each side."""
        self._lane, self._stream, self._shortest = lane, c_void_p(lane.stream), shortest
        self._halvings = 3 if method == "scaled" else 0
        self._canvas = torch.empty(0)
        self._handle = handle = _create("CreateSimple")
        self._engines = None
        if method in ON_ENGINES:
            engines = _create("CreateEx", _HARDWARE, None, None, 0)
            self._engines = engines, _create("JpegStateCreate", engines)
        self._settings = [_create("DecodeParamsCreate", handle) for _ in range(self._halvings + 1)]
        for halvings, settings in enumerate(self._settings):
            _call("DecodeParamsSetOutputFormat", settings, _PLANAR_RGB)
            if halvings:
                _call("DecodeParamsSetScaleFactor", settings, halvings)
        self._header = _create("JpegStreamCreate", handle)
        self._turns = [(_create("JpegStreamCreate", handle), _create("BufferPinnedCreate", handle, None)) for _ in "ab"]
        self._decoders = []
        for kind in (_GPU_HYBRID, _HYBRID) if method == "cuda" else (_HYBRID,):
            decoder = _create("DecoderCreate", handle, kind)
            state = _create("DecoderStateCreate", handle, decoder)
            _call("StateAttachDeviceBuffer", state, _create("BufferDeviceCreate", handle, None))
            self._decoders.append((decoder, state))

    def decode(self, files: Sequence[np.ndarray]) -> list[GpuPicture]:
        """The pictures are there once the stream gets this far, and until the next call."""
        spans = list(map(_span, files))
        pictures, settings = zip(*map(self._look, spans), strict=True)
        if (needed := sum(3 * picture.plane for picture in pictures)) > len(self._canvas):
            self._canvas = torch.empty(needed * 3 // 2, dtype=torch.uint8, device=self._lane.gpu.index)
        address, batch, follows = self._canvas.data_ptr(), [], False
        for span, picture, setting in zip(spans, pictures, settings, strict=True):
            picture.address, address = address, address + 3 * picture.plane
            if setting is None:
                self._decode_alone(span, picture, follows)
                follows = True
            else:
                batch.append((*span, picture.planes(), setting))
        if batch and self._engines:
            _call("DecodeBatchedInitialize", *self._engines, len(batch), 1, _PLANAR_RGB)
            columns = map(_array, zip(*batch, strict=True))
            _call("DecodeBatchedEx", *self._engines, *columns, self._stream)
        return list(pictures)

    def pixels(self, picture: GpuPicture) -> torch.Tensor:
        """A view of one of the last call's pictures, as [3, height, width]."""
        shape, strides = (3, int(picture.height), int(picture.width)), (picture.plane, picture.pitch, 1)
        return self._canvas.as_strided(shape, strides, picture.address - self._canvas.data_ptr())

    def _look(self, span: tuple[c_void_p, c_size_t]) -> tuple[GpuPicture, c_void_p | None]:
        """The picture to come, and the settings for the JPEG engines if they take it."""
        width, height, orientation, refused = c_uint(), c_uint(), c_int(), c_int(1)
        _call("JpegStreamParseHeader", self._handle, *span, self._header, quick=True)
        _call("JpegStreamGetFrameDimensions", self._header, byref(width), byref(height), quick=True)
        _call("JpegStreamGetExifOrientation", self._header, byref(orientation), quick=True)
        if self._engines:
            _call("DecodeBatchedSupported", self._engines[0], self._header, byref(refused), quick=True)
        if refused:
            return GpuPicture(height.value, width.value, orientation.value), None
        halvings = min(self._halvings, max(0, (min(width.value, height.value) // self._shortest).bit_length() - 1))
        picture = GpuPicture(height.value / 2**halvings, width.value / 2**halvings, orientation.value)
        return picture, self._settings[halvings]

    def _decode_alone(self, span: tuple[c_void_p, c_size_t], picture: GpuPicture, follows: bool) -> None:
        self._turns.reverse()  # the GPU may still be reading the other pinned buffer
        (parsed, pinned), settings, refused = self._turns[0], self._settings[0], c_int()
        _call("JpegStreamParse", self._handle, *span, 0, 0, parsed)
        _call("DecoderJpegSupported", self._decoders[0][0], parsed, settings, byref(refused), quick=True)
        decoder, state = self._decoders[-1 if refused else 0]
        _call("StateAttachPinnedBuffer", state, pinned, quick=True)
        _call("DecodeJpegHost", self._handle, decoder, state, settings, parsed)
        if follows:  # the picture before may still be using the device's buffer
            self._lane.wait()
        _call("DecodeJpegTransferToDevice", self._handle, decoder, state, parsed, self._stream)
        _call("DecodeJpegDevice", self._handle, decoder, state, byref(picture.planes()), self._stream)


@functools.cache
def working_methods() -> list[str]:
    """Those that this GPU has. Where it has JPEG engines, a race without them would flatter us, and is refused."""
    lane = Lane(gpu := find_gpus()[0])
    dead_leaves(640, 640, 0).save(file := io.BytesIO(), "JPEG")
    methods, causes = [], []
    for method in *ON_ENGINES, *ON_THREADS:
        try:
            decoder = NvjpegDecoder(lane, method, 256)
            decoder.decode([np.frombuffer(file.getvalue(), np.uint8)])
            lane.wait()
            methods.append(method)
        except (CudaError, Undecodable) as error:
            if method in ON_THREADS:
                raise BenchFailed(f"nvJPEG's method {method!r} does not work: {error}") from error
            causes.append(error)
    engines = [method for method in methods if method in ON_ENGINES]
    if not engines and gpu.capability in WITH_ENGINES:
        raise BenchFailed(
            f"nvJPEG cannot use the JPEG engines of the {gpu.name} ({causes[-1]}), so the race would be unfair; "
            "in a container, add `video` to NVIDIA_DRIVER_CAPABILITIES"
        )
    return [*engines[:1], *ON_THREADS]
