"""WebP. Its decoder takes memory for the whole picture as it opens a file, and gives one error for every failure."""

import io

from PIL import Image, WebPImagePlugin

from ...common.host import can_allocate
from ..limits import check_pixels

_CANVAS_BYTES = 8  # a pixel: this frame and the one before, in RGBA


def open_webp(data: memoryview) -> Image.Image:
    try:
        return WebPImagePlugin.WebPImageFile(io.BytesIO(data))
    except OSError:
        width, height = _size(data)
        check_pixels(width, height)
        if not can_allocate(_CANVAS_BYTES * width * height + 2 * len(data)):
            raise MemoryError from None
        raise


def _size(data: memoryview) -> tuple[int, int]:
    """Width and height, from the first chunk (RFC 9649)."""
    body = int.from_bytes(data[20:30], "little")
    match bytes(data[12:16]):
        case b"VP8X":
            return (body >> 32 & 0xFFFFFF) + 1, (body >> 56 & 0xFFFFFF) + 1
        case b"VP8L":
            return (body >> 8 & 0x3FFF) + 1, (body >> 22 & 0x3FFF) + 1
        case b"VP8 ":
            return body >> 48 & 0x3FFF, body >> 64 & 0x3FFF
    return 0, 0
