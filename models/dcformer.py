"""DCFormer: tokens made of DCT blocks, and a transformer behind them."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from ..frontend.spec import InputSpec
from .architecture import Architecture, Front, Transformer
from .backbones.base import Backbone
from .backbones.focal import Focal
from .backbones.nat import Nat
from .backbones.swin import Swin
from .backbones.vit import Vit
from .classifier import Classifier
from .fronts import patchify, unpatchify
from .transform import BlockTransform as BlockTransform

_BACKBONES: dict[str, Callable[[Any, int, int, float], Backbone]] = {
    "swin": Swin,
    "nat": Nat,
    "focal": Focal,
    "vit": Vit,
}


class Widen(nn.Module):
    """In place of an embedding: the channels as they are, and zeros up to the backbone's width."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.missing = width - channels

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x, (0, self.missing))


class DCFormer(Classifier):
    def __init__(
        self, spec: InputSpec, shape: Transformer, classes: int, front: Front | None = None, drop_path: float = 0
    ) -> None:
        """With no classes it has no head, and is a detector's backbone."""
        super().__init__(Architecture(spec, shape, front), classes)
        self.shape = shape
        dense, channels = front is not None and front.domain == "dense", self.planes * self.architecture.patch**2
        self.stem = (Widen if dense else nn.Linear)(channels, shape.width)
        self.stem_norm = nn.Identity() if dense or shape.kind == "vit" else nn.LayerNorm(shape.width)
        rows, columns = self.architecture.tokens if spec.crop else [8 * getattr(shape, "window", 1)] * 2
        self.backbone = _BACKBONES[shape.kind](shape, rows, columns, drop_path)
        self.widths, self.features = self.backbone.widths, self.backbone.widths[-1]
        runs = len(self.backbone.pooled) if isinstance(self.backbone, Vit) else 1
        self.head = nn.Linear(runs * self.features, classes) if classes else nn.Identity()

    def early_weights(self) -> list[nn.Parameter]:
        stem = (self.front, self.stem, self.stem_norm)
        return [*(each for layer in stem for each in layer.parameters()), *self.backbone.early_weights()]

    def _patches(self, coefficients: Tensor) -> Tensor:
        side, patch = self.architecture.side, self.architecture.patch
        x = self.front(coefficients)
        if side == patch:
            return x
        x = unpatchify(x, side)
        if not self.spec.crop:
            x = F.pad(x, (0, -x.shape[3] % patch, 0, -x.shape[2] % patch))
        return patchify(x, patch)

    def _encode(self, coefficients: Tensor) -> Tensor:  # equation 7
        x = self._patches(coefficients)
        _, rows, columns, channels = x.shape
        return self.backbone(self.stem_norm(self.stem(x.reshape(-1, rows * columns, channels))))

    def forward(self, coefficients: Tensor) -> Tensor:
        return self.head(self.backbone.pool(self._encode(coefficients)))

    def with_features(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self._encode(coefficients)
        return self.head(self.backbone.pool(tokens)), self.backbone.as_map(tokens).permute(0, 3, 1, 2)

    def stage_maps(self, coefficients: Tensor) -> list[Tensor]:
        """For a grid of any shape, each stage's [batch, width, rows, columns]. Only the last is normalised."""
        maps = self.backbone.stage_maps(self.stem_norm(self.stem(self._patches(coefficients))))
        return [x.permute(0, 3, 1, 2) for x in maps]
