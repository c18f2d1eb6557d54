"""A PNG's chunks. Pillow gets only those that make the picture, since it refuses a file for large or bad metadata."""

import contextlib
import io
import zlib
from collections.abc import Iterator

from PIL import PngImagePlugin

from ...common.errors import ImageTooLarge, cut_short
from ..jpeg.exif import find_orientation
from ..limits import MAX_BYTES, MAX_CHUNKS
from .signatures import PNG_SIGNATURE

_PICTURE = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_TEXT = (b"tEXt", b"zTXt", b"iTXt")
_XMP, _EXIF, _HEX_EXIF = b"XML:com.adobe.xmp", b"exif", b"Raw profile type exif"  # the last is ImageMagick's
_DEPTH_AT = 24


def open_png(data: memoryview) -> PngImagePlugin.PngImageFile:
    file = b"".join([PNG_SIGNATURE, *(chunk for name, chunk in _chunks(data) if name in _PICTURE)])
    image = PngImagePlugin.PngImageFile(io.BytesIO(file))
    if image.mode == "RGB" and file[_DEPTH_AT] == 16 and "transparency" in image.info:  # Pillow keeps the high bytes
        image.info["transparency"] = tuple(value >> 8 for value in image.info["transparency"])
    return image


def png_orientation(data: memoryview) -> int:
    """It may follow the pixels, where Pillow finds it only by decoding them."""
    found: dict[bytes, memoryview] = {}
    for name, chunk in _chunks(data):
        body = chunk[8:-4]
        keyword = bytes(body[:80]).partition(b"\0")[0] if name in _TEXT else b""
        if name == b"eXIf":
            found[_EXIF] = body
        elif keyword in (_XMP, _EXIF, _HEX_EXIF) and keyword not in found:
            found[keyword] = body[:0]
            with contextlib.suppress(zlib.error, ValueError):
                text = _text(name, bytes(body[len(keyword) + 1 :]))
                if keyword == _HEX_EXIF:
                    text = bytes.fromhex(text.split(b"\n", 3)[-1].decode())
                found[keyword] = memoryview(text)
    return find_orientation(found.get(_EXIF) or found.get(_HEX_EXIF), found.get(_XMP))


def _text(name: bytes, field: bytes) -> bytes:
    """What follows a text chunk's keyword."""
    text = field if name == b"tEXt" else field[1:] if name == b"zTXt" else field[2:].split(b"\0", 2)[-1]
    compressed = name == b"zTXt" or (name == b"iTXt" and field[:1] == b"\1")
    return zlib.decompressobj().decompress(text, MAX_BYTES) if compressed else text


def _chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Each one's name, and all its bytes. Like Pillow, this does without what follows the pixels."""
    position, has_pixels = len(PNG_SIGNATURE), False
    for _ in range(MAX_CHUNKS):
        name = bytes(data[position + 4 : position + 8])
        end = position + 12 + int.from_bytes(data[position : position + 4])
        has_pixels |= name == b"IDAT"
        if end > len(data) and not has_pixels:
            raise cut_short("PNG")
        yield name, data[position:end]
        if name == b"IEND" or end > len(data):
            return
        position = end
    raise ImageTooLarge(f"the PNG file has over {MAX_CHUNKS} chunks; save it again without its metadata")
