"""The base class of every classifier that can be trained and exported."""

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Self

from torch import Tensor, nn

from .architecture import Architecture
from .fronts import build_front


class Classifier(nn.Module, ABC):
    """Called on coefficients [batch, rows, columns, channels], it gives logits."""

    features: int
    head: nn.Module

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.architecture, self.spec, self.classes = architecture, architecture.spec, classes
        self.front, channels = build_front(architecture)
        self.planes = channels // architecture.side**2

    def exactly_fed(self) -> Self:
        """The same weights, for images that are decoded and resized as an RGB network's are."""
        model = copy.copy(self)
        model.spec = replace(self.spec, exact=True)
        model.architecture = replace(self.architecture, spec=model.spec)
        return model

    @abstractmethod
    def with_features(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the last map [batch, features, rows, columns]."""
