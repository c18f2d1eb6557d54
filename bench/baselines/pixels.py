"""Decodes and resizes images for the RGB baselines, with Pillow and so with libjpeg-turbo."""

import contextlib
import io
from collections.abc import Iterator

from PIL import Image, ImageOps

from ...common.errors import CorruptImage
from ...frontend.formats.rgb import to_rgb

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")


@contextlib.contextmanager
def _named_failure() -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError as error:
        raise CorruptImage("Pillow does not know it as an image") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise CorruptImage(f"Pillow cannot decode it ({error})") from error


def opened(data: bytes) -> Image.Image:
    """Only the header is read."""
    with _named_failure():
        picture = Image.open(io.BytesIO(data), formats=FORMATS)
    picture.decodermaxblock = len(data)  # in pieces, large arithmetic JPEGs fail
    return picture


def upright_size(picture: Image.Image) -> tuple[int, int]:
    with _named_failure():
        turned = picture.getexif().get(0x112) in (5, 6, 7, 8)
    return (picture.height, picture.width) if turned else picture.size


def decoded(picture: Image.Image, at_least: int | None = None) -> Image.Image:
    """Upright RGB. With `at_least`, a JPEG is decoded at the smallest scale that leaves that many pixels a side."""
    with _named_failure():
        if at_least:
            picture.draft("RGB", (at_least, at_least))
        ImageOps.exif_transpose(picture, in_place=True)
        return to_rgb(picture)


def full_decode(data: bytes) -> Image.Image:
    return decoded(opened(data))


def scaled_decode(data: bytes, size: int) -> Image.Image:
    return decoded(opened(data), size)


def _resized(picture: Image.Image, resize: int, crop: int, stretch: bool) -> tuple[int, int, int, int]:
    """Width and height after torchvision's `Resize`, and the left and top of its `CenterCrop`."""
    width, height = (resize if stretch else int(resize * side / min(picture.size)) for side in picture.size)
    return width, height, round((width - crop) / 2), round((height - crop) / 2)


def resize_then_crop(picture: Image.Image, resize: int, crop: int, filter: str, stretch: bool = False) -> Image.Image:
    """The publisher's own preprocessing, to the bit."""
    width, height, left, top = _resized(picture, resize, crop, stretch)
    whole = picture.resize((width, height), Image.Resampling[filter.upper()])
    return whole.crop((left, top, left + crop, top + crop))


def centre(picture: Image.Image, resize: int, crop: int, side: int, filter: str, stretch: bool = False) -> Image.Image:
    """The same crop at `side` pixels, with no work spent outside it."""
    width, height, left, top = _resized(picture, resize, crop, stretch)
    x0, x1 = (edge * picture.width / width for edge in (left, left + crop))
    y0, y1 = (edge * picture.height / height for edge in (top, top + crop))
    return picture.resize((side, side), Image.Resampling[filter.upper()], (x0, y0, x1, y1))


def whole_size(width: int, height: int, resize: int, longest: int) -> tuple[int, int]:
    """Width and height as DETR's own preprocessing makes them."""
    short = min(resize, longest * min(width, height) / max(width, height))
    long = max(int(short * max(width, height) / min(width, height)), 1)
    return (max(round(short), 1), long) if width < height else (long, max(round(short), 1))
