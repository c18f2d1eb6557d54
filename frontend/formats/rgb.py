"""A decoded image of any mode to the 8-bit RGB that a viewer shows on a white page."""

import numpy as np
from PIL import ExifTags, GifImagePlugin, Image

_Tag = ExifTags.Base
_USUAL_WHITES = (1, 255, 65535)  # of 32-bit and floating-point samples, whose files do not say


def to_rgb(image: Image.Image) -> Image.Image:
    """`image` is left as it is, and is the result if it needs nothing."""
    if isinstance(image, GifImagePlugin.GifImageFile) and image.tell() == 0:
        return _on_canvas(_flattened(image), image.dispose_extent)
    return _flattened(_eight_bit(image) if image.mode.startswith(("I", "F")) else image)


def _flattened(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    if image.mode not in ("RGBA", "LA"):
        image = image.convert("LA" if image.mode == "La" else "RGBA")
    page = Image.new("RGB", image.size, "white")
    page.paste(image, mask=image)
    return page


def _on_canvas(picture: Image.Image, frame: tuple[int, int, int, int] | None) -> Image.Image:
    """A GIF is transparent where its first frame does not reach."""
    if frame in (None, (0, 0, *picture.size)):
        return picture
    page = Image.new("RGB", picture.size, "white")
    page.paste(picture.crop(frame), frame)
    return page


def _eight_bit(image: Image.Image) -> Image.Image:
    """Gray of more bits, which `convert` would clip."""
    stored, tags = np.asarray(image), getattr(image, "tag_v2", {})
    if tags and image.mode == "I" and tags.get(_Tag.SampleFormat, (1,))[0] == 1:
        stored = stored.view(np.uint32)
    if image.mode.startswith("I;16"):
        black, white = 0, 2 ** tags.get(_Tag.BitsPerSample, (16,))[0] - 1
    else:
        black, white = _range(stored)
    if tags.get(_Tag.PhotometricInterpretation) == 0:
        black, white = white, black
    levels = np.empty(stored.shape, np.uint8)
    for top in range(0, len(stored), rows := max(2**20 // image.width, 1)):  # a band at a time, for the memory
        scaled = (stored[top : top + rows].astype(float) - black) * (255 / (white - black))
        levels[top : top + rows] = np.nan_to_num(scaled, nan=255).clip(0, 255).round()
    if "transparency" in image.info:
        levels[stored == image.info["transparency"]] = 255
    return Image.fromarray(levels)


def _range(stored: np.ndarray) -> tuple[float, float]:
    """A usual range that the values fill a fair part of, or else their own."""
    known = np.isfinite(stored)
    first = stored.flat[known.argmax()] if known.any() else 0
    low, high = (float(extreme(stored, where=known, initial=first)) for extreme in (np.min, np.max))
    for white in _USUAL_WHITES:
        if low >= 0 and white / 16 < high <= white:
            return 0, white
    return low, high if high > low else low + 1
