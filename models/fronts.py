"""The layers between the DCT coefficients and the stem: compression, the frequency embedding and the inverse DCT.

Equations are numbered as in the DCFormer paper.
"""

import numpy as np
import torch
from timm.layers.cbam import CbamModule
from torch import Tensor, nn

from .affine import affine_front, frequency_embedding, front_gain, standardises
from .architecture import Architecture, TimmShape

NOISE = 4.0  # the variance, in levels, under which a channel holds little but rounding and is not amplified


class LinearFront(nn.Module):
    matrix: Tensor
    offset: Tensor

    def __init__(self, matrix: np.ndarray, offset: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.tensor(matrix, dtype=torch.float32), persistent=False)
        self.register_buffer("offset", torch.tensor(offset, dtype=torch.float32), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.matrix + self.offset


class SoftSelection(nn.Module):
    """Equation 9: learned queries attend to each block's frequencies."""

    positions: Tensor
    embedding: Tensor
    HEADS = 4

    def __init__(self, architecture: Architecture, width: int) -> None:
        super().__init__()
        assert architecture.front
        kept, count = architecture.side**2, architecture.spec.scales[0].block ** 2
        self.gain = front_gain(architecture)
        self.expand = nn.Linear(3, width)  # the paper's 1×1 convolution
        self.query_table = nn.Parameter(torch.randn(kept, width))
        self.kv = nn.Linear(width, 2 * width)
        self.proj = nn.Linear(width, 3)
        positions = frequency_embedding(count, width).T  # without them, attention could not tell frequencies apart
        embedding = frequency_embedding(kept, 3).ravel() * architecture.front.embedding
        self.register_buffer("positions", torch.tensor(positions, dtype=torch.float32), persistent=False)
        self.register_buffer("embedding", torch.tensor(embedding, dtype=torch.float32), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        _, rows, columns, channels = x.shape
        kept, width = self.query_table.shape
        depth = width // self.HEADS
        points = self.expand((x * self.gain).reshape(-1, 3, channels // 3).transpose(1, 2)) + self.positions
        k, v = self.kv(points).reshape(-1, channels // 3, 2, self.HEADS, depth).permute(2, 0, 3, 1, 4).unbind()
        q = self.query_table.reshape(1, kept, self.HEADS, depth).transpose(1, 2) * depth**-0.5
        mixed = ((q @ k.transpose(2, 3)).softmax(-1).to(v.dtype) @ v).transpose(1, 2).reshape(-1, kept, width)
        return self.proj(mixed).transpose(1, 2).reshape(-1, rows, columns, 3 * kept) + self.embedding


class Standardised(nn.Module):
    """Each channel by its own mean and variance, then DenseDCT's attention over channels and places if it `attends`."""

    def __init__(self, channels: int, attends: bool) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels, eps=NOISE, affine=False)
        self.attention = CbamModule(channels, rd_ratio=1 / 4) if attends else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.attention(self.norm(x.permute(0, 3, 1, 2))).permute(0, 2, 3, 1)


def build_front(architecture: Architecture) -> tuple[nn.Module, int]:
    """A module from [batch, rows, columns, channels] to the same with this many channels."""
    front, channels = architecture.front, architecture.spec.shape[2]
    if front is None:
        return nn.Identity(), channels
    if affine := affine_front(architecture):
        return LinearFront(*affine), len(affine[1])
    if standardises(architecture):
        return Standardised(channels, attends=front.domain == "dense"), channels
    reduced = not isinstance(architecture.shape, TimmShape) and architecture.shape.width < 64
    return SoftSelection(architecture, 32 if reduced else 128), 3 * architecture.side**2


def unpatchify(x: Tensor, side: int) -> Tensor:
    """Equation 6: blocks [batch, rows, columns, planes * side * side] to a map [batch, planes, height, width]."""
    _, rows, columns, channels = x.shape
    planes = channels // side**2
    x = x.reshape(-1, rows, columns, planes, side, side).permute(0, 3, 1, 4, 2, 5)
    return x.reshape(-1, planes, rows * side, columns * side)


def patchify(x: Tensor, side: int) -> Tensor:
    _, planes, height, width = x.shape
    x = x.reshape(-1, planes, height // side, side, width // side, side).permute(0, 2, 4, 1, 3, 5)
    return x.reshape(-1, height // side, width // side, planes * side**2)
