"""What a transformer is made of. A network is a sequence of these, and each acts on the tokens, `x` [tokens, width].

In a classifier, `Attention` and `Mlp` give x + f(norm(x)). In DETR they give norm(x + f(x)).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

MASKED = -100.0
Nonlinearity = Literal["gelu", "quick_gelu", "relu"]


@dataclass(frozen=True, eq=False)
class Layer:
    weight: np.ndarray  # [outputs, inputs], or a norm's gain
    bias: np.ndarray


def stacked(layers: Sequence[Layer]) -> Layer:
    """One layer that gives the outputs of each in turn."""
    return Layer(np.concatenate([layer.weight for layer in layers]), np.concatenate([layer.bias for layer in layers]))


@dataclass(frozen=True, eq=False)
class Norm(Layer):
    epsilon: float


@dataclass(frozen=True, eq=False)
class Embed:
    """norm(stem(patches) + offsets), where a patch is a square of blocks of coefficients, row by row."""

    grid: tuple[int, int]  # of the patches
    patch: int  # blocks a side
    prefix: int  # patches of zeros that come first, for a class token
    stem: Layer
    offsets: np.ndarray | None  # [tokens, width]: the positions, and the class token
    norm: Norm | None

    @property
    def tokens(self) -> int:
        return self.prefix + self.grid[0] * self.grid[1]


@dataclass(frozen=True, eq=False)
class Windows:
    """First x = x[order], and then each run of `area` tokens attends to itself.

    Scores get `position_bias` added, and `MASKED` between tokens of different `regions`.
    """

    order: np.ndarray  # [tokens]
    position_bias: np.ndarray  # [heads, query, key]
    regions: np.ndarray  # [windows, area]


@dataclass(frozen=True)
class Attention:
    """out(softmax(q·k / sqrt(depth)) · v). A layer scale is part of `out`."""

    norm: Norm
    qkv: Layer  # its outputs are [3, heads, depth]
    out: Layer
    heads: int
    windows: Windows | None = None
    cross: bool = False  # its keys and values are made of the encoder's tokens


@dataclass(frozen=True)
class Mlp:
    norm: Norm
    fc1: Layer
    fc2: Layer
    nonlinearity: Nonlinearity


@dataclass(frozen=True, eq=False)
class Merge:
    """reduction(norm(x[order].reshape(-1, 4 * width)))"""

    order: np.ndarray
    norm: Norm
    reduction: Layer


@dataclass(frozen=True)
class Pool:
    """The logits or the embedding: head(means), with a mean of norm(x) over each run of tokens."""

    norm: Norm
    runs: tuple[tuple[int, int], ...]  # the first token, and how many
    head: Layer | None  # an embedding model has one only if it projects


@dataclass(frozen=True)
class TransformerBlock:
    attention: Attention
    mlp: Mlp


@dataclass(frozen=True)
class Transformer:
    """A classifier, or an embedding model."""

    embed: Embed
    blocks: tuple[TransformerBlock | Merge, ...]
    pool: Pool
