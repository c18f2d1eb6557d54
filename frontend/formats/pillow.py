"""Opens the formats that Pillow decodes, and reads their headers."""

import contextlib
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from PIL import ExifTags, GifImagePlugin, Image, JpegImagePlugin

from ...common.errors import CorruptImage, ImageError, ImageTooLarge, UnsupportedImage, cut_short
from ..limits import check_pixels
from . import avif, bmp, png, tiff, webp

_OPENERS = {
    "PNG": png.open_png,
    "WebP": webp.open_webp,
    "AVIF": avif.open_avif,
    "GIF": lambda data: GifImagePlugin.GifImageFile(io.BytesIO(data)),
    "BMP": bmp.open_bmp,
    "TIFF": tiff.open_tiff,
}
_PIXELS_A_BYTE = 8 * 1032  # one bit a pixel, and deflate at its best; GIF's LZW does less


class Outline(NamedTuple):
    height: int  # as stored
    width: int
    orientation: int


def out_of_memory() -> ImageTooLarge:
    return ImageTooLarge("there is not enough memory to decode the image; scale it down")


@contextlib.contextmanager
def translated_errors(kind: str) -> Iterator[None]:
    """Pillow and its plugins raise nearly every built-in exception on bad input."""
    try:
        yield
    except ImageError:
        raise
    except MemoryError:
        raise out_of_memory() from None
    except Image.DecompressionBombError as error:
        raise ImageTooLarge(f"the {kind} image has more pixels than its decoder allows; scale it down") from error
    except Exception as error:
        if isinstance(error, EOFError) or re.search(
            "truncated|end of file|not enough image data", str(error), re.IGNORECASE
        ):
            raise cut_short(kind) from error
        cause = ascii(" ".join(str(error).split())[:100])  # it may quote the file
        raise CorruptImage(f"the {kind} file is corrupt ({cause}); save it again from its source") from error


def open_image(data: memoryview | bytes, kind: str) -> Image.Image:
    """Not through `Image.open`, whose pixel limit and list of formats belong to the whole process."""
    if kind == "HEIC":
        try:
            from pillow_heif import HeifImageFile
        except ImportError as error:
            raise UnsupportedImage("HEIC needs the heic extra: pip install 'dcformer[heic]', or send a JPEG") from error
        return HeifImageFile(io.BytesIO(data))
    if kind == "JPEG":
        image = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
        image.decodermaxblock = len(data)  # libjpeg cannot pause in an arithmetic scan
        return image
    return _OPENERS[kind](memoryview(data))


def outline(data: memoryview, kind: str) -> Outline:
    """The size and orientation of any file but a JPEG, without decoding it."""
    if kind == "WebP" and len(data) < 8 + int.from_bytes(data[4:8], "little"):
        raise cut_short(kind)
    with translated_errors(kind):
        image = open_image(data, kind)
    check_pixels(image.width, image.height)
    if kind in ("PNG", "GIF") and image.width * image.height > _PIXELS_A_BYTE * len(data):
        raise cut_short(kind)
    orientation = png.png_orientation(data) if kind == "PNG" else 1 if kind == "TIFF" else orientation_of(image)
    return Outline(image.height, image.width, orientation)


def orientation_of(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # damaged metadata, for which Pillow has no error of its own
        orientation = None
    return int(orientation or 1) if orientation in range(9) else 1
