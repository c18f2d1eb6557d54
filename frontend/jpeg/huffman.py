"""Huffman tables in the form that the decoders look codes up in.

An entry describes a symbol together with the extra bits that follow its code:

    bits 0-7    length of the code and the extra bits
    bits 8-15   how far the symbol moves the zigzag position; `END` for the end of a block
    bits 16-31  mask of the extra bits

A table has an entry for each value of the next `FAST_BITS` bits. Where that is 0 the code is longer, and the entry is
in the table's tail, which all 16 bits index.
"""

import numpy as np

from ...common.jit import routine
from .intrinsics import load, rarely, store, top

TABLE_BYTES = 16 + 256  # as in a DHT segment: the number of codes of each length, then the symbols
FAST_BITS = 12
FAST = 1 << FAST_BITS
_TAIL = 256 << (15 - FAST_BITS)  # canonical codes of over FAST_BITS bits are neighbours, and span at most this
_TAIL_START = FAST + _TAIL + 1  # where a table keeps the first such code; before it, the entry of an invalid code
ENTRIES = _TAIL_START + 1
END = 64
DC, AC, PROGRESSIVE_AC = range(3)
_WIDEST = 11  # extra bits, with 8-bit samples
_VALUES = np.array(  # by the sum of the mask and the extra bits
    [
        extra - mask if 2 * extra < mask else extra
        for mask in 2 ** np.arange(_WIDEST + 1) - 1
        for extra in range(mask + 1)
    ],
    np.int16,
)


@routine
def describe(symbol: int, length: int, kind: int) -> int:
    run, extra = symbol >> 4, symbol & 15
    advance = run + 1
    if kind == DC:
        advance = 1
    elif extra == 0 and run < 15:
        advance, extra = END, run if kind == PROGRESSIVE_AC else 0
    mask = (1 << (extra if advance == END else min(extra, _WIDEST))) - 1
    return (length + extra) | advance << 8 | mask << 16


@routine
def fill(array: np.ndarray, start: int, stop: int, value: int) -> None:
    for index in range(start, stop):
        store(array, index, value)


@routine
def build_table(source: np.ndarray, at: int, kind: int, tables: np.ndarray, table: int) -> None:
    """Expand the `TABLE_BYTES` at `source[at]` into the `ENTRIES` at `tables[table]`."""
    code = tail = 0  # left-aligned in 16 bits
    symbol = at + 16
    fill(tables, table, table + FAST, 0)
    fill(tables, table + FAST, table + _TAIL_START, describe(0, 16, kind))  # libjpeg too reads a bad code as symbol 0
    for length in range(1, 17):
        for _ in range(load(source, at + length - 1)):
            following = code + (1 << (16 - length))
            if length <= FAST_BITS:
                start, stop, tail = code >> (16 - FAST_BITS), following >> (16 - FAST_BITS), following
            else:
                start, stop = FAST + code - tail, FAST + following - tail
            fill(tables, table + start, table + stop, describe(load(source, symbol), length, kind))
            code = following
            symbol += 1
    store(tables, table + _TAIL_START, tail)


@routine
def look_up_long(tables: np.ndarray, table: int, bits: int) -> int:
    return load(tables, table + FAST + min(top(bits, 16) - load(tables, table + _TAIL_START), _TAIL))


@routine
def look_up(tables: np.ndarray, table: int, bits: int) -> int:
    """The entry of the code that `bits` starts with."""
    entry = load(tables, table + top(bits, FAST_BITS))
    return look_up_long(tables, table, bits) if rarely(entry == 0) else entry


@routine
def signed_value(entry: int, bits: int) -> int:
    """The value in a symbol's extra bits (T.81, figure F.12). A table, since LLVM turns the sums into a branch."""
    return load(_VALUES, (entry >> 16) + (top(bits, entry) & (entry >> 16)))
