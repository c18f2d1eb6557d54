"""Packets to bands, with a thread for each piece of a scan. `frontend/packet.py` describes a packet.

A thread cannot know where in a block its piece starts, so it guesses. Huffman codes resynchronise, and the state in
which it leaves its piece is soon right. Each thread then starts again from the state that its neighbour left, until
none changes. Sums over the pieces give each its first block and DC values, and a last walk writes the coefficients.
That walk also checks every state against its neighbour's, so a guess never decides a result.
"""

# Triton reads the annotations itself, and its tensors are no Python types.
# ruff: noqa: ANN001, ANN201, ANN202
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false, reportOperatorIssue=false
# pyright: reportCallIssue=false, reportOptionalMemberAccess=false, reportGeneralTypeIssues=false

import triton
import triton.language as tl

from ...frontend import huffman as H
from ...frontend import packet as P
from .table import BAND, COLUMNS, GROUP, REFUSED, layout_of

THREADS = tl.constexpr(32)  # pieces in a group, which is one warp
SUMS = tl.constexpr(4)  # for each piece: the blocks that end in it, and each plane's DC differences
STEPS = tl.constexpr(4)  # symbols between two looks at whether all threads are done


@triton.jit
def _group(packets, table, group):
    """A group's image and layout; and for each of its pieces its number, its restart interval and its bits."""
    image = tl.sum((tl.load(table + GROUP + tl.arange(0, COLUMNS)) <= group).to(tl.int32)) - 1
    layout = layout_of(packets, table, image)
    piece = (group - tl.load(table + GROUP + image)) * THREADS + tl.arange(0, THREADS)
    live = piece < tl.load(layout + P.PIECES)
    starts = layout + tl.load(layout + P.STARTS_AT) + piece
    interval = tl.load(layout + tl.load(layout + P.INTERVALS_AT) + piece, live, 0)
    return image, layout, piece, live, interval, tl.load(starts, live, 0), tl.load(starts + 1, live, 0)


@triton.jit
def _swapped(word):
    word = word.to(tl.uint32, bitcast=True)
    return (word << 24) | ((word & 0xFF00) << 8) | ((word >> 8) & 0xFF00) | (word >> 24)


@triton.jit
def _begin(stream, start, state):
    """A state is the bits past a piece's edge, the block's place in its MCU, and the zigzag position."""
    bit = start + (state >> 10)
    at = stream + (bit >> 5)
    return bit, (state >> 6) & 15, state & 63, _swapped(tl.load(at)), _swapped(tl.load(at + 1)), tl.load(at + 2)


@triton.jit
def _step(layout, stream, pairs, size, active, bit, place, position, high, low, ahead):
    """One symbol: its zigzag position and value, whether it ends its block, and the walk's next state."""
    both = (high.to(tl.uint64) << 32) | low.to(tl.uint64)
    bits = ((both << (bit & 31).to(tl.uint64)) >> 32).to(tl.uint32)
    codes = layout + P.TABLES + (2 * ((pairs >> 2 * place) & 3) + tl.minimum(position, 1)) * H.ENTRIES
    entry = tl.load(codes + (bits >> (32 - H.FAST_BITS)).to(tl.int32), active, 0)
    long = active & (entry == 0)
    tail = (bits >> 16).to(tl.int32) - tl.load(codes + H.TAIL_START, long, 0)
    entry |= tl.load(codes + H.FAST + tl.minimum(tail, H.TAIL), long, 0)
    length, mask = entry & 0xFF, entry >> 16
    extra = (bits >> ((32 - length) & 31).to(tl.uint32)).to(tl.int32) & mask
    position += (entry >> 8) & 0xFF
    ends = position >= H.END
    crosses = (bit & 31) + length >= 32
    bit += length
    high, low = tl.where(crosses, low, high), tl.where(crosses, _swapped(ahead), low)
    ahead = tl.load(stream + (bit >> 5) + 2, crosses, ahead)
    place = tl.where(ends, tl.where(place + 1 < size, place + 1, 0), place)
    value = tl.where(2 * extra < mask, extra - mask, extra)
    return position - 1, value, ends, bit, place, tl.where(ends, 0, position), high, low, ahead


@triton.jit(do_not_specialize=["guesses"])
def skim(packets, table, entries, exits, sums, guesses):
    """Make each group agree with itself and, unless it `guesses`, with the last state of the group before."""
    thread = tl.arange(0, THREADS)
    for group in range(tl.program_id(0), tl.load(table + GROUP + COLUMNS - 1), tl.num_programs(0)):
        _, layout, piece, live, interval, start, stop = _group(packets, table, group)
        stream, size = layout + tl.load(layout + P.LAYOUT_WORDS), tl.load(layout + P.MCU_BLOCKS)
        pairs, planes = tl.load(layout + P.PAIR_BY_PLACE), tl.load(layout + P.PLANE_BY_PLACE)
        follows = live & (piece != tl.load(layout + tl.load(layout + P.OPENERS_AT) + interval))
        at, known = group * THREADS + thread, live & (tl.full((THREADS,), guesses, tl.int32) == 0)
        entry, left = tl.load(exits + at - 1, known & follows, 0, volatile=True), tl.load(exits + at, known, 0)
        stale = live & (entry != tl.load(entries + at, known, -1))
        while tl.max(stale.to(tl.int32)) > 0:
            bit, place, position, high, low, ahead = _begin(stream, start, entry)
            blocks = tl.zeros((THREADS,), tl.int32)
            luma, blue, red = blocks, blocks, blocks
            while tl.max((stale & (bit < stop)).to(tl.int32)) > 0:
                for _step_number in tl.static_range(STEPS):
                    plane = tl.where(position == 0, (planes >> 2 * place) & 3, 3)
                    _index, value, ends, bit, place, position, high, low, ahead = _step(
                        layout, stream, pairs, size, stale & (bit < stop), bit, place, position, high, low, ahead
                    )
                    blocks += ends.to(tl.int32)
                    luma += tl.where(plane == 0, value, 0)
                    blue += tl.where(plane == 1, value, 0)
                    red += tl.where(plane == 2, value, 0)
            left = tl.where(stale, (bit - stop) << 10 | place << 6 | position, left)
            tl.store(entries + at, entry, stale)
            tl.store(exits + at, left, stale)
            tl.store(sums + SUMS * at, blocks, stale)
            tl.store(sums + SUMS * at + 1, luma, stale)
            tl.store(sums + SUMS * at + 2, blue, stale)
            tl.store(sums + SUMS * at + 3, red, stale)
            before = tl.gather(left, tl.maximum(thread - 1, 0), 0)
            stale = follows & (thread > 0) & (before != entry)
            entry = tl.where(stale, before, entry)


@triton.jit
def accumulate(table, sums, CHUNK: tl.constexpr):
    """Replace each piece's sums by those of all the pieces before it in its image."""
    end = tl.load(table + GROUP + tl.program_id(0) + 1) * THREADS
    carried = tl.zeros((SUMS,), tl.int32)
    for first in range(tl.load(table + GROUP + tl.program_id(0)) * THREADS, end, CHUNK):
        pieces = first + tl.arange(0, CHUNK)[:, None]
        at = sums + SUMS * pieces + tl.arange(0, SUMS)[None, :]
        own = tl.load(at, pieces < end, 0)
        tl.store(at, carried[None, :] + tl.cumsum(own, 0) - own, pieces < end)
        carried += tl.sum(own, 0)


@triton.jit
def _of_plane(plane, luma, blue, red):
    return tl.where(plane == 0, luma, tl.where(plane == 1, blue, red))


@triton.jit
def _mcu_strides(layout, AXIS: tl.constexpr):
    at = layout + P.AXES + AXIS * P.AXIS_FIELDS + P.MCU_STRIDE
    return tl.load(at), tl.load(at + 2 * P.AXIS_FIELDS), tl.load(at + 4 * P.AXIS_FIELDS)


@triton.jit
def extract(packets, table, entries, exits, sums, bands):
    """Write the dequantised coefficients that are wanted into `bands`, which is zero."""
    for group in range(tl.program_id(0), tl.load(table + GROUP + COLUMNS - 1), tl.num_programs(0)):
        image, layout, piece, live, interval, start, stop = _group(packets, table, group)
        stream, size = layout + tl.load(layout + P.LAYOUT_WORDS), tl.load(layout + P.MCU_BLOCKS)
        pairs, planes = tl.load(layout + P.PAIR_BY_PLACE), tl.load(layout + P.PLANE_BY_PLACE)
        openers = layout + tl.load(layout + P.OPENERS_AT) + interval
        opener, closes = tl.load(openers), piece + 1 == tl.load(openers + 1)
        at = group * THREADS + tl.arange(0, THREADS)
        entry = tl.load(entries + at, live, 0)
        refused = live & (entry != tl.load(exits + at - 1, live & (piece != opener), 0))
        own, base = sums + SUMS * at, sums + SUMS * (at - piece + opener)
        length, columns = tl.load(layout + P.INTERVAL), tl.load(layout + P.MCU_COLUMNS)
        block = interval * length * size + tl.load(own) - tl.load(base)
        end = tl.where(live, tl.minimum((interval + 1) * length, tl.load(layout + P.MCUS)) * size, -(2**31))
        luma = tl.load(own + 1) - tl.load(base + 1)
        blue = tl.load(own + 2) - tl.load(base + 2)
        red = tl.load(own + 3) - tl.load(base + 3)
        top, left = tl.load(layout + P.TOP), tl.load(layout + P.LEFT)
        height, width = tl.load(layout + P.BOTTOM) - top, tl.load(layout + P.RIGHT) - left
        row, column = block // size // columns - top, block // size % columns - left
        down_luma, down_blue, down_red = _mcu_strides(layout, 0)
        across_luma, across_blue, across_red = _mcu_strides(layout, 1)
        band, began = bands + tl.load(table + BAND + image), block < end
        bit, place, position, high, low, ahead = _begin(stream, start, entry)
        while tl.max(((bit < stop) & (block < end)).to(tl.int32)) > 0:
            for _step_number in tl.static_range(STEPS):
                active, plane, offsets = (bit < stop) & (block < end), (planes >> 2 * place) & 3, 64 * place
                index, value, ends, bit, place, position, high, low, ahead = _step(
                    layout, stream, pairs, size, active, bit, place, position, high, low, ahead
                )
                is_dc = active & (index == 0)
                luma += tl.where(is_dc & (plane == 0), value, 0)
                blue += tl.where(is_dc & (plane == 1), value, 0)
                red += tl.where(is_dc & (plane == 2), value, 0)
                value = tl.where(is_dc, _of_plane(plane, luma, blue, red), value)
                wanted = active & (index < 64) & (row >= 0) & (row < height) & (column >= 0) & (column < width)
                offset = tl.load(layout + P.OFFSETS + offsets + index, wanted, -1)
                value *= tl.load(layout + P.QUANTIZERS + 64 * plane + index, wanted, 0)
                corner = row * _of_plane(plane, down_luma, down_blue, down_red)
                corner += column * _of_plane(plane, across_luma, across_blue, across_red)
                tl.store(band + corner + offset, value.to(tl.int16), offset >= 0)
                refused |= value != value.to(tl.int16).to(tl.int32)  # no picture has such a coefficient
                block += ends.to(tl.int32)
                column += (ends & (place == 0)).to(tl.int32)
                wraps = column + left == columns
                row, column = row + wraps.to(tl.int32), tl.where(wraps, -left, column)
        limit = tl.load(layout + tl.load(layout + P.STARTS_AT) + tl.load(openers + 1))
        refused |= began & ((bit > limit) | (closes & (block < end)))  # the interval is cut short
        tl.store(table + REFUSED + image, 1, tl.max(refused.to(tl.int32)) > 0)
