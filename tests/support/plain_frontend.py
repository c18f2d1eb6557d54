"""The front end's plain twin, and pictures to try it on."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageOps

from dcformer.frontend.dct import LEVEL_SHIFT, block_matrix
from dcformer.frontend.image import byte_view, probe, read, resample
from dcformer.frontend.jpeg.reader import read_band
from dcformer.frontend.spec import InputSpec, Scale, low_square


def make_spec(*scales, resize=248, crop=224, filter="bicubic"):
    return InputSpec(resize, crop, filter, (0, 0, 0), (1, 1, 1), scales or (Scale(8, 4, (56, 56), low_square(4)),))


SPEC = make_spec()


def front_end(data, spec=SPEC, threads=1):
    return resample(read(data, probe(data), spec, threads), spec)


def read_any_size(data, spec=SPEC, threads=1):
    """As `read`, but a small JPEG goes through our own reader too."""
    header = probe(data)
    if header.segments and header.segments.readable:
        return read_band(byte_view(data), header.segments, spec, threads)
    return read(data, header, spec)


def twin(data, spec=SPEC):
    """Decode, turn upright, resize the centre as torchvision does, and transform each block."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode == "I;16":
        image = Image.fromarray((np.asarray(image) // 257).astype(np.uint8))
    image = image.convert("RGB")
    size = np.array(image.size)
    resized = (spec.resize * size / size.min()).astype(int)
    corner = np.round((resized - spec.crop) / 2)
    box = np.concatenate([corner, corner + spec.crop]) * np.tile(size, 2) / np.tile(resized, 2)
    origin = np.maximum(box[:2] - size.min() - 4, 0).astype(int)  # Pillow's box is float32, so keep it near zero
    image, box = image.crop(tuple(map(int, (*origin, *size)))), box - np.tile(origin, 2)
    grids = []
    for scale in spec.scales:
        (rows, columns), side = scale.grid, scale.samples
        pixels = image.resize((columns * side, rows * side), Image.Resampling[spec.filter.upper()], tuple(box))
        blocks = np.asarray(pixels, float).reshape(rows, side, columns, side, 3) - LEVEL_SHIFT
        grids.append(np.einsum("iyjxc,kyxc->ijk", blocks, block_matrix(scale, side), optimize=True))
    return np.concatenate(grids, axis=2)


def distance(a, b):
    """Root mean square. For `SPEC`, the twin's rounding to 8 bits and our grain alone give about 0.85."""
    assert a.shape == b.shape
    return float(np.sqrt(np.mean((a - b) ** 2)))


def picture(width, height, seed=0):
    """Detail at every scale, clear of black and white, where a decoder clips and a linear map cannot."""
    rng = np.random.default_rng(seed)
    total = np.full((height, width, 3), 128, np.int16)
    for cell, contrast, colours in (1, 6, 1), (3, 10, 1), (10, 20, 1), (40, 40, 3):
        noise = rng.integers(128 - contrast, 129 + contrast, (height // cell + 2, width // cell + 2, colours), np.uint8)
        layer = Image.fromarray(np.broadcast_to(noise, (*noise.shape[:2], 3))).resize((width, height))
        total += np.asarray(layer) - np.int16(128)
    return Image.fromarray(total.astype(np.uint8))


def encode(image, format="JPEG", orientation=None, **options):
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def chunk(name, body):
    """Of a PNG."""
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
