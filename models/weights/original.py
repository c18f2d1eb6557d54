"""An RGB network with its own preprocessing, which a conversion is compared with, and that preprocessing as a spec."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, get_args

import torch
from PIL import Image
from timm.data.transforms_factory import create_transform
from torch import Tensor

from ...frontend.spec import Filter, InputSpec
from ..architecture import BadArchitecture
from ..backbones.timm import to_grey

CROP_MODES = {"crop": "center", "squash": "squash", "pad": "border"}  # `--fit`, and timm's word for it


@dataclass(frozen=True)
class Original:
    network: Any
    config: dict[str, Any]  # as `timm.data.resolve_data_config` gives it
    transform: Callable[[Image.Image], Tensor] | None = None  # its own, where timm's is not

    def __post_init__(self) -> None:
        config, (channels, height, width) = self.config, self.config["input_size"]
        if channels not in (1, 3) or height != width:
            raise BadArchitecture(f"expected a model of square RGB or grey images, got {channels}×{height}×{width}")
        if min(*config["std"], config["crop_pct"]) <= 0:
            raise BadArchitecture(f"expected a positive std and crop_pct, got {config['std']} and {config['crop_pct']}")
        for key, known in ("interpolation", get_args(Filter)), ("crop_mode", tuple(CROP_MODES.values())):
            if config[key] not in known:
                raise BadArchitecture(f"expected the {key} to be one of {', '.join(known)}, got {config[key]!r}")

    @classmethod
    def fed_as(cls, network: Any, spec: InputSpec) -> Self:
        config = {
            "input_size": (3, spec.crop, spec.crop),
            "crop_pct": spec.crop / (spec.resize + 0.5),  # timm rounds the resize down
            "crop_mode": "border" if spec.pad else "squash" if spec.stretch else "center",
            "interpolation": spec.filter,
        }
        return cls(network, config | {"mean": spec.mean, "std": spec.std})

    @property
    def is_grey(self) -> bool:
        return self.config["input_size"][0] == 1

    @property
    def resize(self) -> int:
        return math.floor(self.config["input_size"][1] / self.config["crop_pct"])

    def __str__(self) -> str:
        config, size = self.config, self.config["input_size"][1]
        fit = next(fit for fit, mode in CROP_MODES.items() if mode == config["crop_mode"])
        sides = {"crop": "the short side", "squash": "both sides", "pad": "the long side"}[fit]
        middle = f", then the middle {size}" * (fit != "squash" or size != self.resize)
        mean, std = (", ".join(f"{value:.4g}" for value in config[key]) for key in ("mean", "std"))
        return (
            f"{size} px{' in grey' * self.is_grey}, fit {fit} ({sides} to {self.resize}, "
            f"{config['interpolation']}{middle}), with mean ({mean}) and std ({std})"
        )

    def spec(self, usual: InputSpec) -> InputSpec:
        """`usual` with what only a decoded picture can be given: padding, or a rarer filter."""
        filter, pad = self.config["interpolation"], self.config["crop_mode"] == "border"
        exact = pad or self.resize < usual.crop or filter != usual.filter
        return replace(usual, resize=self.resize, filter=filter, exact=exact, pad=pad, grey=self.is_grey)

    @torch.no_grad()
    def __call__(self, normalised: Tensor) -> Tensor:
        """Logits for RGB crops."""
        return self.network(to_grey(normalised) if self.is_grey else normalised)

    @torch.no_grad()
    def on_picture(self, picture: Image.Image) -> Tensor:
        """Logits for a whole upright picture, through its own transform."""
        transform: Any = self.transform or create_transform(**self.config)
        return self.network(transform(picture.convert("L" if self.is_grey else "RGB"))[None])[0]
