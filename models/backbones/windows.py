"""Shifted windows on a grid of any shape, in torch. `layouts.py` has those of a fixed grid."""

from typing import NamedTuple

import torch
from torch import Tensor

from .layouts import by_window


class Padded(NamedTuple):
    layout: Tensor
    regions: Tensor
    back: Tensor  # where each place of the image is in the layout


def padded_windows(rows: int, columns: int, window: int, shift: int, device: torch.device) -> Padded:
    """The grid's sizes may be an exporter's symbols. Padding is a region of its own."""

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
        by_window(grid, window) for grid in (row[:, None] * columns + column, down[:, None] * 3 + across)
    )
    return Padded(layout.flatten(), regions, back.flatten())
