"""Find where the blocks of a sequential scan start, without decoding them.

Each Huffman lookup waits for the one before, so a single stream leaves the processor mostly idle. The scan is
therefore cut into pieces, and four lanes walk four pieces in one loop. The walk is a state machine with no branch
that depends on the data, but for rare long codes, and it steps over several symbols a lookup.

A piece that does not start at a restart marker starts on a guess, in the middle of some code. Huffman codes
resynchronise, so its list of starts soon becomes right. `sequential.join` finds out from where.
"""

from typing import Any

import numpy as np

from ...common.jit import kernel, routine
from .band import Extent, needed_in
from .huffman import AC, END, ENTRIES, FAST, FAST_BITS, TABLE_BYTES, build_table, describe, fill, look_up_long
from .intrinsics import load, peek, rarely, store, top

LANES = 4

# A state is 128 times the block's place in its MCU, plus the zigzag position. The machine is four columns by state,
_STATES = 10 * 128
_SKIP_TABLE, _CODE_TABLE, _NORMAL, _ENDS_BLOCK = (column * _STATES for column in range(4))
# and then three skip tables for each pair of Huffman tables: from the DC symbol on, AC symbols, and one AC symbol.
# Their entries are the low halves of Huffman entries, added up over all the symbols that the index shows.
_SKIPS = 4 * _STATES
_GROUP = 12  # the most zigzag positions in a group; near a block's end, which needs no symbol, groups are not used

PIECE = np.dtype(
    [
        ("start", np.int32),  # bits
        ("stop", np.int32),
        ("wanted", np.int32),  # blocks
        ("first", np.int32),  # where its list lies in `found`
        ("count", np.int32),
    ]
)
_LANE = np.dtype([(name, np.int64) for name in ("bit", "state", "at", "stop", "limit", "piece", "end")])


@routine
def _group(
    source: np.ndarray, at: int, kind: int, width: int, rest: np.ndarray, out: np.ndarray, table: int
) -> None:  # fmt: skip
    """A skip table for `width` bits: one symbol, then what `rest[2**n:]`, the AC table for the other n bits, says."""
    symbol, index = at + 16, table
    for length in range(1, width + 1):
        for _ in range(load(source, at + length - 1)):
            entry = describe(load(source, symbol), length, kind) & 0xFFFF
            stop, left = index + (1 << (width - length)), width - (entry & 0xFF)
            if left <= 0 or entry >> 8 == END:
                fill(out, index, stop, entry)
            else:
                for start in range(index, stop, 1 << left):
                    for following in range(1 << left):
                        both = entry + load(rest, (1 << left) + following)
                        store(out, start + following, both if (both >> 8) & (END - 1) <= _GROUP else entry)
            symbol, index = symbol + 1, stop
    fill(out, index, table + (1 << width), 0)


@kernel
def prepare(
    sources: np.ndarray, members: np.ndarray, extent: Extent, bounds: np.ndarray, parts: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The Huffman tables, the state machine, and pieces for `parts` threads."""
    pairs = len(sources) // (2 * TABLE_BYTES)
    tables = np.empty(2 * pairs * ENTRIES, np.uint32)
    machine = np.empty(_SKIPS + 3 * pairs * FAST, np.uint16)
    narrower = np.empty(FAST, np.uint16)
    for pair in range(pairs):
        skips = _SKIPS + 3 * pair * FAST
        for width in range(1, FAST_BITS):
            _group(sources, (2 * pair + AC) * TABLE_BYTES, AC, width, narrower, narrower, 1 << width)
        for kind in range(2):
            table = 2 * pair + kind
            build_table(sources, table * TABLE_BYTES, kind, tables, table * ENTRIES)
            _group(sources, table * TABLE_BYTES, kind, FAST_BITS, narrower, machine, skips + kind * FAST)
        for index in range(FAST):
            store(machine, skips + 2 * FAST + index, load(tables, (2 * pair + AC) * ENTRIES + index))

    size = 0
    for member in members:
        size += member.down * member.across
    block = 0
    for member in members:
        for _ in range(member.down * member.across):
            previous = 128 * ((block - 1) % size)
            for position in range(128):  # positions past the block before are this block's position 0
                state, here = (128 * block + position, position) if position < END else (previous + position, 0)
                skip_table = 0 if here == 0 else 1 if here + _GROUP < END else 2
                store(machine, _SKIP_TABLE + state, _SKIPS + (3 * member.pair + skip_table) * FAST)
                store(machine, _CODE_TABLE + state, (2 * member.pair + min(here, AC)) * ENTRIES)
                store(machine, _NORMAL + state, 128 * block + here)
                store(machine, _ENDS_BLOCK + state, position // END)
            block += 1

    longest = (bounds[-1] - bounds[0]) // (LANES * parts) + 1
    pieces = np.empty(len(bounds) + LANES * parts, PIECE)
    count = 0
    for interval in range(len(bounds) - 1):
        wanted, stop = size * needed_in(extent, interval), bounds[interval + 1]
        for start in range(bounds[interval], stop if wanted else 0, longest):
            piece = pieces[count]
            piece.start, piece.stop, piece.wanted, piece.count = start, min(start + longest, stop), wanted, 0
            count += 1
    return tables, machine, pieces[:count]


@routine
def _step(tables: np.ndarray, machine: np.ndarray, bits: int, state: int) -> tuple[int, int]:
    """How many of `bits` the next symbols take, and the state after them."""
    entry = load(machine, load(machine, _SKIP_TABLE + state) + top(bits, FAST_BITS))
    if rarely(entry == 0):
        entry = look_up_long(tables, load(machine, _CODE_TABLE + state), bits) & 0xFFFF
    return entry & 0xFF, load(machine, _NORMAL + state) + (entry >> 8)


@routine
def skip_block(stream: np.ndarray, tables: np.ndarray, machine: np.ndarray, bit: int, place: int) -> int:
    """The end of the block that starts at `bit`, and has that `place` in its MCU."""
    state = 128 * place
    while not load(machine, _ENDS_BLOCK + state):
        length, state = _step(tables, machine, peek(stream, bit), state)
        bit += length
    return bit


@routine
def _advance(
    stream: np.ndarray, tables: np.ndarray, machine: np.ndarray, found: np.ndarray, lane: tuple[int, int, int]
) -> tuple[int, int, int]:
    """Two steps of a lane. Every position is written down, and the next overwrites it unless it ended a block."""
    bit, state, at = lane
    bits = peek(stream, bit)
    for _ in range(2):
        length, state = _step(tables, machine, bits, state)
        bits <<= length & 63
        bit += length
        store(found, at, bit)
        at += load(machine, _ENDS_BLOCK + state)
    return bit, state, at


@routine
def _walk(stream: np.ndarray, tables: np.ndarray, machine: np.ndarray, found: np.ndarray, lanes: np.ndarray) -> None:
    """Advance all lanes until one of them has finished its piece."""
    p, q, r, s = lanes[0], lanes[1], lanes[2], lanes[3]
    a, b, c, d = (p.bit, p.state, p.at), (q.bit, q.state, q.at), (r.bit, r.state, r.at), (s.bit, s.state, s.at)
    while a[0] < p.stop and b[0] < q.stop and c[0] < r.stop and d[0] < s.stop:
        if a[2] >= p.limit or b[2] >= q.limit or c[2] >= r.limit or d[2] >= s.limit:
            break
        a = _advance(stream, tables, machine, found, a)
        b = _advance(stream, tables, machine, found, b)
        c = _advance(stream, tables, machine, found, c)
        d = _advance(stream, tables, machine, found, d)
    (p.bit, p.state, p.at), (q.bit, q.state, q.at), (r.bit, r.state, r.at), (s.bit, s.state, s.at) = a, b, c, d


@kernel
def skim(
    stream: np.ndarray, tables: np.ndarray, machine: np.ndarray, pieces: np.ndarray, found: np.ndarray,
    part: int, parts: int,
) -> None:  # fmt: skip
    """List the block starts of this part's pieces in its share of `found`. Lists are cut short where that is full."""
    lanes: Any = np.empty(LANES, _LANE)  # Numba gives records their fields as attributes
    room = len(found) // (LANES * parts)
    for index, lane in enumerate(lanes):
        lane.at = (LANES * part + index) * room
        lane.end, lane.piece = lane.at + room - 2, -1  # `_advance` may go two past the limit
    following, stop = len(pieces) * part // parts, len(pieces) * (part + 1) // parts
    while True:
        busy = -1
        for index, lane in enumerate(lanes):
            if lane.piece >= 0 and (lane.bit >= lane.stop or lane.at >= lane.limit):
                piece: Any = pieces[lane.piece]
                piece.count, lane.piece = lane.at - piece.first, -1
            if lane.piece < 0 and following < stop and lane.at < lane.end:
                piece = pieces[following]
                piece.first, found[lane.at] = lane.at, piece.start
                lane.bit, lane.state, lane.at, lane.stop = piece.start, 0, lane.at + 1, piece.stop
                lane.limit, lane.piece = min(lane.at + piece.wanted, lane.end), following
                following += 1
            if lane.piece >= 0:
                busy = index
        if busy < 0:
            return
        for index, lane in enumerate(lanes):
            if lane.piece < 0:  # an idle lane repeats a busy one's work, and takes no more of its own
                lanes[index] = lanes[busy]
                lane.end = 0
        _walk(stream, tables, machine, found, lanes)
