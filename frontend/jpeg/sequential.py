"""The band of a sequential scan: skim for the start of every block, then decode only what is wanted of each."""

import numpy as np

from ...common.jit import kernel, routine
from .band import Band, Extent, last_needed, lay_out, needed_in, place_frequencies
from .huffman import AC, END, ENTRIES, look_up, signed_value
from .intrinsics import load, peek, store
from .markers import Body, Frame
from .skim import LANES, prepare, skim, skip_block
from .threads import run_parts
from .truncation import ENOUGH, check_reach

_MISSING = 0  # in place of a block's start; no scan starts at a file's first bit


def read_sequential(frame: Frame, body: Body, band: Band, parts: int) -> None:
    for scan in body.scans:
        extent, members, sources = lay_out(frame, scan, band, whole=not body.ended)
        size = sum(down * across for _, down, across, _ in members.tolist())
        tables, machine, pieces = prepare(sources, members, extent, scan.bounds, parts)
        found = np.empty(LANES * (size * extent.mcus + 64 * parts), np.int32)
        run_parts(skim, (body.stream, tables, machine, pieces, found), parts)
        starts, dc = np.zeros(size * extent.mcus, np.int32), np.zeros(size * extent.mcus, np.int16)
        reached = join(body.stream, tables, machine, pieces, found, members, extent, scan.bounds, starts, dc)
        if reached != ENOUGH:
            check_reach(frame, body, scan, reached)
        run_parts(extract, (body.stream, tables, members, extent, starts, dc, band.axes, band.values), parts)


@routine
def _read_dc(
    stream: np.ndarray, tables: np.ndarray, owners: np.ndarray, sums: np.ndarray, starts: np.ndarray, dc: np.ndarray,
    first: int, stop: int,
) -> None:  # fmt: skip
    """Add up the DC differences of one interval's blocks, and move their starts on to the first AC symbol."""
    for member in range(len(sums)):
        sums[member] = 0
    place = 0
    for block in range(first, stop):
        bit, member = load(starts, block), load(owners, 2 * place)
        bits = peek(stream, bit)
        entry = look_up(tables, load(owners, 2 * place + 1), bits)
        store(sums, member, load(sums, member) + signed_value(entry, bits))
        store(dc, block, load(sums, member))
        store(starts, block, bit + (entry & 0xFF))
        place = place + 1 if place + 1 < len(owners) // 2 else 0


@kernel
def join(
    stream: np.ndarray, tables: np.ndarray, machine: np.ndarray, pieces: np.ndarray, found: np.ndarray,
    members: np.ndarray, extent: Extent, bounds: np.ndarray, starts: np.ndarray, dc: np.ndarray,
) -> int:  # fmt: skip
    """Make one true list of starts, and the DC values. Returns `ENOUGH`, or the MCU at which the data ends.

    This walks the scan block by block. Once it meets a piece's list at the same bit and the same place in an MCU,
    the rest of that list is known to be right. So guesses change how long this takes, and never the result.
    """
    size = len(starts) // extent.mcus
    owners, sums = np.empty(2 * size, np.int32), np.empty(len(members), np.int32)
    place, period = 0, 1  # blocks that share their tables cannot be told apart, and need not be
    for index, member in enumerate(members):
        period = size if member.pair else period
        for _ in range(member.down * member.across):
            owners[2 * place], owners[2 * place + 1] = index, 2 * member.pair * ENTRIES
            place += 1

    piece = entry = reached = 0
    for interval in range(len(bounds) - 1):
        block = first = interval * extent.interval * size
        stop = first + needed_in(extent, interval) * size
        bit, end = np.int64(bounds[interval]), bounds[interval + 1]
        while block < stop and bit < end:
            while piece < len(pieces) and entry + 1 >= pieces[piece].count:
                piece, entry = piece + 1, 0
            listed = load(found, pieces[piece].first + entry) if piece < len(pieces) else end
            if listed < bit:
                entry += 1
            elif listed == bit and (entry - block) % period == 0:
                at, count = pieces[piece].first + entry, min(pieces[piece].count - 1 - entry, stop - block)
                while load(found, at + count - 1) >= end:
                    count -= 1
                for index in range(count):
                    store(starts, block + index, load(found, at + index))
                bit, block, entry = load(found, at + count), block + count, entry + count
            else:
                store(starts, block, bit)
                bit, block = skip_block(stream, tables, machine, bit, block % size), block + 1
        if bit > end:
            block -= 1
            store(starts, block, _MISSING)
        _read_dc(stream, tables, owners, sums, starts, dc, first, block)
        reached = block // size if block > first else reached
    return ENOUGH if reached > last_needed(extent) else reached


@routine
def _begin(starts: np.ndarray, block: int) -> tuple[int, int]:
    bit = load(starts, block)
    return bit, 0 if bit != _MISSING else END


@routine
def _decode(
    stream: np.ndarray, tables: np.ndarray, table: int, places: np.ndarray, values: np.ndarray, corner: int,
    lane: tuple[int, int],
) -> tuple[int, int]:  # fmt: skip
    """Two AC symbols of a block. Past its end they are garbage, which `places` sends where it does no harm."""
    bit, position = lane
    bits, position = peek(stream, bit), min(position, END)
    for _ in range(2):
        entry = look_up(tables, table, bits)
        position += (entry >> 8) & 0xFF
        store(values, corner + load(places, position), signed_value(entry, bits))
        bit, bits = bit + (entry & 0xFF), bits << (entry & 63)
    return bit, position


@kernel
def extract(
    stream: np.ndarray, tables: np.ndarray, members: np.ndarray, extent: Extent, starts: np.ndarray, dc: np.ndarray,
    axes: np.ndarray, values: np.ndarray, part: int, parts: int,
) -> None:  # fmt: skip
    """Decode this part's rows of the band, four blocks at a time so that their lookups overlap."""
    size, width = len(starts) // extent.mcus, values.shape[2]
    places = np.empty(3 * END + 1, np.int32)
    offsets = np.empty(width, np.int32)  # of each column's block from its row's first
    place = 0
    for member in members:
        rows, columns = axes[member.plane, 0], axes[member.plane, 1]
        table, step, final = (2 * member.pair + AC) * ENTRIES, columns.frequencies, columns.blocks - 1
        last = place_frequencies(axes, member.plane, width, 0, places)  # the rest land on DC, which is written last
        for column in range(columns.blocks):
            offsets[column] = (columns.first + column) // member.across * size + (
                columns.first + column
            ) % member.across
        for row in range(rows.blocks * part // parts, rows.blocks * (part + 1) // parts):
            mcu_row, inner = (rows.first + row) // member.down, (rows.first + row) % member.down
            block = mcu_row * extent.columns * size + place + inner * member.across
            corner = (member.plane * values.shape[1] + row * rows.frequencies) * width
            for i in range(0, columns.blocks if last else 0, 4):
                j, k, m = min(i + 1, final), min(i + 2, final), min(i + 3, final)
                a, b = _begin(starts, block + load(offsets, i)), _begin(starts, block + load(offsets, j))
                c, d = _begin(starts, block + load(offsets, k)), _begin(starts, block + load(offsets, m))
                while min(a[1], b[1], c[1], d[1]) < last:
                    a = _decode(stream, tables, table, places, values, corner + i * step, a)
                    b = _decode(stream, tables, table, places, values, corner + j * step, b)
                    c = _decode(stream, tables, table, places, values, corner + k * step, c)
                    d = _decode(stream, tables, table, places, values, corner + m * step, d)
            for column in range(columns.blocks):
                store(values, corner + column * step, load(dc, block + load(offsets, column)))
        place += member.down * member.across
