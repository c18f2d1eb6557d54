"""The base class of DCFormer's backbones, and the residual connection that they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ..architecture import BadArchitecture

MASKED = -100.0


class Backbone(nn.Module, ABC):
    widths: tuple[int, ...]  # of each stage

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """[batch, rows * columns, width] to the last stage's normalised tokens, in an order of its own."""

    @abstractmethod
    def as_map(self, tokens: Tensor) -> Tensor:
        """What `forward` gave, as [batch, rows, columns, features]."""

    def pool(self, tokens: Tensor) -> Tensor:
        return tokens.mean(1)

    def early_weights(self) -> list[nn.Parameter]:
        """Those of the first few blocks and of all before them, which a short fine-tuning keeps."""
        return []

    def stage_maps(self, x: Tensor) -> list[Tensor]:
        """[batch, rows, columns, width], of any shape, to each stage's map likewise. The last is normalised."""
        raise BadArchitecture(f"a feature pyramid needs stages, which {type(self).__name__} lacks; take Swin or NAT")


def drop_rates(last: float, depths: Sequence[int]) -> list[list[float]]:
    """Stochastic depth for each stage's blocks. It rises evenly from none."""
    return [rates.tolist() for rates in np.split(np.linspace(0, last, sum(depths)), np.cumsum(depths)[:-1])]


class Residual(nn.Module):
    """x + branch(x) with stochastic depth. Unlike timm's DropPath, it spends nothing on the examples that it drops."""

    def __init__(self, drop: float) -> None:
        super().__init__()
        self.drop = drop

    def forward(self, x: Tensor, branch: Callable[[Tensor], Tensor]) -> Tensor:
        if not (self.training and self.drop):
            return x + branch(x)
        kept, gain = (torch.rand(len(x)) >= self.drop).nonzero()[:, 0], 1 / (1 - self.drop)
        if not len(kept):  # other processes would wait for the branch's gradient
            kept, gain = kept.new_zeros(1), 0
        kept = kept.to(x.device, non_blocking=True)
        return x.index_add(0, kept, branch(x.index_select(0, kept)).to(x.dtype), alpha=gain)
