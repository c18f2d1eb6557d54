"""What NAT and Focal share: stages of transformer blocks, with a strided convolution between them."""

from abc import abstractmethod

import torch
from timm.layers.layer_scale import LayerScale
from timm.layers.mlp import Mlp
from torch import Tensor, nn

from ..architecture import FocalShape, NatShape
from .base import Backbone, Residual, drop_rates
from .tiles import Tiling


class PyramidBlock(nn.Module):
    def __init__(self, attention: nn.Module, width: int, expansion: int, scale: float | None, drop: float) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attn = attention
        self.norm2 = nn.LayerNorm(width)
        self.mlp = Mlp(width, expansion * width)
        self.scale1, self.scale2 = (LayerScale(width, scale) if scale else nn.Identity() for _ in range(2))
        self.add = Residual(drop)

    def forward(self, x: Tensor, tiling: Tiling) -> Tensor:  # [batch, rows, columns, width]
        x = self.add(x, lambda x: self.scale1(self.attn(self.norm1(x), tiling)))
        return self.add(x, lambda x: self.scale2(self.mlp(self.norm2(x))))


class Downsample(nn.Module):
    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.reduction = convolution
        self.norm = nn.LayerNorm(convolution.out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.reduction(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))


class Pyramid(Backbone):
    def __init__(self, shape: NatShape | FocalShape, rows: int, columns: int, drop: float = 0) -> None:
        super().__init__()
        self.shape, self.grid = shape, (rows, columns)
        self.widths = tuple(shape.width << level for level in range(len(shape.depths)))
        self.downsamples = nn.ModuleList([nn.Identity(), *(Downsample(self.reduction(n)) for n in self.widths[1:])])
        self.stages = [
            nn.ModuleList(self.block(level, rate) for rate in rates)
            for level, rates in enumerate(drop_rates(drop, shape.depths))
        ]
        self.layers = nn.ModuleList(self.stages)
        self.norm = nn.LayerNorm(self.widths[-1])

    @abstractmethod
    def reduction(self, width: int) -> nn.Conv2d:
        """It halves the grid, and doubles the width to this."""

    @abstractmethod
    def block(self, level: int, drop: float) -> PyramidBlock: ...

    @abstractmethod
    def tiling(self, level: int, rows: int, columns: int, device: torch.device) -> Tiling: ...

    def forward(self, x: Tensor) -> Tensor:
        return self.stage_maps(x.unflatten(1, self.grid))[-1].flatten(1, 2)

    def as_map(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(1, [side >> (len(self.widths) - 1) for side in self.grid])

    def stage_maps(self, x: Tensor) -> list[Tensor]:
        maps = []
        for level, blocks in enumerate(self.stages):
            x = self.downsamples[level](x)
            tiling = self.tiling(level, x.shape[1], x.shape[2], x.device)
            for block in blocks:
                x = block(x, tiling)
            maps.append(x)
        return [*maps[:-1], self.norm(x)]
