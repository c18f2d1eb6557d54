"""The options that choose which part of an image a model sees."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, WithJsonSchema, field_validator

from ...common.errors import ImageError
from ...frontend.spec import InputSpec
from .task import TaskOptions

Fit = Literal["crop", "whole"]
Corners = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
MIN_SIDE = 2  # pixels; a smaller box is one given in shares of the image


class BoxOutsideImage(ImageError):
    code = "box_outside_image"


class RegionOptions(TaskOptions):
    box: Annotated[Corners | None, WithJsonSchema({"type": "string"})] = Field(
        default=None, description="Use only this part of the upright image: left,top,right,bottom in pixels"
    )
    fit: Fit = Field(default="crop", description="The model's usual centre crop, or the whole image or box")

    @field_validator("box", mode="before")
    @classmethod
    def _split(cls, box: Any) -> Any:
        edges = box.strip("[]() ").split(",") if isinstance(box, str) else box
        if isinstance(edges, list | tuple) and len(edges) != 4:
            raise ValueError("expected four numbers: left,top,right,bottom")
        return edges

    @field_validator("box")
    @classmethod
    def _check_size(cls, box: Corners | None) -> Corners | None:
        if box and min(box[2] - box[0], box[3] - box[1]) < MIN_SIDE:
            raise ValueError(f"expected left,top,right,bottom in pixels, at least {MIN_SIDE} wide and high")
        return box

    def spec_for(self, spec: InputSpec, width: int, height: int) -> InputSpec:
        if self.fit == "whole":
            spec = spec.uncropped()
        if not self.box:
            return spec
        sizes = width, height, width, height
        left, top, right, bottom = (min(max(round(edge), 0), size) for edge, size in zip(self.box, sizes, strict=True))
        if left == right or top == bottom:
            raise BoxOutsideImage(f"the box lies outside the image, which is {width}x{height} when upright")
        return replace(spec, box=(left, top, right, bottom))
