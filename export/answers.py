"""The made-up inputs that a bundle keeps, with torch's outputs for them, to check each way of running it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

from ..models.classifier import Classifier
from ..models.transform import BlockTransform
from ..runtime.bundle.parity import KNOWN_ANSWERS, KnownAnswer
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


def write_answers(folder: Path, answers: Mapping[str, KnownAnswer]) -> None:
    tensors = {
        f"{graph}/{name}": np.ascontiguousarray(array)
        for graph, example in answers.items()
        for name, array in (*example.inputs.items(), *example.outputs.items())
    }
    (folder / KNOWN_ANSWERS).write_bytes(safetensors.numpy.save(tensors))
