"""The made-up inputs that a bundle keeps, with torch's outputs for them, to check each way of running it."""

from dataclasses import dataclass

import numpy as np
import torch

from ..models.classifier import Classifier
from ..models.transform import BlockTransform
from .parity import SAMPLES
from .samples import dead_leaves


@dataclass(frozen=True)
class Sample:
    """Made-up pictures as both entries take them, and torch's logits for them."""

    pixels: np.ndarray
    coefficients: np.ndarray
    logits: np.ndarray

    @classmethod
    def of(cls, model: Classifier) -> "Sample":
        transform = BlockTransform(model.spec)
        height, width = transform.size
        pixels = np.stack([np.asarray(dead_leaves(width, height, seed)) for seed in range(SAMPLES)])
        with torch.inference_mode():
            coefficients = transform(torch.from_numpy(pixels))
            return cls(pixels, coefficients.numpy(), model(coefficients).numpy())
