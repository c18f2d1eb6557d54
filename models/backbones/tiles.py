"""Local attention as gathers and matrix products, which every runtime has.

A tile of queries shares one rectangle of keys that holds all that any of them may see. The position bias masks the
rest. Both axes are tiled alike, so tables start as those of one axis. Sizes may be an exporter's symbols.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .base import MASKED

UNSEEN = -1


class Axis(NamedTuple):
    length: int
    keys: Tensor  # [tiles, key]: its place, which may lie outside
    offsets: Tensor  # [tiles, query, key]: the place in the bias table, or UNSEEN


def tile_queries(length: int, side: int, device: torch.device) -> Tensor:
    """[tiles, side]. The last tile is filled up by repeating the last place."""
    return torch.arange((length + side - 1) // side * side, device=device).clamp(max=length - 1).reshape(-1, side)


def _places(down: Tensor, across: Tensor, columns: int) -> Tensor:
    return (down[:, None, :, None] * columns + across[None, :, None, :]).flatten(2).flatten(0, 1)


def _gather(x: Tensor, places: Tensor, heads: int) -> Tensor:
    """[batch, rows, columns, width] to [batch, tiles * heads, tokens, depth]."""
    (tiles, tokens), depth = places.shape, x.shape[-1] // heads
    x = x.flatten(1, 2).index_select(1, places.flatten())
    return x.reshape(-1, tokens, heads, depth).transpose(1, 2).reshape(-1, tiles * heads, tokens, depth)


class Queries:
    def __init__(self, rows: int, columns: int, high: int, wide: int, device: torch.device) -> None:
        """Tiles are `high` by `wide`."""
        self.down, self.across = tile_queries(rows, high, device), tile_queries(columns, wide, device)
        self._places = _places(self.down, self.across, columns)
        row, column = torch.arange(rows, device=device)[:, None], torch.arange(columns, device=device)
        self._back = (
            (row // high * self.across.shape[0] + column // wide) * high * wide + row % high * wide + column % wide
        )

    def gather(self, x: Tensor, heads: int) -> Tensor:
        return _gather(x, self._places, heads)

    def scatter(self, x: Tensor, heads: int) -> Tensor:
        """The inverse of `gather`."""
        (tiles, tokens), width = self._places.shape, heads * x.shape[-1]
        x = x.reshape(-1, heads, tokens, width // heads).transpose(1, 2).reshape(-1, tiles * tokens, width)
        return x.index_select(1, self._back.flatten()).reshape(-1, *self._back.shape, width)


class KeyWindows:
    def __init__(self, down: Axis, across: Axis) -> None:
        inside = [axis.keys.clamp(min=0).clamp(max=axis.length - 1) for axis in (down, across)]
        self._places = _places(inside[0], inside[1], across.length)
        self._down, self._across = (
            torch.where((axis.keys == kept)[:, None], axis.offsets, UNSEEN) - UNSEEN
            for axis, kept in zip((down, across), inside, strict=True)
        )

    def gather(self, x: Tensor, heads: int) -> Tensor:
        return _gather(x, self._places, heads)

    def bias(self, table: Tensor) -> Tensor:
        """[heads, rows, columns] to [tiles * heads, query, key]."""
        table = F.pad(table, (1, 0, 1, 0), value=MASKED)
        bias = table.index_select(1, self._down.flatten()).index_select(2, self._across.flatten())
        bias = bias.reshape(len(table), *self._down.shape, *self._across.shape).permute(1, 4, 0, 2, 5, 3, 6)
        return bias.flatten(5).flatten(3, 4).flatten(0, 2)


class Tiling(NamedTuple):
    """All that a stage's blocks share."""

    queries: Queries
    levels: tuple[KeyWindows, ...]
