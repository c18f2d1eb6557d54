"""Builds the torch network that an architecture describes, and counts its size."""

from typing import Any

import torch
from timm.layers.weight_init import trunc_normal_
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from ..frontend.spec import InputSpec, Scale, low_square
from .architecture import PATCH, Architecture, Front, TimmShape
from .backbones.timm import TimmClassifier, timm_config
from .classifier import Classifier
from .dcformer import DCFormer
from .options import TIMM
from .presets import Preset, UnknownModel, find_preset
from .weights.sources import Cost, Pretrained


def build(architecture: Architecture, classes: int, drop_path: float = 0) -> Classifier:
    """Freshly initialised."""
    if isinstance(architecture.shape, TimmShape):
        return TimmClassifier(architecture, classes, drop_path)
    model = DCFormer(architecture.spec, architecture.shape, classes, architecture.front, drop_path)
    for layer in (*model.backbone.modules(), model.head):
        if isinstance(layer, nn.Linear):
            trunc_normal_(layer.weight, std=0.02)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return model


def rgb_architecture(shape: TimmShape, config: dict[str, Any]) -> Architecture:
    """A timm network, fed as its `config` says. Every frequency of small blocks is kept, so it sees its own pixels."""
    _, size, _ = config["input_size"]
    block = max(n for n in range(1, PATCH + 1) if size % n == 0)
    spec = InputSpec(
        resize=max(size, int(size / config["crop_pct"])),
        crop=size,
        stretch=config.get("crop_mode") == "squash",
        filter="bilinear" if config["interpolation"] == "bilinear" else "bicubic",
        mean=(tuple(config["mean"]) * 3)[:3],
        std=(tuple(config["std"]) * 3)[:3],
        scales=(Scale(block, block, (size // block, size // block), low_square(block)),),
    )
    return Architecture(spec, shape, Front(tau=1, domain="rgb"))


def classifier_preset(name: str) -> Preset:
    """A preset, or timm/NAME on RGB."""
    if name.startswith(TIMM):
        shape = TimmShape(name.removeprefix(TIMM))
        config = timm_config(shape.name)
        source = Pretrained(name) if config.get("hf_hub_id") or config.get("url") else None
        return Preset(name, "timm's own network, on RGB", rgb_architecture(shape, config), source)
    if not isinstance(preset := find_preset(name), Preset):
        raise UnknownModel(f"expected a classifier, got the detector {name}")
    return preset


CLASSES = 1000


def count_cost(architecture: Architecture) -> Cost:
    with torch.device("meta"), torch.no_grad(), FlopCounterMode(display=False) as counter:
        model = build(architecture, CLASSES).eval()
        model(torch.zeros(1, *architecture.spec.shape))
    parameters = sum(each.numel() for each in model.parameters())
    return Cost(round(parameters / 1e6, 1), round(counter.get_total_flops() / 2e9, 2))
