"""Encoded image to model input, in three stages: probe, read, resample.

All are thread-safe, and fail only with an `ImageError`.
"""

import io
import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from . import formats, jpeg
from .band import Band
from .errors import EmptyImage, ImageTooLarge
from .geometry import is_transposed
from .limits import MAX_BYTES
from .markers import Segments
from .pixels import Pixels, read_pixels, resample_pixels
from .resampler import resample_band
from .spec import InputSpec, Scale, low_square

Encoded = bytes | bytearray | memoryview
Spectrum = Band | Pixels

# Peak bytes a pixel: the decoder's own buffers, Pillow's image, and its conversion to RGB.
_PIXEL_BYTES = {"PNG": 8, "WebP": 20, "HEIC": 20}
_USUAL_SAMPLES = 448**2
_WORKSPACE = 8 * 2**20  # tables, matrices and outputs, for a crop of that size


class Header(NamedTuple):
    width: int  # of the upright image
    height: int
    memory: int  # `peak_memory` for a crop of the usual size
    kind: str
    stored: formats.Outline
    segments: Segments | None  # of a JPEG


def probe(data: Encoded) -> Header:
    """Check the header and the limits, without decoding anything."""
    view = byte_view(data)
    if not view:
        raise EmptyImage("the file is empty; send an image")
    if len(view) > MAX_BYTES:
        raise ImageTooLarge(
            f"the file is over the limit of {MAX_BYTES // 2**20} MiB; scale it down or compress it more"
        )
    kind = formats.identify(view)
    if kind == "JPEG":
        segments = Segments(view)
        stored = formats.Outline(segments.frame.height, segments.frame.width, segments.orientation)
        memory = jpeg.peak_memory(segments, len(view))
    else:
        segments, stored = None, formats.outline(view, kind)
        # PNG keeps two rows of up to 8 bytes a pixel, and Pillow a pointer for each row.
        memory = _PIXEL_BYTES[kind] * stored.height * stored.width + 16 * (stored.height + stored.width) + 3 * len(view)
    height, width = (stored.width, stored.height) if is_transposed(stored.orientation) else stored[:2]
    return Header(width, height, _WORKSPACE + memory, kind, stored, segments)


def peak_memory(header: Header, spec: InputSpec) -> int:
    """An upper estimate of the bytes that `read` and `resample` hold at their peak, for any spec."""
    samples = math.prod(spec.scales[0].grid) * max(scale.samples for scale in spec.scales) ** 2
    if spec.crop and samples <= _USUAL_SAMPLES:
        return header.memory
    band = 7 * min(header.width * header.height, 10 * samples + header.width * header.height // 16)
    return header.memory + band + 64 * samples  # a few float32 copies of three planes


def held_memory(spectrum: Spectrum, spec: InputSpec) -> int:
    """The bytes that an image holds once it has been read: its spectrum, and the model's input."""
    if isinstance(spectrum, Band):
        return spectrum.values.nbytes + 4 * math.prod(spec.shape)
    return 4 * math.prod(spectrum.picture.size) + 4 * math.prod(spec.shape)


def read(data: Encoded, header: Header, spec: InputSpec, threads: int = 1) -> Spectrum:
    """Decode what `spec` needs. The result is the same for any number of `threads`, and does not refer to `data`.

    A spec of the whole image has to be `fitted` first.
    """
    view = byte_view(data)
    if header.segments and header.segments.readable:
        return jpeg.read_band(view, header.segments, spec, threads)
    if header.segments:
        return jpeg.read_through_pillow(view, header.segments, header.stored, spec)
    return read_pixels(view, header.kind, header.stored, spec)


def resample(spectrum: Spectrum, spec: InputSpec) -> np.ndarray:
    """Float32 [rows, columns, channels], for the spec that was read or for the same crop on a coarser grid."""
    return resample_band(spectrum, spec) if isinstance(spectrum, Band) else resample_pixels(spectrum, spec)


def warm_up() -> None:
    """Load every kernel, compiling those that are not cached."""
    spec = InputSpec(8, 8, "bicubic", (0, 0, 0), (1, 1, 1), (Scale(8, 4, (2, 2), low_square(4)),))
    for kind, progressive in (("JPEG", False), ("JPEG", True), ("PNG", False)):
        file = io.BytesIO()
        Image.new("RGB", (16, 16)).save(file, kind, progressive=progressive)
        data = file.getvalue()
        resample(read(data, probe(data), spec), spec)


def byte_view(data: Encoded) -> memoryview:
    return memoryview(data).toreadonly().cast("B") if len(data) else memoryview(b"")  # one array type for the kernels
