"""The Neighborhood Attention Transformer (Hassani et al., 2023), with no tokenizer and no kernels of its own."""

import math

import torch
from torch import Tensor, nn

from ..architecture import NatShape
from .pyramid import Pyramid, PyramidBlock
from .tiles import UNSEEN, Axis, KeyWindows, Queries, Tiling

TILE = 8  # larger tiles gather fewer keys twice, and multiply more that are masked


def _tile_side(length: int) -> int:
    """Even tiles, unless the length is an exporter's symbol."""
    return math.ceil(length / math.ceil(length / TILE)) if isinstance(length, int) else TILE


def _neighbourhoods(queries: Tensor, length: int, window: int) -> Axis:
    """Each query sees the `window` places nearest to it, so a neighbourhood slides inwards at an edge."""
    reach = queries.shape[1] + window - 1
    reach = min(reach, length) if isinstance(length, int) else reach
    first = (queries - window // 2).clamp(max=length - window).clamp(min=0)
    keys = first[:, :1].clamp(max=length - reach) + torch.arange(reach, device=queries.device)
    ahead, offsets = keys[:, None] - first[..., None], keys[:, None] - queries[..., None] + window - 1
    return Axis(length, keys, torch.where((ahead >= 0) & (ahead < window), offsets, UNSEEN))


def neighbourhood_tiling(rows: int, columns: int, window: int, device: torch.device) -> Tiling:
    queries = Queries(rows, columns, _tile_side(rows), _tile_side(columns), device)
    keys = KeyWindows(_neighbourhoods(queries.down, rows, window), _neighbourhoods(queries.across, columns, window))
    return Tiling(queries, (keys,))


class NeighbourhoodAttention(nn.Module):
    def __init__(self, width: int, heads: int, window: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.softmax = nn.Softmax(-1)
        self.proj = nn.Linear(width, width)
        self.bias_table = nn.Parameter(0.02 * torch.randn(heads, 2 * window - 1, 2 * window - 1))

    def forward(self, x: Tensor, tiling: Tiling) -> Tensor:  # [batch, rows, columns, width]
        queries, (keys,) = tiling
        q, k, v = self.qkv(x).chunk(3, -1)
        q, k, v = queries.gather(q, self.heads), keys.gather(k, self.heads), keys.gather(v, self.heads)
        scores = (q * q.shape[-1] ** -0.5) @ k.transpose(2, 3) + keys.bias(self.bias_table)
        return self.proj(queries.scatter(self.softmax(scores).to(v.dtype) @ v, self.heads))


class Nat(Pyramid):
    def reduction(self, width: int) -> nn.Conv2d:
        return nn.Conv2d(width // 2, width, 3, stride=2, padding=1, bias=False)

    def block(self, level: int, drop: float) -> PyramidBlock:
        shape, width = self.shape, self.widths[level]
        assert isinstance(shape, NatShape)
        attention = NeighbourhoodAttention(width, shape.heads[level], shape.window)
        return PyramidBlock(attention, width, shape.expansion, shape.layer_scale, drop)

    def tiling(self, level: int, rows: int, columns: int, device: torch.device) -> Tiling:
        return neighbourhood_tiling(rows, columns, self.shape.window, device)
