"""Shifted windows as index tables, in NumPy.

Only attention cares where a token lies, so tokens never return to the image's layout: each block takes one gather
from the order of the block before, in place of two rolls and two reshuffles.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..architecture import SwinShape


def by_window(grid: Any, window: int) -> Any:
    """An array or a tensor [rows, columns], as [windows, tokens]."""
    rows, columns = grid.shape
    return grid.reshape(rows // window, window, columns // window, window).swapaxes(1, 2).reshape(-1, window**2)


def window_layout(rows: int, columns: int, window: int, shift: int) -> np.ndarray:
    """The place in the image, counted row by row, of each token once they are sorted by window."""
    places = np.arange(rows * columns).reshape(rows, columns)
    return by_window(np.roll(places, (-shift, -shift), (0, 1)), window).flatten()


def window_regions(rows: int, columns: int, window: int, shift: int) -> np.ndarray:
    """[windows, tokens]: a shift wraps the image's edges into one window, and only equal regions may attend."""
    wrapped = 2 * (np.arange(rows)[:, None] >= rows - shift) + (np.arange(columns) >= columns - shift)
    return by_window(wrapped, window)


def merged_places(layout: np.ndarray, columns: int) -> np.ndarray:
    """For each token of a grid `columns` wide, the places of its four parents in the grid twice as fine."""
    corner = layout // columns * 4 * columns + layout % columns * 2
    return (corner[:, None] + np.array([0, 2 * columns, 1, 2 * columns + 1])).flatten()


def relative_offsets(window: int, largest: int) -> np.ndarray:
    """[query, key]: for each pair of tokens in a window, its row in the position bias table of the `largest`."""
    down, across = (axis[:, None] - axis + largest - 1 for axis in np.divmod(np.arange(window**2), window))
    return down * (2 * largest - 1) + across


@dataclass(frozen=True)
class Grid:
    rows: int
    columns: int
    largest: int  # window

    @property
    def window(self) -> int:
        return max(n for n in range(1, self.largest + 1) if self.rows % n == self.columns % n == 0)

    def shift(self, block: int) -> int:
        return self.window // 2 if block % 2 and min(self.rows, self.columns) > self.window else 0

    def layout(self, block: int) -> np.ndarray:
        return window_layout(self.rows, self.columns, self.window, self.shift(block))


@dataclass(frozen=True, eq=False)
class StageOrders:
    """The gathers of one of Swin's stages."""

    grid: Grid
    merge: np.ndarray | None  # four parents for each token; the first stage has no merge
    blocks: list[np.ndarray]
    layout: np.ndarray  # that its tokens leave in


def stage_orders(shape: SwinShape, rows: int, columns: int) -> Iterator[StageOrders]:
    layout = np.arange(rows * columns)
    for level, depth in enumerate(shape.depths):
        grid, merge, blocks = Grid(rows >> level, columns >> level, shape.window), None, []
        if level:
            merge, layout = layout.argsort()[merged_places(grid.layout(0), grid.columns)], grid.layout(0)
        for block in range(depth):
            blocks.append(layout.argsort()[grid.layout(block)])
            layout = grid.layout(block)
        yield StageOrders(grid, merge, blocks, layout)
