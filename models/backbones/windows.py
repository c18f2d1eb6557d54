"""Shifted windows as index tables.

Only attention cares where a token lies, so tokens never return to the image's layout: each block takes one gather
from the order of the block before, in place of two rolls and two reshuffles.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


def _by_window[Table: (np.ndarray, Tensor)](grid: Table, window: int) -> Table:
    rows, columns = grid.shape
    return grid.reshape(rows // window, window, columns // window, window).swapaxes(1, 2).reshape(-1, window**2)


def window_layout(rows: int, columns: int, window: int, shift: int) -> np.ndarray:
    """The place in the image, counted row by row, of each token once they are sorted by window."""
    places = np.arange(rows * columns).reshape(rows, columns)
    return _by_window(np.roll(places, (-shift, -shift), (0, 1)), window).flatten()


def window_regions(rows: int, columns: int, window: int, shift: int) -> np.ndarray:
    """[windows, tokens]: a shift wraps the image's edges into one window, and only equal regions may attend."""
    wrapped = 2 * (np.arange(rows)[:, None] >= rows - shift) + (np.arange(columns) >= columns - shift)
    return _by_window(wrapped, window)


class Padded(NamedTuple):
    layout: Tensor
    regions: Tensor
    back: Tensor  # where each place of the image is in the layout


def padded_windows(rows: int, columns: int, window: int, shift: int, device: torch.device) -> Padded:
    """The same for a grid of any shape, whose sizes may be an exporter's symbols. Padding is a region of its own."""

    def axis(length: int) -> tuple[Tensor, Tensor, Tensor, int]:
        count = (length + window - 1) // window
        padded, moved = count * window, shift * torch.sym_min(count - 1, 1)  # a lone window is not shifted
        place, slot = torch.arange(padded, device=device) + moved, torch.arange(length, device=device) - moved
        wrapped = place >= padded
        place = place - wrapped.long() * padded
        region = torch.where(place < length, wrapped.long(), 2)
        return place.clamp(max=length - 1), region, slot + (slot < 0).long() * padded, count

    (row, down, y, _), (column, across, x, wide) = axis(rows), axis(columns)
    back = (y[:, None] // window * wide + x // window) * window**2 + y[:, None] % window * window + x % window
    layout, regions = (
        _by_window(grid, window) for grid in (row[:, None] * columns + column, down[:, None] * 3 + across)
    )
    return Padded(layout.flatten(), regions, back.flatten())


def merged_places(layout: np.ndarray, columns: int) -> np.ndarray:
    """For each token of a grid `columns` wide, the places of its four parents in the grid twice as fine."""
    corner = layout // columns * 4 * columns + layout % columns * 2
    return (corner[:, None] + np.array([0, 2 * columns, 1, 2 * columns + 1])).flatten()


def relative_offsets(window: int, largest: int) -> np.ndarray:
    """[query, key]: for each pair of tokens in a window, its row in the position bias table of the `largest`."""
    down, across = (axis[:, None] - axis + largest - 1 for axis in np.divmod(np.arange(window**2), window))
    return down * (2 * largest - 1) + across
