"""Images as Python callers hold them. Whatever a caller could change or close is taken when it is given."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from ..common.errors import UnreadableFile, UnsupportedImage
from .formats.signatures import identify
from .sources import File, StablePath, encoded, read_all


class NotAnImage(UnsupportedImage, TypeError):
    """A value of another type, or an array of another shape."""


def is_one_image(value: object) -> bool:
    """Rather than several. Text, files and arrays can all be iterated over."""
    if isinstance(value, str | bytes | bytearray | memoryview) or hasattr(value, "read"):
        return True
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return value.dtype == np.uint8
    return not isinstance(value, Iterable) or getattr(value, "ndim", None) in (0, 2, 3)


def taken(image: Any, reused: bool = False) -> File | Image.Image:
    """With `reused`, the giver may also rewrite the file at a path, or the memory behind a read-only view."""
    if isinstance(image, str | os.PathLike):
        return encoded(image) if reused and not isinstance(image, StablePath) else image
    if isinstance(image, bytes | Image.Image):
        return image
    try:
        if isinstance(image, memoryview) and image.readonly and image.c_contiguous and not reused:
            return image
        if isinstance(image, bytearray | memoryview):
            return bytes(image)
        if hasattr(image, "read"):
            return _contents(image)
    except (OSError, ValueError) as error:  # the second once it is closed
        raise UnreadableFile(f"cannot read the {type(image).__name__}: {error}") from error
    if hasattr(image, "__array__"):
        array = np.asarray(image)
        return array.tobytes() if array.ndim == 1 and array.dtype == np.uint8 else _picture(array)
    raise NotAnImage(f"expected a path, bytes, a binary file, a PIL image or an RGB array, got {type(image).__name__}")


def _contents(file: Any) -> bytes:
    """From its position if an image starts there, and otherwise from its start, as after `save` or a first look."""
    if not isinstance(file.read(0), bytes):
        raise NotAnImage("expected a file that reads as bytes; open it with 'rb'")
    data = read_all(file)
    try:
        identify(memoryview(data))
    except UnsupportedImage:
        if getattr(file, "seekable", bool)():
            file.seek(0)
            return read_all(file)
    return data


def _picture(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if (
        array.ndim not in (2, 3)
        or array.shape[2:] not in ((), (3,), (4,))
        or array.dtype.kind not in "buif"
        or not array.size
    ):
        raise NotAnImage(
            f"expected an array [height, width, 3] of RGB, or of RGBA or gray, got {array.dtype} {list(array.shape)}"
        )
    if array.dtype != np.uint8:
        white = 65535 if array.dtype.type is np.uint16 else 1 if array.dtype.kind in "bf" else 255
        low, high = float(array.min()), float(array.max())
        if not -0.01 <= low <= high <= white + 0.01:
            raise NotAnImage(f"expected {array.dtype} values from 0 to {white}, got {low:g} to {high:g}; pass uint8")
        array = (array * np.float32(255 / white)).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(array)
