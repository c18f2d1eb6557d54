"""A small mask over a box, to COCO's run-length encoding of the whole image. No image is ever drawn.

COCO counts runs down the columns. Along a column the enlarged mask is linear from one cell's centre to the next, so
each place where it crosses one half is a division, and the work grows with the box's width and not with its area.
"""

import math
from collections.abc import Sequence

import numpy as np

from ...common.errors import ImageTooLarge
from ...common.jit import kernel, routine
from ..results import Mask

MAX_SIDE = 65_535  # JPEG's own limit; a PNG one row high could otherwise ask for millions of runs
_RUN_BYTES = 7  # five bits each


def encode(cells: np.ndarray, box: Sequence[float], width: int, height: int) -> Mask:
    """`cells` [rows, columns] are probabilities that tile `box`. A pixel is inside where they come to over 0.5."""
    if max(width, height) > MAX_SIDE:
        raise ImageTooLarge(f"masks need sides of at most {MAX_SIDE} pixels, got {width}x{height}; scale it down")
    rows, columns = cells.shape
    framed = np.zeros((columns + 2, rows + 2))  # the mask fades to nothing half a cell outside its box
    framed[1:-1, 1:-1] = np.nan_to_num(cells.T)
    left, top, right, bottom = map(float, box)
    if not (left < right and top < bottom):
        left, top, right, bottom = 0.0, 0.0, 0.0, 1.0
    first, end = (min(max(edge, 0), width) for edge in (math.floor(left), math.ceil(right)))
    text = np.empty(((end - first) * (rows + 2) + 2) * _RUN_BYTES, np.uint8)
    length = write_runs(framed - 0.5, left, top, right, bottom, first, end, width, height, text)
    return Mask(size=(height, width), counts=text[:length].tobytes().decode())


def warm_up() -> None:
    encode(np.ones((1, 1)), (0, 0, 1, 1), 1, 1)


@kernel
def write_runs(
    levels: np.ndarray,
    left: float,
    top: float,
    right: float,
    bottom: float,
    first: int,
    end: int,
    width: int,
    height: int,
    text: np.ndarray,
) -> int:
    """`levels` [columns + 2, rows + 2] is positive inside the mask, and negative all around its border."""
    columns, rows = levels.shape[0] - 2, levels.shape[1] - 2
    cell_height = (bottom - top) / rows
    state = np.zeros(5, np.int64)  # bytes written, runs written, pixels covered, and the last two runs
    edge = -1  # the latest change between outside and inside; the next cancels it if it falls on the same pixel
    for x in range(first, end):
        across = min(max((x + 0.5 - left) / (right - left) * columns + 0.5, 0.0), columns + 0.999)
        cell = int(across)
        share = across - cell
        above = levels[0, 0]
        for row in range(1, rows + 2):
            below = levels[cell, row] + share * (levels[cell + 1, row] - levels[cell, row])
            if (above > 0) != (below > 0):
                y = top + (row - 1.5 + above / (above - below)) * cell_height
                pixel = x * height + int(np.ceil(min(max(y - 0.5, 0.0), height)))
                if pixel == edge:
                    edge = -1
                else:
                    if edge >= 0:
                        _end_run(edge, state, text)
                    edge = pixel
            above = below
    if edge >= 0:
        _end_run(edge, state, text)
    if state[2] < width * height:
        _end_run(width * height, state, text)
    return state[0]


@routine
def _end_run(pixel: int, state: np.ndarray, text: np.ndarray) -> None:
    """COCO's text: from the fourth on, a run is its change from two before, signed, five bits a character."""
    run = pixel - state[2]
    value = run - state[3] if state[1] > 2 else run
    state[1], state[2], state[3], state[4] = state[1] + 1, pixel, state[4], run
    more = True
    while more:
        bits, value = value & 31, value >> 5
        more = value != (-1 if bits & 16 else 0)
        text[state[0]] = 48 + bits + 32 * more
        state[0] += 1
