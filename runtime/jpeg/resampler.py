"""Bands to the model's grid, as `frontend/resampler.py` does it: `out = Ry · C · Rxᵀ` for each plane."""

# Triton reads the annotations itself, and its tensors are no Python types.
# ruff: noqa: ANN001, ANN201, ANN202
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false, reportOperatorIssue=false
# pyright: reportCallIssue=false, reportOptionalMemberAccess=false

import triton
import triton.language as tl

from ...frontend import grain as G
from ...frontend import packet as P
from .table import BAND, REFUSED, layout_of

TILE = tl.constexpr(P.BAND_STEP)
DEPTH = tl.constexpr(384)  # the most frequencies that a tile of outputs may depend on
PIXELS = tl.constexpr(32)
EXACT = tl.constexpr("tf32x3")  # a flat area has to come out flat, or it would get grain


@triton.jit
def _filter(distance, BICUBIC: tl.constexpr):
    x = tl.minimum(tl.abs(distance), 2.0)
    if BICUBIC:
        return tl.where(x < 1, (1.5 * x - 2.5) * x * x + 1, -0.5 * (x - 1) * (x - 2) * (x - 2))
    return tl.maximum(1 - x, 0.0)


@triton.jit
def matrices(
    packets, table, picks, basis, forward, ranges, out, SIZE: tl.constexpr, TILES: tl.constexpr, BICUBIC: tl.constexpr
):
    """One tile of one plane's R along one axis, as [output, frequency], and the frequencies that it spans."""
    at = tl.program_id(0)
    tile, direction, plane, image = (
        at % TILES,
        at // TILES % 2,
        at // (2 * TILES) % 3,
        tl.load(picks + at // (6 * TILES)),
    )
    layout = layout_of(packets, table, image)
    first, stop = 0, 0
    if plane < tl.load(layout + P.PLANES):
        span = layout + P.SPANS + direction * P.SPAN_FIELDS
        axis = layout + P.AXES + (2 * plane + direction) * P.AXIS_FIELDS
        near, far = (
            tl.load(span + P.START).to(tl.float32, bitcast=True),
            tl.load(span + P.STOP).to(tl.float32, bitcast=True),
        )
        first_pixel, end_pixel = tl.load(span + P.FIRST_PIXEL), tl.load(span + P.END_PIXEL)
        origin, kept = tl.load(axis + P.FIRST_BLOCK), tl.load(axis + P.FREQUENCIES)
        stretch, smooth = tl.load(axis + P.STRETCH), tl.load(axis + P.SMOOTH)
        step, side = (far - near) / SIZE, 8 * stretch
        samples = tl.minimum(tile * TILE + tl.arange(0, TILE), SIZE - 1) + 0.5
        centres = tl.where(tl.load(span + P.BACKWARDS) != 0, far - samples * step, near + samples * step) - 0.5
        sharpness, support = tl.minimum(1 / step, 1.0), (2 if BICUBIC else 1) * tl.maximum(step, 1.0)
        low = tl.maximum((tl.min(centres) - support).to(tl.int32), first_pixel)
        high = tl.minimum((tl.max(centres) + support).to(tl.int32) + 1, end_pixel)
        totals = tl.zeros((TILE, PIXELS), tl.float32)
        for start in range(low, high, PIXELS):
            pixels = start + tl.arange(0, PIXELS)[None, :]
            totals += tl.where(pixels < high, _filter((pixels - centres[:, None]) * sharpness, BICUBIC), 0.0)
        square = tl.arange(0, TILE)[:, None] * TILE + tl.arange(0, TILE)[None, :]
        transform = tl.load(forward + square) / tl.sum(totals, 1)[None, :]
        first = tl.maximum((low - smooth) // side - origin, 0) * kept // TILE * TILE
        stop = tl.minimum((high - 1 + smooth) // side - origin + 1, tl.load(axis + P.BLOCKS)) * kept
        tl.store(table + REFUSED + image, 1, stop - first > DEPTH)
        stop = tl.minimum(stop, first + DEPTH)
        for chunk in range(first, stop, TILE):
            block = origin + (chunk + tl.arange(0, TILE)[None, :]) // kept
            waves = basis + (chunk + tl.arange(0, TILE)[None, :]) % kept * 8
            resized = tl.zeros((TILE, TILE), tl.float32)
            end = tl.minimum((origin + (chunk + TILE - 1) // kept + 1) * side + 1, high)
            for start in range(tl.maximum((origin + chunk // kept) * side - 1, low), end, PIXELS):
                pixel = start + tl.arange(0, PIXELS)
                nearest = pixel // stretch  # libjpeg takes three quarters from this sample, and one from the next
                other = tl.maximum(nearest + smooth * (2 * (pixel & 1) - 1), first_pixel // stretch)
                nearest, other = nearest[:, None], tl.minimum(other, (end_pixel - 1) // stretch)[:, None]
                synthesis = 0.75 * tl.load(waves + (nearest & 7), nearest >> 3 == block, 0.0)
                synthesis += 0.25 * tl.load(waves + (other & 7), other >> 3 == block, 0.0)
                taps = _filter((pixel[None, :] - centres[:, None]) * sharpness, BICUBIC)
                resized = tl.dot(tl.where(pixel[None, :] < end, taps, 0.0), synthesis, resized, EXACT)
            tl.store(out + at * TILE * DEPTH + (chunk - first) * TILE + square, tl.dot(transform, resized, None, EXACT))
    tl.store(ranges + 2 * at, first)
    tl.store(ranges + 2 * at + 1, stop)


@triton.jit
def project(
    packets, table, picks, bands, ranges, weights, channels, grain, out,
    SIZE: tl.constexpr, TILES: tl.constexpr, SIDE: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    """One tile of one plane. `channels` gives each plane's frequencies their channel, or -1."""
    at = tl.program_id(0)
    slot, plane = at // (3 * TILES * TILES), at // (TILES * TILES) % 3
    down, across = (
        (3 * slot + plane) * 2 * TILES + at // TILES % TILES,
        ((3 * slot + plane) * 2 + 1) * TILES + at % TILES,
    )
    image = tl.load(picks + slot)
    layout = layout_of(packets, table, image)
    band = bands + (tl.load(table + BAND + image) + tl.load(layout + P.PLANE_STARTS + plane)) // TILE * TILE
    pitch = tl.load(layout + P.PITCHES + plane) // TILE * TILE
    top, bottom = tl.load(ranges + 2 * down), tl.load(ranges + 2 * down + 1)
    left, right = tl.load(ranges + 2 * across) // TILE * TILE, tl.load(ranges + 2 * across + 1)
    rows, columns = tl.arange(0, TILE)[:, None], tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for x in range(left, right, TILE):
        strip = tl.zeros((TILE, TILE), tl.float32)
        for y in range(top, bottom, TILE):
            values = tl.load(band + (y + rows) * pitch + tl.multiple_of(x, TILE) + columns).to(tl.float32)
            strip = tl.dot(tl.load(weights + (down * DEPTH + y - top + rows) * TILE + columns), values, strip, EXACT)
        total = tl.dot(strip, tl.load(weights + (across * DEPTH + x - left + columns) * TILE + rows), total, EXACT)
    rows, columns = rows + at // TILES % TILES * TILE, columns + at % TILES * TILE
    transposed = tl.load(layout + P.TRANSPOSED) != 0
    rows, columns = tl.where(transposed, columns, rows), tl.where(transposed, rows, columns)
    channel = tl.load(channels + (plane * SIDE + rows % SIDE) * SIDE + columns % SIDE)
    wanted = (rows < SIZE) & (columns < SIZE) & (channel >= 0)
    to = (rows // SIDE * (SIZE // SIDE) + columns // SIDE) * CHANNELS + channel
    if grain is not None:
        total += tl.load(grain + to, wanted, 0.0) * tl.minimum(tl.abs(total) / G.FLAT, 1.0)
    tl.store(out + slot * (SIZE // SIDE) * (SIZE // SIDE) * CHANNELS + to, tl.clamp(total, -65504.0, 65504.0), wanted)
