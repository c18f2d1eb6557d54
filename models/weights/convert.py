"""Loads the arrays that `arrays.py` converts into torch's networks."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...frontend.spec import InputSpec
from ..architecture import BadArchitecture, TimmShape, Transformer
from ..backbones.timm import TimmClassifier
from ..build import build
from ..classifier import Classifier
from ..dcformer import DCFormer
from ..options import grid_step
from .arrays import Weights, arrays_of, converted, from_rgb, in_windows_of, resized, with_front_folded

log = logging.getLogger(__name__)
DRAFT_SCALE = 5 / 7  # of the blocks a side, which halves the work


def tensors_of(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _load(model: Classifier, arrays: Mapping[str, np.ndarray], prefixes: tuple[str, ...] = ("",)) -> None:
    """Fill each of the model's tensors whose name has one of these prefixes."""
    wanted = {name: tensor for name, tensor in model.state_dict().items() if name.startswith(prefixes)}
    if any(name not in arrays or arrays[name].shape != tensor.shape for name, tensor in wanted.items()):
        raise BadArchitecture("the pretrained weights do not fit this backbone; train it with --from-scratch")
    model.load_state_dict(tensors_of({name: arrays[name] for name in wanted}), strict=False)


def as_model(weights: Weights) -> DCFormer:
    architecture = weights.architecture
    assert not isinstance(architecture.shape, TimmShape)
    model = DCFormer(architecture.spec, architecture.shape, weights.classes, architecture.front)
    _load(model, weights.arrays)
    return model.eval()


def load_rgb(model: DCFormer, rgb: Mapping[str, np.ndarray]) -> None:
    """Everything but the head, from a Swin's or a ViT's arrays under timm's names."""
    arrays = from_rgb(rgb, model.architecture)
    _load(model, arrays, ("backbone.", "stem_norm.", *["stem."] * ("stem.weight" in arrays)))
    if "stem.weight" not in arrays:
        log.warning("the pretrained stem does not fit this input, so it starts afresh and needs longer training")


def from_timm(rgb: Mapping[str, Tensor], spec: InputSpec, shape: Transformer) -> DCFormer:
    """A timm Swin or ViT with its head, ready to export. `spec` holds the low square of each block."""
    return as_model(converted(arrays_of(rgb), spec, shape))


def folded(model: Classifier) -> Classifier:
    """With its front moved into its stem, where that can be done."""
    weights = Weights.of(model)
    return model.eval() if (plain := with_front_folded(weights)) is weights else as_model(plain)


def without_head(model: Classifier) -> Classifier:
    """It gives what its head would read."""
    if isinstance(model, TimmClassifier):
        model.backbone.reset_classifier(0)
        model.classes = 0
        return model
    arrays = Weights.of(model).arrays
    return as_model(Weights(model.architecture, {key: x for key, x in arrays.items() if not key.startswith("head.")}))


def with_window(model: DCFormer, window: int) -> DCFormer:
    return as_model(in_windows_of(Weights.of(model), window)).requires_grad_(False)


def coarser(model: Classifier) -> Classifier | None:
    """The same weights on about half as many blocks of the same crop, if the network can take those."""
    architecture, (blocks, _, _) = model.architecture, model.spec.shape
    step = grid_step(architecture)
    fewer = round(blocks * DRAFT_SCALE / step) * step
    if not 0 < fewer < blocks:
        return None
    try:
        draft = build(replace(architecture, spec=model.spec.with_grid(fewer, fewer)), model.classes)
        shapes = {name: tuple(tensor.shape) for name, tensor in draft.state_dict().items()}
        arrays = arrays_of(model.state_dict()).items()
        _load(draft, {name: resized(name, array, shapes[name]) for name, array in arrays if name in shapes})
        draft.eval().requires_grad_(False)(torch.zeros(1, *draft.spec.shape))
    except (BadArchitecture, RuntimeError, AssertionError):  # some of timm's networks are tied to one size
        return None
    return draft
