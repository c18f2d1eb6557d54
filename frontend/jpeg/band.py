"""The part of a JPEG's coefficients that a crop needs: which blocks, and which frequencies in each."""

import math
from typing import NamedTuple

import numpy as np

from ...common.jit import routine
from ..geometry import Crop
from ..spec import zigzag
from .intrinsics import TILE_COLUMNS
from .markers import Frame, Scan

ZIGZAG = np.array([(v, u) for _, v, u in zigzag(64)[:64]])  # position -> vertical and horizontal frequency

# How far the band goes, in multiples of the output's Nyquist frequency. Blocks are short, so their frequencies leak
# downwards: with less, the error is several times that of rounding pixels to 8 bits.
_REACH = (2, 1, 1)  # Y, Cb, Cr
_LEAK = 1 / 3  # frequencies more, which matters when only one or two are kept

AXIS = np.dtype(  # one plane along its stored rows or columns
    [
        ("first", np.int64),  # block
        ("blocks", np.int64),
        ("frequencies", np.int64),
        ("stretch", np.int64),  # pixels a sample
        ("smooth", np.int64),  # whether libjpeg interpolates between samples, or repeats them
    ]
)
MEMBER = np.dtype(  # one component of a scan
    [
        ("plane", np.int64),
        ("down", np.int64),  # blocks in one MCU
        ("across", np.int64),
        ("pair", np.int64),  # which of the scan's distinct pairs of Huffman tables
    ]
)


class Band(NamedTuple):
    """Quantized coefficients. Frequency (v, u) of the window's block (i, j) is at [i * kept + v, j * kept + u]."""

    crop: Crop
    axes: np.ndarray  # AXIS [plane, 2]
    values: np.ndarray  # int16 [plane, rows and a spare one, columns in whole tiles]
    quantizers: np.ndarray  # float32 [plane, 64], in zigzag order


class Extent(NamedTuple):
    """The MCUs of a scan, and the rectangle of them that the band needs."""

    columns: int
    mcus: int
    interval: int
    top: int
    bottom: int
    left: int
    right: int
    whole: bool  # the scan must be read to its end, to show that it has one


def plan_band(frame: Frame, crop: Crop, quantizers: dict[int, np.ndarray]) -> Band:
    """An empty band for the crop."""
    axes = []
    for reach, component in zip(_REACH, frame.components, strict=False):
        stretches = frame.down // component.down, frame.across // component.across
        smooth = max(stretches) == 2 and (stretches[1] == 1 or frame.width > 4)  # libjpeg-turbo's jinit_upsampler
        for span, step, stretch in zip(crop[:2], crop.steps, stretches, strict=True):
            first, end = span.first // (8 * stretch), -(-span.end // (8 * stretch))
            frequencies = min(math.ceil(8 * reach * stretch / step + _LEAK), 8)
            axes.append((first, end - first, frequencies, stretch, smooth and stretch == 2))
    rows, columns = (max(axis[1] * axis[2] for axis in axes[direction::2]) for direction in range(2))
    values = np.zeros((len(quantizers), rows + 1, -(-columns // TILE_COLUMNS) * TILE_COLUMNS), np.int16)
    tables = np.array([quantizers[plane] for plane in range(len(quantizers))], np.float32)
    return Band(crop, np.array(axes, AXIS).reshape(-1, 2), values, tables)


def lay_out(frame: Frame, scan: Scan, band: Band, whole: bool) -> tuple[Extent, np.ndarray, np.ndarray]:
    """A scan as the kernels take it: its extent, its members and their distinct pairs of Huffman tables."""
    pairs = list(dict.fromkeys(scan.tables))
    members = [
        (plane, *(frame.components[plane][1:3] if len(scan.planes) > 1 else (1, 1)), pairs.index(tables))
        for plane, tables in zip(scan.planes, scan.tables, strict=True)
    ]
    plane, down, across, _ = members[0]
    (top, rows, *_), (left, columns, *_) = band.axes[plane].tolist()
    edges = top // down, -(-(top + rows) // down), left // across, -(-(left + columns) // across)
    extent = Extent(scan.columns, scan.rows * scan.columns, scan.interval, *edges, whole)
    return extent, np.array(members, MEMBER), np.frombuffer(b"".join(pairs), np.uint8)


@routine
def last_needed(extent: Extent) -> int:
    """The last MCU that has to be there."""
    return extent.mcus - 1 if extent.whole else (extent.bottom - 1) * extent.columns + extent.right - 1


@routine
def needed_in(extent: Extent, interval: int) -> int:
    """How many MCUs of a restart interval to decode: up to the last one that is needed."""
    start = interval * extent.interval
    last = min(start + extent.interval - 1, last_needed(extent))
    if not extent.whole:
        row, column = last // extent.columns, last % extent.columns
        if column < extent.left:
            row, column = row - 1, extent.right
        last = row * extent.columns + min(column, extent.right - 1) if row >= extent.top else -1
    return max(last + 1 - start, 0)


@routine
def place_frequencies(axes: np.ndarray, plane: int, width: int, elsewhere: int, places: np.ndarray) -> int:
    """Set each zigzag position's offset from its block's corner in `Band.values`. Returns the last one in the band."""
    rows, columns, last = axes[plane, 0].frequencies, axes[plane, 1].frequencies, 0
    for position in range(len(places)):
        places[position] = elsewhere
        if position < 64:
            v, u = ZIGZAG[position, 0], ZIGZAG[position, 1]
            if v < rows and u < columns:
                places[position], last = v * width + u, position
    return last
