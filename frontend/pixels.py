"""Everything that our own reader does not take: Pillow decodes and resizes it, and the block DCT follows."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..common.jit import kernel
from .dct import LEVEL_SHIFT, block_matrix
from .formats.pillow import Outline, open_image, translated_errors
from .formats.rgb import to_rgb
from .geometry import Crop, Span, find_crop, resized_side
from .jpeg.intrinsics import TILE_COLUMNS, TILE_ROWS, multiply_tile
from .spec import InputSpec, Scale

_OVERSAMPLING = 4  # a quick box reduction to this many pixels an output sample hardly changes the resize
LONGEST_EXACT = 200  # times the short side; all of a longer strip would take too much memory once resized


class Pixels(NamedTuple):
    picture: Image.Image  # RGB, as stored, and no larger than the crop needs
    crop: Crop  # in the pixels of `picture`


def read_pixels(data: memoryview, kind: str, outline: Outline, spec: InputSpec, draft: bool = False) -> Pixels:
    """With `draft`, libjpeg decodes a large picture at a fraction of its size."""
    crop = find_crop(*outline, spec)
    with translated_errors(kind):
        image, shrink = open_image(data, kind), _reduction(crop)
        if draft and not spec.exact and (drafted := image.draft(None, (image.width // shrink, image.height // shrink))):
            crop = _reduced(crop, 0, 0, round(outline.width / drafted[1][2]))
        image.load()
        return take_pixels(image, crop, spec)


def take_pixels(image: Image.Image, crop: Crop, spec: InputSpec) -> Pixels:
    """A copy of what the crop needs of a decoded image."""
    picture, rows, columns = to_rgb(image), crop.rows, crop.columns
    left, top, right, bottom = spec.part(*picture.size)
    short, long = sorted((right - left, bottom - top))
    if spec.exact and (spec.pad or spec.stretch or long <= LONGEST_EXACT * short):
        picture = upright(picture, crop)
        return _resized_then_cropped(picture.crop(spec.box) if spec.box else picture, spec)
    shrink = _reduction(crop)
    picture = picture.reduce(shrink, (columns.first, rows.first, columns.end, rows.end))
    return Pixels(picture, _reduced(crop, rows.first, columns.first, shrink))


def upright(picture: Image.Image, crop: Crop) -> Image.Image:
    turns = {
        Image.Transpose.FLIP_TOP_BOTTOM: crop.rows.backwards,
        Image.Transpose.FLIP_LEFT_RIGHT: crop.columns.backwards,
        Image.Transpose.TRANSPOSE: crop.transposed,
    }
    for turn, needed in turns.items():
        if needed:
            picture = picture.transpose(turn)
    return picture


def _resized_then_cropped(picture: Image.Image, spec: InputSpec) -> Pixels:
    """torchvision's `Resize` and `CenterCrop`, to the bit. The latter pads with black, and `pad` with the mean."""
    if spec.crop:
        width, height = (resized_side(side, picture.size, spec) for side in picture.size)
        left, top = (spec.margin(side) if side > spec.crop else -((spec.crop - side) // 2) for side in (width, height))
        resized = (picture.convert("L") if spec.grey else picture).resize((width, height), _filter(spec))
        fill = tuple(round(255 * value) for value in spec.mean) if spec.pad else 0
        picture = Image.new("RGB", (spec.crop, spec.crop), fill)
        picture.paste(resized, (-left, -top))
    else:
        samples = max(scale.samples for scale in spec.scales)
        picture = picture.resize((spec.shape[1] * samples, spec.shape[0] * samples), _filter(spec))
    rows, columns = (Span(0, side, False, 0, side) for side in (picture.height, picture.width))
    return Pixels(picture, Crop(rows, columns, False, (1, 1)))


def _filter(spec: InputSpec) -> Image.Resampling:
    return Image.Resampling[spec.filter.upper()]


def _reduction(crop: Crop) -> int:
    return max(int(min(crop.steps) / _OVERSAMPLING), 1)


def _reduced(crop: Crop, top: int, left: int, factor: int) -> Crop:
    """The crop in a picture that starts at (`top`, `left`) and is `factor` times smaller."""
    spans = []
    for span, origin in (crop.rows, top), (crop.columns, left):
        start, stop, first, end = ((edge - origin) / factor for edge in (span.start, span.stop, span.first, span.end))
        spans.append(Span(start, stop, span.backwards, math.floor(first), math.ceil(end)))
    return Crop(spans[0], spans[1], crop.transposed, (crop.steps[0] / factor, crop.steps[1] / factor))


def resample_pixels(pixels: Pixels, spec: InputSpec) -> np.ndarray:
    rows, columns, transposed, _ = pixels.crop
    right, bottom = pixels.picture.size  # a padded crop of a very long strip reaches past the picture
    box = (max(columns.start, 0), max(rows.start, 0), min(columns.stop, right), min(rows.stop, bottom))
    grids = []
    for scale in spec.scales:
        (height, width), side = scale.grid, scale.samples
        size = (height * side, width * side) if transposed else (width * side, height * side)
        picture = np.asarray(pixels.picture.resize(size, _filter(spec), box))
        picture = picture[:: -1 if rows.backwards else 1, :: -1 if columns.backwards else 1]
        picture = picture.swapaxes(0, 1) if transposed else picture
        blocks = np.zeros((-(-height * width // TILE_ROWS) * TILE_ROWS, side * side * 3), np.float32)
        in_order = blocks[: height * width].reshape(height, width, side, side * 3)
        np.subtract(picture.reshape(height, side, width, side * 3).swapaxes(1, 2), np.float32(LEVEL_SHIFT), in_order)
        tiles = _matrix_tiles(replace(scale, grid=(1, 1)))
        out = np.empty((len(blocks), len(tiles) * TILE_COLUMNS), np.float32)
        multiply(blocks, tiles, out)
        grids.append(out[: height * width, : len(scale.selection)])
    return np.concatenate(grids, axis=1).reshape(spec.shape)


@functools.lru_cache(maxsize=32)
def _matrix_tiles(scale: Scale) -> np.ndarray:
    matrix = block_matrix(scale, scale.samples).reshape(len(scale.selection), -1)
    matrix = np.pad(matrix, ((0, -len(matrix) % TILE_COLUMNS), (0, 0)))
    return np.ascontiguousarray(matrix.reshape(-1, TILE_COLUMNS, matrix.shape[1]).swapaxes(1, 2), np.float32)


@kernel
def multiply(blocks: np.ndarray, tiles: np.ndarray, out: np.ndarray) -> None:
    """A matrix product on this thread. NumPy's would wake a BLAS pool that spins on the model's cores."""
    depth, width = blocks.shape[1], out.shape[1]
    for row in range(0, len(blocks), TILE_ROWS):
        for column in range(0, width, TILE_COLUMNS):
            multiply_tile(blocks, row * depth, depth, 1, tiles, column * depth, depth, out, row * width + column, width)
