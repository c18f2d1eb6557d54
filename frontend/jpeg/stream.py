"""A scan's bytes to a plain bit stream: byte stuffing and restart markers taken out."""

import numpy as np

from ...common.jit import kernel
from .intrinsics import CHUNK, copy_chunk, load, lowest_one, store

PADDING = 512  # decoders check their position once a block, and a block's 64 symbols take at most 31 bits each
_ZERO_FILL = 2048  # bytes


@kernel
def unstuff(data: np.ndarray, start: int, stream: np.ndarray, bounds: np.ndarray) -> tuple[int, int]:
    """Copy the scan at `start` to the same place in `stream`, which is `PADDING` longer than `data`.

    Restart interval `i` then lies between bits `bounds[i]` and `bounds[i + 1]`. Returns the number of intervals, and
    the position of the marker that ends the scan (the length of `data` if none does).
    """
    source = target = start
    bounds[0] = 8 * start
    intervals = 1
    while source < len(data):
        if source + CHUNK < len(data):
            found = copy_chunk(data, source, stream, target)
            if not found:
                source += CHUNK
                target += CHUNK
                continue
            source += lowest_one(found)
            target += lowest_one(found)
        else:
            store(stream, target, load(data, source))
            if load(data, source) != 0xFF:
                source += 1
                target += 1
                continue
        marker = load(data, source + 1) if source + 1 < len(data) else 0xFF
        if marker == 0:
            target += 1
        elif 0xD0 <= marker <= 0xD7:
            lost = (marker + 1 - intervals) & 7  # markers count modulo 8; like libjpeg, believe a gap of up to two
            for _ in range(min(1 + lost if lost <= 2 else 1, len(bounds) - 1 - intervals)):
                bounds[intervals] = 8 * target
                intervals += 1
        elif 0xC0 <= marker < 0xFF:
            break
        source += 1 if marker == 0xFF else 2
    if source >= len(data):  # a download that stopped may leave its file full length, and zeros are valid codes
        end = target
        while 8 * end > bounds[intervals - 1] and not load(stream, end - 1):
            end -= 1
        target = end if target - end >= _ZERO_FILL else target
    for index in range(target, target + PADDING):
        store(stream, index, 0)
    bounds[intervals] = 8 * target
    return intervals, source
