"""The Swin backbone (Liu et al., 2021), on tokens and with no patch embedding. Parameters are named as in timm."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from timm.layers.mlp import Mlp
from torch import Tensor, nn

from ..architecture import SwinShape
from .base import MASKED, Backbone, Residual, drop_rates
from .layouts import Grid, StageOrders, relative_offsets, stage_orders, window_regions
from .windows import Padded, padded_windows


class WindowAttention(nn.Module):
    offsets: Tensor
    regions: Tensor

    def __init__(self, width: int, heads: int, grid: Grid, shift: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.softmax = nn.Softmax(-1)
        self.proj = nn.Linear(width, width)
        self.relative_position_bias_table = nn.Parameter(0.02 * torch.randn((2 * grid.largest - 1) ** 2, heads))
        self.shifted = shift > 0
        regions = window_regions(grid.rows, grid.columns, grid.window, shift)
        self.register_buffer("offsets", torch.as_tensor(relative_offsets(grid.window, grid.largest)), persistent=False)
        self.register_buffer("regions", torch.as_tensor(regions), persistent=False)

    def position_bias(self, offsets: Tensor | None = None) -> Tensor:
        table = self.relative_position_bias_table
        return table[self.offsets if offsets is None else offsets].permute(2, 0, 1)  # [heads, query, key]

    def forward(self, x: Tensor) -> Tensor:
        return self.attend(x, self.position_bias(), self.regions if self.shifted else None)

    def attend(self, x: Tensor, bias: Tensor, regions: Tensor | None) -> Tensor:
        _, tokens, width = x.shape
        area, depth = bias.shape[-1], width // self.heads
        q, k, v = self.qkv(x).reshape(-1, area, 3, self.heads, depth).permute(2, 0, 3, 1, 4).unbind()
        if regions is not None:  # each window has its own mask, so windows join the heads' axis
            apart = regions[:, None, :, None] != regions[:, None, None, :]
            bias = (bias + MASKED * apart).reshape(-1, area, area)
            q, k, v = (part.reshape(-1, regions.shape[0] * self.heads, area, depth) for part in (q, k, v))
        mixed = self.softmax((q * depth**-0.5) @ k.transpose(2, 3) + bias).to(v.dtype) @ v
        return self.proj(mixed.reshape(-1, self.heads, area, depth).transpose(1, 2).reshape(-1, tokens, width))


class SwinBlock(nn.Module):
    order: Tensor

    def __init__(self, width: int, heads: int, grid: Grid, shift: int, order: np.ndarray, drop: float) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attn = WindowAttention(width, heads, grid, shift)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = Mlp(width, 4 * width)
        self.add = Residual(drop)
        self.reorders = not np.array_equal(order, np.arange(len(order)))
        self.register_buffer("order", torch.as_tensor(order), persistent=False)

    def forward(self, x: Tensor) -> Tensor:  # [batch, tokens, width]
        if self.reorders:
            x = x.index_select(1, self.order)
        return self._mixed(x, lambda x: self.attn(self.norm1(x)))

    def in_windows(self, x: Tensor, windows: Padded, offsets: Tensor) -> Tensor:
        """The same for a grid of any shape, whose tokens come and go row by row."""

        def attention(x: Tensor) -> Tensor:
            padded = self.norm1(x).index_select(1, windows.layout)
            mixed = self.attn.attend(padded, self.attn.position_bias(offsets), windows.regions)
            return mixed.index_select(1, windows.back)

        return self._mixed(x, attention)

    def _mixed(self, x: Tensor, attention: Callable[[Tensor], Tensor]) -> Tensor:
        return self.add(self.add(x, attention), lambda x: self.mlp(self.norm2(x)))


class PatchMerging(nn.Module):
    order: Tensor

    def __init__(self, width: int, order: np.ndarray) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * width)
        self.reduction = nn.Linear(4 * width, 2 * width, bias=False)
        self.register_buffer("order", torch.as_tensor(order), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        _, tokens, width = x.shape
        return self.reduction(self.norm(x.index_select(1, self.order).reshape(-1, tokens // 4, 4 * width)))

    def on_map(self, x: Tensor) -> Tensor:  # [batch, rows, columns, width]
        """Every size is spelt out: the exporter takes twice as long over the expressions that a -1 leaves here."""
        batch, high, wide, width = x.shape
        rows, columns = (high + 1) // 2, (wide + 1) // 2
        x = F.pad(x, (0, 0, 0, 2 * columns - wide, 0, 2 * rows - high))
        parents = x.reshape(batch * rows, 2, columns, 2, width).permute(0, 2, 3, 1, 4)
        return self.reduction(self.norm(parents.reshape(batch, rows, columns, 4 * width)))


class SwinStage(nn.Module):
    def __init__(self, width: int, drops: Sequence[float], heads: int, orders: StageOrders) -> None:
        super().__init__()
        self.grid, self.layout = orders.grid, orders.layout
        self.downsample = nn.Identity() if orders.merge is None else PatchMerging(width // 2, orders.merge)
        self.blocks = nn.Sequential()
        for index, (order, drop) in enumerate(zip(orders.blocks, drops, strict=True)):
            self.blocks.append(SwinBlock(width, heads, self.grid, self.grid.shift(index), order, drop))

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(self.downsample(x))

    def on_map(self, x: Tensor) -> Tensor:
        if isinstance(self.downsample, PatchMerging):
            x = self.downsample.on_map(x)
        batch, rows, columns, width = x.shape
        x = x.reshape(batch, rows * columns, width)
        window = self.grid.largest
        layouts = [padded_windows(rows, columns, window, shift, x.device) for shift in (0, window // 2)]
        offsets = torch.as_tensor(relative_offsets(window, window), device=x.device)
        for index, block in enumerate(self.blocks):
            assert isinstance(block, SwinBlock)
            x = block.in_windows(x, layouts[index % 2], offsets)
        return x.reshape(batch, rows, columns, width)


class Swin(Backbone):
    def __init__(self, shape: SwinShape, rows: int, columns: int, drop: float = 0) -> None:
        super().__init__()
        self.widths = tuple(shape.width << level for level in range(len(shape.depths)))
        stages = self.widths, drop_rates(drop, shape.depths), shape.heads, stage_orders(shape, rows, columns)
        self.stages = [SwinStage(*stage) for stage in zip(*stages, strict=True)]
        self.layers = nn.Sequential(*self.stages)
        self.norm = nn.LayerNorm(self.widths[-1])

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.layers(x))

    def early_weights(self) -> list[nn.Parameter]:
        return list(self.layers[: len(self.stages) // 2].parameters())

    def as_map(self, tokens: Tensor) -> Tensor:
        last = self.stages[-1]
        back = torch.as_tensor(last.layout.argsort(), device=tokens.device)
        return tokens.index_select(1, back).unflatten(1, (last.grid.rows, last.grid.columns))

    def stage_maps(self, x: Tensor) -> list[Tensor]:
        maps = [x := stage.on_map(x) for stage in self.stages]
        return [*maps[:-1], self.norm(x)]
