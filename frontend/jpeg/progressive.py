"""The band of a progressive JPEG (T.81, annex G), from as few of its scans as will do."""

import numpy as np

from ...common.errors import cut_short
from ...common.jit import kernel, routine
from .band import ZIGZAG, Band, Extent, last_needed, lay_out, needed_in, place_frequencies
from .huffman import DC, END, ENTRIES, PROGRESSIVE_AC, TABLE_BYTES, build_table, look_up, signed_value
from .intrinsics import HAS_DEPOSIT, count_ones, deposit, load, lowest_one, peek, store, top
from .markers import Body, Frame, Scan
from .threads import run_parts
from .truncation import ENOUGH, check_reach, has_every_scan

_OUTSIDE = 1 << 30  # added to the index of a coefficient that is not wanted
_FREQUENCIES = ZIGZAG.tolist()


def read_progressive(frame: Frame, body: Body, band: Band, coarsest: list[float], parts: int) -> None:
    """`coarsest` is, for each plane, the step between values below which refining them makes no difference."""
    if not {plane for scan in body.scans if scan.first == 0 for plane in scan.planes} >= body.quantizers.keys():
        raise cut_short()
    if not body.ended and not has_every_scan(frame, body):
        raise cut_short()
    chains = []
    for plane, step in enumerate(coarsest):
        scans = [scan for scan in body.scans if scan.first > 0 and scan.planes[0] == plane]
        chains.append(_select(scans, band, plane, step) if body.ended else scans)
    chains.append([scan for scan in body.scans if scan.first == 0])
    run_parts(_read_chains, (frame, body, band, chains), min(parts, 2))


def _select(scans: list[Scan], band: Band, plane: int, coarsest: float) -> list[Scan]:
    """The AC scans that the band needs. A refinement cannot be parsed without all that came before in its range."""
    rows, columns = band.axes[plane]["frequencies"].tolist()
    wanted = sum(1 << position for position, (v, u) in enumerate(_FREQUENCIES) if v < rows and u < columns)
    step = max(band.quantizers[plane, 1:5].tolist())
    chosen, history = [], 0
    for scan in reversed(scans):
        matters = not scan.refines or step * (2 << scan.shift) > coarsest
        if scan.positions & (history | wanted * matters):
            chosen.append(scan)
            history |= scan.positions if scan.refines else 0
    return chosen[::-1]


def _read_chains(frame: Frame, body: Body, band: Band, chains: list[list[Scan]], part: int, parts: int) -> None:
    """The scans of a chain build on each other. Chains write to different coefficients, and luma AC is the longest."""
    shares = [chains] if parts == 1 else [chains[:1], chains[1:]]
    for chain in filter(None, shares[part]):
        nonzero = np.zeros(chain[0].rows * chain[0].columns if chain[0].first else 0, np.int64)
        for scan in chain:
            extent, members, sources = lay_out(frame, scan, band, whole=not body.ended)
            common = body.stream, scan.bounds, sources, extent, scan.refines, scan.shift, band.axes
            if scan.first == 0:
                reached = read_dc(*common, members, band.values)
            else:
                reached = read_ac(*common, scan.planes[0], band.values[scan.planes[0]], scan.first, scan.last, nonzero)
            if reached != ENOUGH:
                check_reach(frame, body, scan, reached)


@routine
def _corner(axes: np.ndarray, plane: int, width: int, row: int, column: int) -> int:
    """Where a block lies in its plane of `Band.values`."""
    rows, columns = axes[plane, 0], axes[plane, 1]
    row, column = row - rows.first, column - columns.first
    inside = 0 <= row < rows.blocks and 0 <= column < columns.blocks
    return row * rows.frequencies * width + column * columns.frequencies if inside else _OUTSIDE


@kernel
def read_dc(
    stream: np.ndarray, bounds: np.ndarray, sources: np.ndarray, extent: Extent, refines: bool, shift: int,
    axes: np.ndarray, members: np.ndarray, values: np.ndarray,
) -> int:  # fmt: skip
    """Decode a DC scan. Returns `ENOUGH`, or the MCU at which the data ends."""
    pairs = len(sources) // (2 * TABLE_BYTES)
    tables = np.empty(pairs * ENTRIES, np.uint32)
    for pair in range(pairs):
        build_table(sources, 2 * pair * TABLE_BYTES, DC, tables, pair * ENTRIES)
    sums = np.empty(len(members), np.int32)
    _, height, width = values.shape
    reached = 0
    for interval in range(len(bounds) - 1):
        bit, end, first = load(bounds, interval), load(bounds, interval + 1), interval * extent.interval
        row, column = first // extent.columns, first % extent.columns
        bits = peek(stream, bit)
        for index in range(len(members)):
            sums[index] = 0
        for mcu in range(first, first + needed_in(extent, interval)):
            if bit >= end:
                break
            inside = row >= extent.top and extent.left <= column < extent.right
            for index in range(len(members)):
                member, total = members[index], load(sums, index)
                for y in range(row * member.down, (row + 1) * member.down):
                    for x in range(column * member.across, (column + 1) * member.across):
                        fresh = peek(stream, bit)
                        if refines:
                            length, total = 1, top(fresh, 1)
                        else:
                            entry = look_up(tables, member.pair * ENTRIES, bits)
                            length, total = entry & 0xFF, total + signed_value(entry, fresh)
                        bit, bits = bit + length, fresh << length
                        corner = _corner(axes, member.plane, width, y, x) if inside and bit <= end else _OUTSIDE
                        if corner != _OUTSIDE:
                            corner += member.plane * height * width
                            store(values, corner, load(values, corner) | total << shift)
                store(sums, index, total)
            reached = mcu + 1 if bit <= end else reached
            row, column = (row, column + 1) if column + 1 < extent.columns else (row + 1, 0)
    return ENOUGH if reached > last_needed(extent) else reached


@routine
def _end_run(entry: int, bits: int) -> int:
    """How many blocks an end-of-band symbol ends, the present one included."""
    return (entry >> 16) + 1 + (top(bits, entry) & (entry >> 16))


@routine
def _first_pass(
    stream: np.ndarray, table: np.ndarray, places: np.ndarray, values: np.ndarray, corner: int,
    first: int, last: int, shift: int, bit: int,
) -> tuple[int, int, int]:  # fmt: skip
    """One block. Returns the next bit, the positions that are now nonzero, and the blocks that an end run covers."""
    position, nonzero = first - 1, 0
    bits = peek(stream, bit)
    while position < last:
        fresh = peek(stream, bit)  # the lookup uses what is left of the load before, and so need not wait for this one
        entry = look_up(table, 0, bits)
        bit, bits = bit + (entry & 0xFF), fresh << (entry & 63)
        if entry & END << 8:
            return bit, nonzero, _end_run(entry, fresh)
        position += (entry >> 8) & 0xFF
        nonzero |= ((entry >> 16) & 1) << (position & 63)
        store(values, min(corner + load(places, position), values.size - 1), signed_value(entry, fresh) << shift)
    return bit, nonzero, 1


@routine
def _drop_lowest(mask: int, count: int) -> int:
    """`mask` without its lowest `count` ones."""
    if HAS_DEPOSIT:
        return deposit(-1 << count, mask)
    for _ in range(count):
        mask &= mask - 1
    return mask


@routine
def _append(stream: np.ndarray, bit: int, count: int, word: int) -> int:
    """`word` followed by up to 63 bits of the stream."""
    bits = peek(stream, bit)
    if count > 56:
        bits |= top(peek(stream, bit + 56), 8)
    return word << count | top(bits, 63) >> (63 - count)


@routine
def _refine(
    stream: np.ndarray, table: np.ndarray, places: np.ndarray, values: np.ndarray, corner: int,
    span: int, wanted: int, shift: int, bit: int, old: int, run: int,
) -> tuple[int, int, int]:  # fmt: skip
    """One block of a refinement, like `_first_pass`. `span`, `wanted` and `old` are masks of zigzag positions.

    A symbol skips zeros, and each nonzero coefficient on its way has a correction bit. Masks count those at once.
    """
    zeros, ahead = span & ~old, span
    new = negative = corrections = 0
    while ahead and not run:
        bits = peek(stream, bit)
        entry = look_up(table, 0, bits)
        bit += entry & 0xFF
        if entry & END << 8:
            run = _end_run(entry, bits)
            break
        zeros = _drop_lowest(zeros, ((entry >> 8) & 0xFF) - 1)
        target, passed = zeros & -zeros, zeros ^ (zeros - 1)
        count = count_ones(old & ahead & passed)
        corrections = _append(stream, bit, count, corrections)
        new |= target & -((entry >> 16) & 1)
        negative |= target & ((top(bits, entry) & 1) - 1)
        bit, zeros, ahead = bit + count, zeros ^ target, ahead & ~passed
    count = count_ones(old & ahead)
    if corner != _OUTSIDE:
        old &= span
        corrections = _append(stream, bit, count, corrections) << ((64 - count_ones(old)) & 63)
        while old & wanted:
            at = min(corner + load(places, lowest_one(old)), values.size - 1)
            value = load(values, at)
            store(values, at, value + ((corrections >> 63) & ((value >> 63) | 1) << shift))
            old, corrections = old & (old - 1), corrections << 1
        left = new & wanted
        while left:
            position = lowest_one(left)
            store(values, corner + load(places, position), (1 - 2 * ((negative >> position) & 1)) << shift)
            left &= left - 1
    return bit + count, new, max(run, 1)


@kernel
def read_ac(
    stream: np.ndarray, bounds: np.ndarray, sources: np.ndarray, extent: Extent, refines: bool, shift: int,
    axes: np.ndarray, plane: int, values: np.ndarray, first: int, last: int, nonzero: np.ndarray,
) -> int:  # fmt: skip
    """Decode an AC scan. `nonzero` holds a mask for each block. Unwanted values go to the plane's spare row."""
    table, places = np.empty(ENTRIES, np.uint32), np.empty(END + 16, np.int32)
    build_table(sources, TABLE_BYTES, PROGRESSIVE_AC, table, 0)
    place_frequencies(axes, plane, values.shape[1], _OUTSIDE, places)
    span = wanted = reached = 0
    for position in range(len(places)):
        if not first <= position <= last:
            places[position] = _OUTSIDE
        else:
            span |= 1 << position
            wanted |= (places[position] != _OUTSIDE) << position
    for interval in range(len(bounds) - 1):
        bit, end, start = load(bounds, interval), load(bounds, interval + 1), interval * extent.interval
        row, column, run = start // extent.columns, start % extent.columns, 0
        for block in range(start, start + needed_in(extent, interval) if bit < end else 0):
            old, new = load(nonzero, block), 0
            if not run or (refines and old & span):
                corner = _corner(axes, plane, values.shape[1], row, column)
                if refines:
                    bit, new, run = _refine(stream, table, places, values, corner, span, wanted, shift, bit, old, run)
                else:
                    bit, new, run = _first_pass(stream, table, places, values, corner, first, last, shift, bit)
                if bit > end:
                    break
                store(nonzero, block, old | new)
            reached, run = block + 1, run - 1
            row, column = (row, column + 1) if column + 1 < extent.columns else (row + 1, 0)
    return ENOUGH if reached > last_needed(extent) else reached
