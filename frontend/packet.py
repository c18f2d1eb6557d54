"""A baseline JPEG, still compressed, with all that a GPU needs to read its band.

A packet is two int32 arrays, which the GPU finds one after the other. The *layout* holds the fields below, the Huffman
tables, and the pieces that the scan is cut into, one for each of the GPU's threads. The *stream* is the unstuffed scan.
"""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from .band import ZIGZAG, Extent, lay_out, plan_axes
from .geometry import find_crop
from .huffman import ENTRIES, TABLE_BYTES, build_table
from .image import Encoded, Header, byte_view, probe
from .jit import kernel
from .limits import MAX_BYTES
from .spec import InputSpec

PIECE_BITS = 1024
BAND_STEP = 32  # a plane's rows and columns are padded to a multiple of this
MAX_BAND = 8 << 20  # coefficients
MAX_INTERVALS = 1 << 15
MAX_PIECES = 8 * MAX_BYTES // PIECE_BITS + MAX_INTERVALS
_SLACK = 8  # words after the scan: a thread ends its last symbol, and loads ahead

# Where the layout's fields lie. The first two are the lengths of the two arrays.
LAYOUT_WORDS, STREAM_WORDS, BAND_SIZE, PIECES, STARTS_AT, INTERVALS_AT, OPENERS_AT = range(7)
MCU_BLOCKS, PLANE_BY_PLACE, PAIR_BY_PLACE = range(7, 10)  # the last two hold two bits for each block of an MCU
MCUS, MCU_COLUMNS, INTERVAL, TOP, BOTTOM, LEFT, RIGHT, PLANES, TRANSPOSED = range(10, 19)
SPANS = 20  # [axis, SPAN_FIELDS]
START, STOP, BACKWARDS, FIRST_PIXEL, END_PIXEL, SPAN_FIELDS = range(6)  # the first two are float32
AXES = SPANS + 2 * SPAN_FIELDS  # [plane, axis, AXIS_FIELDS]
FIRST_BLOCK, BLOCKS, FREQUENCIES, STRETCH, SMOOTH, MCU_STRIDE, AXIS_FIELDS = range(7)
PLANE_STARTS = AXES + 6 * AXIS_FIELDS  # [plane], in the band
PITCHES = PLANE_STARTS + 3  # [plane]
QUANTIZERS = 96  # [plane, position]
OFFSETS = QUANTIZERS + 3 * 64  # [place in an MCU, position], in the band, for the first MCU; -1 if it is not wanted
TABLES = OFFSETS + 10 * 64  # [pair, DC or AC, ENTRIES]

MAX_LAYOUT_WORDS = TABLES + 6 * ENTRIES + 2 * MAX_PIECES + MAX_INTERVALS + 8
MAX_STREAM_WORDS = MAX_BYTES // 4 + _SLACK


class Packet(NamedTuple):
    layout: np.ndarray
    stream: np.ndarray


def may_pack(header: Header) -> bool:
    return bool(header.segments and header.segments.readable and not header.segments.frame.progressive)


def pack(data: Encoded, header: Header, spec: InputSpec) -> Packet | None:
    """None for all but the usual file: one whole scan, whose planes can be told apart by their Huffman tables."""
    segments = header.segments
    if not segments or not may_pack(header):
        return None
    frame, body = segments.frame, segments.body(byte_view(data))
    scan = body.scans[0]
    if len(body.scans) > 1 or not body.ended or len(set(scan.tables)) < min(len(scan.planes), 2):
        return None
    crop = find_crop(frame.height, frame.width, segments.orientation, spec)
    axes = plan_axes(frame, crop)
    extent, members, sources = lay_out(frame, scan, axes, whole=True)
    quantizers = np.array([body.quantizers[plane] for plane in range(len(axes))], np.int32)
    spans = np.array((*crop.rows, *crop.columns), np.float32)
    layout = _lay_out(extent, members, sources, scan.bounds, axes, quantizers, spans, crop.transposed)
    if not len(layout):
        return None
    first = int(scan.bounds[0]) // 32 * 4
    return Packet(layout, body.stream[first : first + 4 * int(layout[STREAM_WORDS])].view(np.int32))


def example_jpeg() -> bytes:
    cells = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    Image.fromarray(cells).resize((500, 375), Image.Resampling.BICUBIC).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def warm_up(spec: InputSpec) -> None:
    pack(data := example_jpeg(), probe(data), spec)


@kernel
def _lay_out(
    extent: Extent, members: np.ndarray, sources: np.ndarray, bounds: np.ndarray, axes: np.ndarray,
    quantizers: np.ndarray, spans: np.ndarray, transposed: bool,
) -> np.ndarray:  # fmt: skip
    """Empty if a restart interval is missing, or if the file is past a limit. The band holds whole MCUs."""
    intervals, tables, pieces = len(bounds) - 1, len(sources) // TABLE_BYTES, 0
    regular = intervals == -(-extent.mcus // extent.interval) and intervals <= MAX_INTERVALS
    for interval in range(intervals):
        regular &= bounds[interval + 1] > bounds[interval]
        pieces += -((bounds[interval] - bounds[interval + 1]) // PIECE_BITS)
    if not regular:
        return np.empty(0, np.int32)
    starts = TABLES + tables * ENTRIES
    owners, openers = starts + pieces + 1, starts + 2 * pieces + 1
    out = np.empty(openers + intervals + 1, np.int32)
    out[:TABLES] = 0
    for table in range(tables):
        build_table(sources, table * TABLE_BYTES, table % 2, out, TABLES + table * ENTRIES)

    piece, origin = 0, bounds[0] // 32 * 32
    for interval in range(intervals):
        out[openers + interval] = piece
        for start in range(bounds[interval], bounds[interval + 1], PIECE_BITS):
            out[starts + piece], out[owners + piece] = start - origin, interval
            piece += 1
    out[starts + piece], out[openers + intervals] = bounds[-1] - origin, piece

    size = place = 0
    for member in members:
        plane, rows, columns = member.plane, axes[member.plane, 0], axes[member.plane, 1]
        height = (extent.bottom - extent.top) * member.down * rows.frequencies
        pitch = -(-(extent.right - extent.left) * member.across * columns.frequencies // BAND_STEP) * BAND_STEP
        sides = (extent.top, extent.bottom, member.down, pitch), (extent.left, extent.right, member.across, 1)
        for direction in range(2):
            axis, (first, end, blocks, stride) = axes[plane, direction], sides[direction]
            at = AXES + (2 * plane + direction) * AXIS_FIELDS
            out[at + FIRST_BLOCK], out[at + BLOCKS] = first * blocks, (end - first) * blocks
            out[at + FREQUENCIES], out[at + STRETCH], out[at + SMOOTH] = axis.frequencies, axis.stretch, axis.smooth
            out[at + MCU_STRIDE] = blocks * axis.frequencies * stride
        out[PLANE_STARTS + plane], out[PITCHES + plane] = size, pitch
        out[QUANTIZERS + 64 * plane : QUANTIZERS + 64 * plane + 64] = quantizers[plane]
        for block in range(member.down * member.across):
            corner = size + block // member.across * rows.frequencies * pitch
            corner += block % member.across * columns.frequencies
            for position in range(64):
                v, u = ZIGZAG[position, 0], ZIGZAG[position, 1]
                wanted = v < rows.frequencies and u < columns.frequencies
                out[OFFSETS + 64 * place + position] = corner + v * pitch + u if wanted else -1
            out[PLANE_BY_PLACE] |= plane << 2 * place
            out[PAIR_BY_PLACE] |= member.pair << 2 * place
            place += 1
        size += -(-height // BAND_STEP) * BAND_STEP * pitch

    for field in range(len(spans)):
        out[SPANS + field] = spans.view(np.int32)[field] if field % SPAN_FIELDS <= STOP else int(spans[field])
    out[LAYOUT_WORDS], out[STREAM_WORDS] = len(out), (bounds[-1] - origin) // 32 + _SLACK
    out[BAND_SIZE], out[PIECES], out[STARTS_AT], out[INTERVALS_AT], out[OPENERS_AT] = (
        size,
        pieces,
        starts,
        owners,
        openers,
    )
    out[MCU_BLOCKS], out[MCUS], out[MCU_COLUMNS], out[INTERVAL] = place, extent.mcus, extent.columns, extent.interval
    out[TOP], out[BOTTOM], out[LEFT], out[RIGHT] = extent.top, extent.bottom, extent.left, extent.right
    out[PLANES], out[TRANSPOSED] = len(members), transposed
    return out if size <= MAX_BAND else np.empty(0, np.int32)
