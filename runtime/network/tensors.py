"""Takes layers out of a bundle's bare tensors."""

from dataclasses import dataclass
from itertools import count, takewhile

import numpy as np

from ..bundle.folder import Bundle
from ..bundle.manifest import Network
from .blocks import Layer, Mlp, Nonlinearity, Norm


@dataclass(frozen=True)
class LayerReader:
    """Kernels check no bounds, so every shape and index is checked as it is read."""

    bundle: Bundle
    network: Network
    tensors: dict[str, np.ndarray]

    def tensor(self, name: str, *shape: int | None, dtype: type = np.float32) -> np.ndarray:
        found = self.tensors.get(name, np.empty(()))
        fits = found.ndim == len(shape) and all(n in (None, m) and m for n, m in zip(shape, found.shape, strict=True))
        if not fits or found.dtype != dtype:
            raise self.bundle.damaged(f"expected {name} as {dtype.__name__} {shape}, got {found.dtype} {found.shape}")
        return found

    def layer(self, name: str, *shape: int | None) -> Layer:
        weight = self.tensor(f"{name}.weight", *shape)
        return Layer(weight, self.tensor(f"{name}.bias", len(weight)))

    def norm(self, name: str, width: int) -> Norm:
        layer = self.layer(name, width)
        return Norm(layer.weight, layer.bias, self.network.epsilon)

    def heads(self, name: str, heads: int, width: int) -> int:
        if not heads or width % heads:
            raise self.bundle.damaged(f"{name} cannot have {heads} heads at a width of {width}")
        return heads

    def mlp(self, name: str, norm: Norm, nonlinearity: Nonlinearity) -> Mlp:
        fc1 = self.layer(f"{name}.fc1", None, len(norm.bias))
        return Mlp(norm, fc1, self.layer(f"{name}.fc2", len(norm.bias), len(fc1.bias)), nonlinearity)

    def numbered(self, prefix: str, proof: str) -> list[str]:
        """`prefix.0`, which has to be there, and all that follow it."""
        later = takewhile(lambda name: f"{name}.{proof}" in self.tensors, (f"{prefix}.{n}" for n in count(1)))
        return [f"{prefix}.0", *later]
