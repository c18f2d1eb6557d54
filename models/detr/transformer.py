"""DETR's transformer. Each norm follows its residual sum, and positions join the queries and keys of every layer."""

import torch
from torch import Tensor, nn

from ..architecture import HEAD_WIDTH
from .convert import position_waves

HIDDEN_KEY = -1e9


class Positions(nn.Module):
    rates: Tensor
    phases: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        for name, array in position_waves(width).items():
            self.register_buffer(name, torch.from_numpy(array))

    def forward(self, mask: Tensor) -> Tensor:
        """[batch, tokens, width]: sines and cosines of each token's share of its image's height, then of its width."""
        waves = []
        for line in (mask[:, 0, :, 0], mask[:, 0, 0, :]):
            steps = torch.arange(1, line.shape[1] + 1, device=mask.device).to(mask.dtype)
            waves.append(((steps / line.sum(1, keepdim=True))[..., None] * self.rates + self.phases).sin())
        shape = (-1, *mask.shape[2:], -1)
        return torch.cat([waves[0][:, :, None].expand(shape), waves[1][:, None].expand(shape)], 3).flatten(1, 2)


class DetrAttention(nn.Module):
    """With its residual sum and its norm."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, at: Tensor, source: Tensor, source_at: Tensor, bias: Tensor | None = None) -> Tensor:
        projected = self.query(x + at) * HEAD_WIDTH**-0.5, self.key(source + source_at), self.value(source)
        query, key, value = (each.unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2) for each in projected)
        scores = query @ key.transpose(2, 3)
        mixed = (scores if bias is None else scores + bias).softmax(-1) @ value
        return self.norm(x + self.out(mixed.transpose(1, 2).flatten(2)))


class FeedForward(nn.Module):
    """With its residual sum and its norm."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.fc1, self.fc2, self.norm = nn.Linear(width, hidden), nn.Linear(hidden, width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x + self.fc2(self.fc1(x).relu()))


class EncoderLayer(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.attention, self.mlp = DetrAttention(width), FeedForward(width, hidden)

    def forward(self, x: Tensor, at: Tensor, bias: Tensor) -> Tensor:
        return self.mlp(self.attention(x, at, x, at, bias))


class DecoderLayer(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.attention, self.cross, self.mlp = DetrAttention(width), DetrAttention(width), FeedForward(width, hidden)

    def forward(self, x: Tensor, at: Tensor, memory: Tensor, memory_at: Tensor, bias: Tensor) -> Tensor:
        return self.mlp(self.cross(self.attention(x, at, x, at), at, memory, memory_at, bias))
