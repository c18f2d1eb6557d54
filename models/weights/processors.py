"""What one of transformers' image processors does to a picture, as a spec. It needs neither torch nor transformers.

A processor's file leaves out whatever its class has by default, so those defaults are here. The tests hold each row
to transformers.
"""

import re
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field, PositiveFloat, ValidationError

from ...frontend.spec import InputSpec, Scale, low_square
from ..architecture import PATCH
from .errors import BadCheckpoint
from .repository import Repository

Side = Annotated[int, Field(ge=1, le=4096)]
Size = Side | tuple[Side, Side] | dict[str, Side | None]
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_OPENAI = {"image_mean": (0.48145466, 0.4578275, 0.40821073), "image_std": (0.26862954, 0.26130258, 0.27577711)}
_CROPPED = {"default_to_square": False, "do_center_crop": True}
DEFAULTS: dict[str, dict[str, Any]] = {  # where they differ from `_Settings`
    "ViT": {"resample": 2},
    "DeiT": {"size": 256, "do_center_crop": True},
    "Beit": {},
    "Bit": _CROPPED | _OPENAI,
    "CLIP": _CROPPED | _OPENAI,
    "ConvNext": {"size": 384, "default_to_square": False, "crop_pct": 224 / 256},
    "Detr": _IMAGENET | {"size": 800, "default_to_square": False, "resample": 2},
    "EfficientNet": {"size": 346, "crop_size": 289, "include_top": True},
    "Levit": _CROPPED | _IMAGENET,
    "MobileNetV1": _CROPPED | {"size": 256, "resample": 2},
    "MobileNetV2": _CROPPED | {"size": 256, "resample": 2},
    "MobileViT": _CROPPED | {"crop_size": 256, "do_flip_channel_order": True},
    "PoolFormer": _CROPPED | _IMAGENET | {"crop_pct": 0.9},
    "Pvt": _IMAGENET,
    "Segformer": _IMAGENET | {"size": 512, "resample": 2},
    "Siglip": {"size": (224, 224), "default_to_square": False},
}
_OF_MODEL = {name.lower(): name for name in DEFAULTS} | {"swin": "ViT", "dinov2": "Bit", "resnet": "ConvNext"}
_SQUASHED_FROM = 384  # pixels, in ConvNext's


class _Settings(BaseModel):
    do_resize: Literal[True] = True
    size: Size = 224
    max_size: Side = 1333
    default_to_square: bool = True
    resample: Image.Resampling = Image.Resampling.BICUBIC
    crop_pct: Annotated[float, Field(ge=0.1, le=4)] = 1
    do_center_crop: bool = False
    crop_size: Size = 224
    do_rescale: bool = True
    rescale_factor: PositiveFloat = 1 / 255
    rescale_offset: bool = False
    do_normalize: bool = True
    image_mean: float | tuple[float] | tuple[float, float, float] = 0.5
    image_std: PositiveFloat | tuple[PositiveFloat] | tuple[PositiveFloat, PositiveFloat, PositiveFloat] = 0.5
    include_top: bool = False
    do_flip_channel_order: bool = False
    pad_size: Size | None = None


class Processor:
    def __init__(self, repository: Repository) -> None:
        saved, self._origin = repository.processor, repository.origin
        named = saved.get("image_processor_type") or saved.get("feature_extractor_type")
        model = str(repository.config["model_type"])
        self.kind = re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", str(named or _OF_MODEL.get(model)))
        if self.kind not in DEFAULTS:
            raise self._refusal("image_processor_type", named, f"that of {', '.join(DEFAULTS)}")
        given = {key: value for key, value in saved.items() if value is not None}
        try:
            self._settings = _Settings.model_validate(DEFAULTS[self.kind] | given)
        except ValidationError as error:
            first = error.errors()[0]
            raise self._refusal(str(first["loc"][0]), first["input"]) from error

    @property
    def is_bgr(self) -> bool:
        return self.kind == "MobileViT" and self._settings.do_flip_channel_order

    def square(self) -> InputSpec:
        """A classifier's. Every frequency of small blocks is kept, so the network sees its own pixels."""
        settings = self._settings
        if settings.pad_size:
            raise self._refusal("pad_size", settings.pad_size)
        resize, stretch = self._side("size", settings.default_to_square)
        crop = resize if stretch else None
        if self.kind == "ConvNext":
            crop, stretch = resize, resize >= _SQUASHED_FROM
            resize = resize if stretch else int(resize / settings.crop_pct)
        elif self.kind == "PoolFormer":
            resize, crop, stretch = int(resize / settings.crop_pct), None, False
        elif self.kind == "Levit" and not stretch:
            resize = int(256 / 224 * resize)
        if settings.do_center_crop:
            crop, _ = self._side("crop_size", True)
        if crop is None:
            raise self._refusal("do_center_crop", False, "a square, so a crop after the resize of the short side")
        block = max(n for n in range(1, PATCH + 1) if crop % n == 0)
        scale = Scale(block, block, (crop // block, crop // block), low_square(block))
        spec = InputSpec(
            resize,
            crop,
            scales=(scale,),
            stretch=stretch,
            exact=True,
            round_down=True,
            **self._values(),
        )
        return replace(spec, exact=crop > resize or spec.filter not in ("bicubic", "bilinear"))

    def whole(self, usual: InputSpec) -> InputSpec:
        """A detector's: `usual` at this processor's size, and with its normalisation."""
        match self._sides("size", False):
            case {"shortest_edge": resize, "longest_edge": longest} if resize <= longest:
                pass
            case {"shortest_edge": resize} if isinstance(self._settings.size, int):
                longest = max(self._settings.max_size, resize)
            case {"max_height": resize, "max_width": longest} if resize == longest:
                pass
            case size:
                raise self._refusal("size", size, "a shortest_edge and a longest_edge, or max_height = max_width")
        values = self._values()
        exact = values["filter"] not in ("bicubic", "bilinear")
        return replace(usual, resize=resize, longest=longest, exact=exact, **values)

    def _sides(self, key: str, square: bool) -> dict[str, int]:
        match getattr(self._settings, key):
            case int(side):
                return {"height": side, "width": side} if square else {"shortest_edge": side}
            case (height, width):
                return {"height": height, "width": width}
            case sides:
                return {name: side for name, side in sides.items() if side}

    def _side(self, key: str, square: bool) -> tuple[int, bool]:
        """And whether both sides have it, or the short one alone."""
        match self._sides(key, square):
            case {"height": height, "width": width, **others} if height == width and not others:
                return height, True
            case {"shortest_edge": side, **others} if key == "size" and not others:
                return side, False
            case sides:
                raise self._refusal(key, sides, "a square" + " or a shortest_edge" * (key == "size"))

    def _values(self) -> dict[str, Any]:
        """The filter, and every step on a pixel's value as the mean and std of values from 0 to 1."""
        settings, mean, std = self._settings, np.zeros(3), np.ones(3)
        if settings.do_normalize and self.kind != "MobileViT":
            mean, std = mean + settings.image_mean, std * settings.image_std
        if self.kind == "EfficientNet":
            mean += settings.do_rescale and settings.rescale_offset
            std *= settings.image_std if settings.include_top else 1
        gain = 255 * (settings.rescale_factor if settings.do_rescale else 1)
        mean, std = (tuple((values / gain).round(9).tolist()) for values in (mean, std))
        return {"filter": settings.resample.name.lower(), "mean": mean, "std": std}

    def _refusal(self, key: str, value: object, expected: str = "") -> BadCheckpoint:
        advice = f"; expected {expected}" * bool(expected)
        return BadCheckpoint(f"cannot reproduce {key}={value!r:.80} of the image processor of {self._origin}{advice}")
