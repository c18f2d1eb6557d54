"""The resampler's banded matrices. They are built for every image, as nearly every image has a size of its own."""

import functools

import numpy as np

from ...common.jit import kernel, routine
from ..dct import dct_matrix
from ..geometry import Span
from .intrinsics import TILE_COLUMNS, TILE_ROWS, multiply_tile

# The range of inputs that each tile of outputs depends on, [tile, 2], and float32 weights [tile, input, output].
Tiles = tuple[np.ndarray, np.ndarray]

_BASIS = dct_matrix(8).astype(np.float32)


@functools.lru_cache(maxsize=64)
def forward_tiles(block: int, samples: int, blocks: int) -> Tiles:
    """Resized samples to the frequencies of `blocks` blocks."""
    count = blocks * samples
    waves = dct_matrix(samples) * np.sqrt(block / samples)
    firsts = np.arange(0, count, TILE_COLUMNS)
    ranges = np.stack([firsts // samples, np.minimum(-(-(firsts + TILE_COLUMNS) // samples), blocks)], 1) * samples
    sample = ranges[:, :1, None] + np.arange(np.diff(ranges).max())[:, None]
    output = firsts[:, None, None] + np.arange(TILE_COLUMNS)
    same_block = (sample // samples == output // samples) & (output < count)
    return ranges, (waves[output % samples, sample % samples] * same_block).astype(np.float32)


@routine
def _filter(distance: np.float32, bicubic: bool) -> np.float32:
    """Pillow's filters: Keys' cubic with a = -0.5, or a triangle."""
    single = np.float32
    x = min(abs(distance), single(2))
    near = (single(1.5) * x - single(2.5)) * x * x + single(1)
    far = single(-0.5) * (x - single(1)) * (x - single(2)) * (x - single(2))
    return (near if x < single(1) else far) if bicubic else max(single(1) - x, single(0))


@routine
def _weigh(span: Span, count: int, bicubic: bool, first: int, stop: int, weights: np.ndarray) -> tuple[int, int]:
    """The resize, as [sample, pixel], for samples `first` to `stop` of `count`. Returns the pixels that it covers."""
    step = (span.stop - span.start) / count
    support, sharpness = (2 if bicubic else 1) * max(step, 1), np.float32(min(1 / step, 1))
    origin, step = (span.stop, -step) if span.backwards else (span.start, step)
    ends = origin + (first + 0.5) * step, origin + (stop - 0.5) * step
    low, high = max(int(min(ends) - support + 0.5), span.first), min(int(max(ends) + support + 0.5), span.end)
    for sample in range(first, stop):
        centre, row = origin + (sample + 0.5) * step, weights[sample - first]
        for pixel in range(len(row)):
            row[pixel] = 0
        start = max(int(centre - support + 0.5), low)
        taps, distance = (
            row[start - low : min(int(centre + support + 0.5), high) - low],
            np.float32(start + 0.5 - centre),
        )
        total = np.float32(0)
        for tap in range(len(taps)):
            taps[tap] = _filter((distance + np.float32(tap)) * sharpness, bicubic)
        for tap in range(len(taps)):
            total += taps[tap]
        for tap in range(len(taps)):
            taps[tap] *= np.float32(1) / total
    return low, high


@kernel
def pixel_tiles(span: Span, bicubic: bool, forward: Tiles) -> Tiles:
    """Pixels to output frequencies: the crop, the flip and the resize, followed by `forward_tiles`."""
    samples, transform = forward
    tiles, deepest, count = len(samples), transform.shape[1], samples[-1, 1]
    depth = int((deepest + 4) * max((span.stop - span.start) / count, 1)) + 2 + TILE_ROWS
    ranges, matrix = np.empty((tiles, 2), np.int64), np.empty((tiles, depth, TILE_COLUMNS), np.float32)
    weights = np.empty((deepest, depth), np.float32)
    for tile in range(tiles):
        first, stop = samples[tile, 0], samples[tile, 1]
        low, high = ranges[tile, 0], ranges[tile, 1] = _weigh(span, count, bicubic, first, stop, weights)
        for pixel in range(0, high - low, TILE_ROWS):
            at, to = tile * deepest * TILE_COLUMNS, (tile * depth + pixel) * TILE_COLUMNS
            multiply_tile(weights, pixel, 1, depth, transform, at, stop - first, matrix, to, TILE_COLUMNS)
    return ranges, matrix


@routine
def _synthesize(span: Span, axis: np.record, block: int, waves: np.ndarray) -> None:
    """A block's inverse DCT and upsampling, as [frequency, pixel], with one more pixel on each side."""
    lowest, highest = span.first // axis.stretch, (span.end - 1) // axis.stretch
    for index in range(waves.shape[1]):
        pixel = 8 * axis.stretch * block + index - 1
        nearest = pixel // axis.stretch  # libjpeg takes three quarters from this sample, and one from the next nearest
        other = min(max(nearest + 2 * (pixel & 1) - 1, lowest), highest) if axis.smooth else nearest
        shares = 0.75 * (nearest >> 3 == block), 0.25 * (other >> 3 == block)
        for frequency in range(8):
            waves[frequency, index] = (
                shares[0] * _BASIS[frequency, nearest & 7] + shares[1] * _BASIS[frequency, other & 7]
            )


@kernel
def plane_tiles(span: Span, axis: np.record, from_pixels: Tiles) -> Tiles:
    """A plane's kept frequencies to output frequencies."""
    pixels, resize = from_pixels
    side, kept, last = 8 * axis.stretch, axis.frequencies, axis.blocks - 1
    tiles, depth = len(pixels), (resize.shape[1] // side + 2) * kept + TILE_ROWS
    ranges, matrix = np.empty((tiles, 2), np.int64), np.empty((tiles, depth, TILE_COLUMNS), np.float32)
    waves = np.empty((3, 8, side + 2), np.float32)  # of the first block, those between, and the last
    for kind, block in enumerate((0, 1, last)):
        _synthesize(span, axis, axis.first + block, waves[kind])
    for tile in range(tiles):
        low, high = pixels[tile, 0], pixels[tile, 1]
        first = max((low - axis.smooth) // side - axis.first, 0)
        stop = min((high - 1 + axis.smooth) // side - axis.first, last) + 1
        ranges[tile, 0], ranges[tile, 1] = first * kept, stop * kept
        for block in range(first, stop):  # each writes 8 frequencies, and the next overwrites those not kept
            origin, kind = (axis.first + block) * side - 1, 2 if block == last else min(block, 1)
            start, end = max(origin, low), min(origin + side + 2, high)
            wave = kind * 8 * (side + 2) + start - origin
            at = (tile * resize.shape[1] + start - low) * TILE_COLUMNS
            to = (tile * depth + (block - first) * kept) * TILE_COLUMNS
            multiply_tile(waves, wave, side + 2, 1, resize, at, end - start, matrix, to, TILE_COLUMNS)
    return ranges, matrix
