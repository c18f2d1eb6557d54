"""The Vision Transformer (Dosovitskiy et al., 2021), of timm's blocks and with no patch embedding."""

import functools
from typing import Any

import torch
from timm.layers.activations import QuickGELU
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from ..architecture import VitShape
from .base import Backbone, drop_rates


class Vit(Backbone):
    def __init__(self, shape: VitShape, rows: int, columns: int, drop: float = 0) -> None:
        super().__init__()
        width, (heads,), (drops,) = shape.width, shape.heads, drop_rates(drop, shape.depths)
        norm: Any = functools.partial(nn.LayerNorm, eps=shape.epsilon)
        nonlinearity = QuickGELU if shape.nonlinearity == "quick_gelu" else nn.GELU
        block = functools.partial(Block, qkv_bias=True, init_values=shape.layer_scale, act_layer=nonlinearity)
        self.grid, self.widths = (rows, columns), (width,)
        self.prefix, self.pooled = shape.prefix, shape.pooled(shape.prefix + rows * columns)
        self.cls_token = nn.Parameter(torch.zeros(1, shape.prefix, width))
        self.pos_embed = nn.Parameter(0.02 * torch.randn(1, shape.prefix + rows * columns, width))
        self.norm_pre = norm(width) if shape.pre_norm else nn.Identity()
        self.blocks = nn.Sequential(*(block(width, heads, drop_path=p, norm_layer=norm) for p in drops))
        self.norm = norm(width)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.cat([self.cls_token.expand(x.shape[0], -1, -1), x], 1) + self.pos_embed
        return self.norm(self.blocks(self.norm_pre(x)))

    def early_weights(self) -> list[nn.Parameter]:
        early = self.norm_pre, *self.blocks[: len(self.blocks) // 3]
        return [self.cls_token, self.pos_embed, *(each for layer in early for each in layer.parameters())]

    def pool(self, tokens: Tensor) -> Tensor:
        means = [tokens[:, first : first + count].mean(1) for first, count in self.pooled[1:]]
        return torch.cat([tokens[:, 0], *means], 1) if means else tokens[:, 0]

    def as_map(self, tokens: Tensor) -> Tensor:
        return tokens[:, self.prefix :].unflatten(1, self.grid)
