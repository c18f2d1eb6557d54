"""Reading a JPEG: by our own reader if it is Huffman-coded gray or YCbCr, and through Pillow for pixels."""

from dataclasses import replace

import numpy as np
from PIL import Image

from ...common.errors import CorruptImage, UnsupportedImage
from ..dct import LEVEL_SHIFT, YCBCR_TO_RGB
from ..formats.pillow import Outline
from ..geometry import find_crop
from ..pixels import Pixels, read_pixels, take_pixels
from ..spec import InputSpec, whole_picture
from .band import Band, plan_band
from .markers import Segments
from .progressive import read_progressive
from .resampler import resample_band
from .sequential import read_sequential
from .threads import MAX_PARTS
from .truncation import END_MARKER, check_by_decoding

_BYTES_A_PART = 200_000  # with less, waking a thread costs what it saves

# Rounding coefficients to a step s leaves noise of about 0.3 * s / n in a picture scaled down n times.
# Refinement scans are skipped while s / n is at most this, which is noise like that of 8-bit pixels.
_NEGLIGIBLE_STEP = 2.0


def read_band(data: memoryview, segments: Segments, spec: InputSpec, threads: int) -> Band:
    frame, body = segments.frame, segments.body(data)
    crop = find_crop(frame.height, frame.width, segments.orientation, spec)
    band = plan_band(frame, crop, body.quantizers)
    parts = max(min(threads, MAX_PARTS, len(data) // _BYTES_A_PART), 1)
    if frame.progressive:
        shares = [each.down * each.across / (frame.down * frame.across) for each in frame.components]
        coarsest = [_NEGLIGIBLE_STEP * (share * crop.steps[0] * crop.steps[1]) ** 0.5 for share in shares]
        read_progressive(frame, body, band, coarsest, parts)
    else:
        read_sequential(frame, body, band, parts)
    return band


def decode_box(data: memoryview, segments: Segments, spec: InputSpec, threads: int) -> Pixels:
    """The 8-bit pixels of the spec's box, from its own blocks alone. libjpeg would decode the whole picture."""
    assert spec.box
    left, top, right, bottom = spec.box
    full_size = replace(whole_picture(bottom - top, right - left), box=spec.box)
    ycbcr = resample_band(read_band(data, segments, full_size, threads), full_size)
    rgb = ycbcr @ YCBCR_TO_RGB.T.astype(np.float32) + LEVEL_SHIFT  # row by row, so BLAS wakes no threads
    picture, unboxed = Image.fromarray(rgb.round().clip(0, 255).astype(np.uint8)), replace(spec, box=None)
    return take_pixels(picture, find_crop(picture.height, picture.width, 1, unboxed), unboxed)


def read_through_pillow(data: memoryview, segments: Segments, stored: Outline, spec: InputSpec) -> Pixels:
    """libjpeg fills in whatever a file lacks, so how much that is has to be found first."""
    body, file = segments.body(data), segments.bare(data)  # the first also holds the file to our limits
    try:
        if not body.ended and segments.readable:
            read_band(data, segments, spec, 1)
        elif not body.ended:
            check_by_decoding(segments.frame, body, file)
        return read_bare(file, segments, stored, spec)
    except CorruptImage as error:
        if segments.frame.lossless:
            raise UnsupportedImage("this kind of lossless JPEG is not supported; save the image as PNG") from error
        raise


def read_bare(file: bytes, segments: Segments, stored: Outline, spec: InputSpec) -> Pixels:
    """Pillow's part alone, on `segments.bare` of a file that is known to be whole enough and within our limits."""
    return read_pixels(memoryview(file + END_MARKER), "JPEG", stored, spec, draft=not segments.frame.lossless)


def peak_memory(segments: Segments, length: int) -> int:
    """An upper estimate in bytes, for a spec of up to 448 samples a side."""
    frame = segments.frame
    rows, columns = frame.grid()
    blocks = rows * columns * sum(each.down * each.across for each in frame.components)
    if not segments.readable:  # libjpeg may keep every coefficient; then come Pillow's image and its conversion
        return 128 * blocks + 8 * frame.height * frame.width + 5 * length
    short = min(frame.height, frame.width)
    band = 7 * max(min(short, 1400), short // 8) ** 2  # about three frequencies an output sample, or one a block
    # A restart interval costs 4 bytes, and 20 more while its scan is skimmed. A marker opens at most three.
    intervals = 24 * min(blocks, 2 * length) + (6 * length if frame.progressive else 0)
    return length + 22 * blocks + band + intervals
