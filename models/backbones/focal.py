"""The Focal Transformer (Yang et al., 2021), with two levels and no patch embedding.

A window's queries see the tokens in and around it one by one, and the windows around it each pooled to one token.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .pyramid import Pyramid, PyramidBlock
from .tiles import Axis, KeyWindows, Queries, Tiling

HALO = 3  # tokens around a window
REGIONS = (7, 5, 3, 1)  # pooled windows a side, in each stage


def _fine(queries: Tensor, length: int, window: int) -> Axis:
    first, end = (-HALO, window + HALO) if length > window else (0, length)
    keys = queries[:, :1] + torch.arange(first, end, device=queries.device)
    return Axis(length, keys, keys[:, None] - queries[..., None] + window + HALO - 1)


def _pooled(queries: Tensor, region: int) -> Axis:
    windows, around = (torch.arange(count, device=queries.device) for count in (len(queries), region))
    return Axis(len(queries), windows[:, None] + around - region // 2, around.expand(*queries.shape, region))


def focal_tiling(rows: int, columns: int, window: int, region: int, device: torch.device) -> Tiling:
    queries = Queries(rows, columns, min(window, rows), min(window, columns), device)
    fine = KeyWindows(_fine(queries.down, rows, window), _fine(queries.across, columns, window))
    return Tiling(queries, (fine, KeyWindows(_pooled(queries.down, region), _pooled(queries.across, region))))


class FocalAttention(nn.Module):
    def __init__(self, width: int, heads: int, window: int, region: int) -> None:
        super().__init__()
        self.heads, self.window = heads, window
        self.q = nn.Linear(width, width)
        self.kv = nn.Linear(width, 2 * width)
        self.softmax = nn.Softmax(-1)
        self.proj = nn.Linear(width, width)
        self.pooling = nn.Parameter(torch.full((window**2,), window**-2))
        self.fine_table = nn.Parameter(0.02 * torch.randn(heads, *[2 * (window + HALO) - 1] * 2))
        self.pooled_table = nn.Parameter(0.02 * torch.randn(heads, region, region))

    def pooled(self, x: Tensor) -> Tensor:
        _, rows, columns, width = x.shape
        x = F.pad(x.permute(0, 3, 1, 2), (0, -columns % self.window, 0, -rows % self.window))
        weights = self.pooling.reshape(self.window, self.window).expand(width, 1, -1, -1)
        return F.conv2d(x, weights, stride=self.window, groups=width).permute(0, 2, 3, 1)

    def forward(self, x: Tensor, tiling: Tiling) -> Tensor:  # [batch, rows, columns, width]
        queries, (fine, coarse) = tiling
        near, far = self.kv(x).chunk(2, -1), self.kv(self.pooled(x)).chunk(2, -1)
        k, v = (torch.cat([fine.gather(near[n], self.heads), coarse.gather(far[n], self.heads)], 2) for n in range(2))
        q = queries.gather(self.q(x), self.heads)
        bias = torch.cat([fine.bias(self.fine_table), coarse.bias(self.pooled_table)], 2)
        weights = self.softmax((q * q.shape[-1] ** -0.5) @ k.transpose(2, 3) + bias)
        return self.proj(queries.scatter(weights.to(v.dtype) @ v, self.heads))


class Focal(Pyramid):
    def reduction(self, width: int) -> nn.Conv2d:
        return nn.Conv2d(width // 2, width, 2, stride=2)

    def block(self, level: int, drop: float) -> PyramidBlock:
        shape, width = self.shape, self.widths[level]
        return PyramidBlock(
            FocalAttention(width, shape.heads[level], shape.window, REGIONS[level]), width, 4, None, drop
        )

    def tiling(self, level: int, rows: int, columns: int, device: torch.device) -> Tiling:
        return focal_tiling(rows, columns, self.shape.window, REGIONS[level], device)
