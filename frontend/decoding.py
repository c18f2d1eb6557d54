"""Image files as training, calibration and drawing read them. What the service refuses raises an `ImageError`."""

from pathlib import Path

import numpy as np
from PIL import Image

from .image import probe, read, resample
from .jpeg.reader import read_through_pillow
from .pixels import read_pixels, upright
from .sources import encoded
from .spec import InputSpec, whole_picture


def served(path: Path, spec: InputSpec) -> np.ndarray:
    """The very coefficients that the service would give the model."""
    data = encoded(path)
    header = probe(data)
    spec = spec.fitted(header.width, header.height)
    return resample(read(data, header, spec), spec)


def decode(path: Path, short_side: int) -> tuple[Image.Image, tuple[int, int]]:
    """The upright RGB picture, reduced if its short side is longer than that, and its width and height before."""
    data = memoryview(encoded(path))
    header = probe(data)
    zoom = min(short_side / min(header.width, header.height), 1)
    width, height = (max(round(side * zoom), 1) for side in (header.width, header.height))
    spec = whole_picture(max(height // 2, 1), max(width // 2, 1))  # the front end keeps four pixels a sample
    if header.segments:
        picture, crop = read_through_pillow(data, header.segments, header.stored, spec)
    else:
        picture, crop = read_pixels(data, header.kind, header.stored, spec)
    box = (crop.columns.start, crop.rows.start, crop.columns.stop, crop.rows.stop)
    picture = picture.resize((height, width) if crop.transposed else (width, height), Image.Resampling.BICUBIC, box)
    return upright(picture, crop), (header.width, header.height)
