"""Encoded image to model input, in three stages: probe, read, resample.

All are thread-safe, and fail only with an `ImageError`.
"""

import contextlib
import io
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..common.errors import CorruptImage, EmptyImage, ImageTooLarge
from .formats import pillow
from .formats.signatures import identify
from .geometry import find_crop, is_transposed
from .jpeg import reader
from .jpeg.band import Band
from .jpeg.markers import Segments
from .jpeg.resampler import resample_band
from .limits import MAX_BYTES, check_pixels
from .pixels import LONGEST_EXACT, Pixels, read_pixels, resample_pixels, take_pixels
from .spec import InputSpec, Scale, low_square

Encoded = bytes | bytearray | memoryview
Content = Band | Pixels

# Peak bytes a pixel: the decoder's own buffers, Pillow's image, and its conversion to RGB.
_PIXEL_BYTES = {"PNG": 12, "GIF": 13, "BMP": 9, "WebP": 20, "HEIC": 20, "AVIF": 28, "TIFF": 28}
_USUAL_SAMPLES = 448**2
_WORKSPACE = 8 * 2**20  # tables, matrices and outputs, for a crop of that size
# Enlarging magnifies the rounding and clipping of a decoder's pixels, which weights have seen and coefficients lack.
_SMALLEST_SIDE, _USUAL_RESIZE = 192, 248  # from this short side on, coefficients pass the gate at that resize


class Header(NamedTuple):
    width: int  # of the upright image
    height: int
    memory: int  # `peak_memory` for a crop of the usual size
    kind: str
    stored: pillow.Outline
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
    kind = identify(view)
    if kind == "JPEG":
        segments = Segments(view)
        stored = pillow.Outline(segments.frame.height, segments.frame.width, segments.orientation)
        memory = reader.peak_memory(segments, len(view))
    else:
        segments, stored = None, pillow.outline(view, kind)
        # PNG keeps two rows of up to 8 bytes a pixel, and Pillow a pointer for each row.
        memory = _PIXEL_BYTES[kind] * stored.height * stored.width + 16 * (stored.height + stored.width) + 3 * len(view)
    return _header(_WORKSPACE + memory, kind, stored, segments)


def _header(memory: int, kind: str, stored: pillow.Outline, segments: Segments | None) -> Header:
    height, width = (stored.width, stored.height) if is_transposed(stored.orientation) else stored[:2]
    return Header(width, height, memory, kind, stored, segments)


def needs_pixels(header: Header, spec: InputSpec) -> bool:
    """Whether even a JPEG that our reader takes is decoded to pixels."""
    resize = spec.resize if spec.crop else min(spec.resize, _USUAL_RESIZE)
    left, top, right, bottom = spec.part(header.width, header.height)
    return min(right - left, bottom - top) * _USUAL_RESIZE < _SMALLEST_SIDE * resize or spec.exact


def peak_memory(header: Header, spec: InputSpec) -> int:
    """An upper estimate of the bytes that `read` and `resample` hold at their peak, for any spec."""
    samples = math.prod(spec.scales[0].grid) * max(scale.samples for scale in spec.scales) ** 2
    left, top, right, bottom = spec.part(header.width, header.height)
    short, long = sorted((right - left, bottom - top))
    memory = header.memory
    if spec.box and not spec.exact and needs_pixels(header, spec):
        memory += 64 * short * long  # the box alone, as a few float32 copies of three planes
    elif needs_pixels(header, spec):  # the whole picture, a turned copy, and both passes of an exact resize
        resized = spec.resize * (long + spec.resize * min(long // short + 1, LONGEST_EXACT)) * spec.exact
        memory += 18 * header.width * header.height + 4 * resized
    if spec.crop and samples <= _USUAL_SAMPLES and not spec.stretch:
        return memory
    band = 7 * min(header.width * header.height, 10 * samples + header.width * header.height // 16)
    return memory + band + 64 * samples  # a few float32 copies of three planes


def held_memory(content: Content, spec: InputSpec) -> int:
    """The bytes that an image holds once it has been read: its content, and the model's input."""
    if isinstance(content, Band):
        return content.values.nbytes + 4 * math.prod(spec.shape)
    return 4 * math.prod(content.picture.size) + 4 * math.prod(spec.shape)


def read(data: Encoded, header: Header, spec: InputSpec, threads: int = 1) -> Content:
    """Decode what `spec` needs. The result is the same for any number of `threads`, and does not refer to `data`.

    A spec of the whole image has to be `fitted` first.
    """
    view = byte_view(data)
    if not header.segments:
        return read_pixels(view, header.kind, header.stored, spec)
    if not header.segments.readable:
        return reader.read_through_pillow(view, header.segments, header.stored, spec)
    if spec.box and not spec.exact and needs_pixels(header, spec):
        return reader.decode_box(view, header.segments, spec, threads)
    band = reader.read_band(view, header.segments, spec, threads)  # for pixels too: libjpeg would fill in a cut scan
    if needs_pixels(header, spec):
        with contextlib.suppress(CorruptImage):  # libjpeg is stricter about tables and scans
            return reader.read_bare(header.segments.bare(view), header.segments, header.stored, spec)
    return band


def read_decoded(image: Image.Image, spec_for: Callable[[int, int], InputSpec]) -> tuple[Header, InputSpec, Pixels]:
    """`probe` and `read` for an image that Pillow has opened. The result does not refer to it.

    `spec_for` takes the upright width and height.
    """
    check_pixels(image.width, image.height)
    if not image.width or not image.height:
        raise EmptyImage("the image has no pixels")
    kind = image.format or "image"
    with pillow.translated_errors(kind):
        image.load()  # first, since it turns a TIFF
        stored = pillow.Outline(image.height, image.width, pillow.orientation_of(image))
        header = _header(_WORKSPACE, kind, stored, None)
        spec = spec_for(header.width, header.height)
        return header, spec, take_pixels(image, find_crop(*stored, spec), spec)


def resample(content: Content, spec: InputSpec) -> np.ndarray:
    """Float32 [rows, columns, channels], for the spec that was read or for the same crop on a coarser grid."""
    return resample_band(content, spec) if isinstance(content, Band) else resample_pixels(content, spec)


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
