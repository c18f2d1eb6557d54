"""The fields of a COCO file that are read."""

from typing import Annotated, Any, NotRequired

from pydantic import Field, FiniteFloat, NonNegativeInt
from typing_extensions import TypedDict

Id = Annotated[int | str, Field(union_mode="left_to_right")]  # so that "7" is 7


class ImageEntry(TypedDict):
    id: Id
    file_name: str
    width: NotRequired[NonNegativeInt | None]  # 0 is unknown too
    height: NotRequired[NonNegativeInt | None]


class Annotation(TypedDict):
    image_id: Id
    category_id: int
    bbox: NotRequired[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | tuple[()] | None]
    segmentation: NotRequired[Any]
    area: NotRequired[FiniteFloat | None]
    iscrowd: NotRequired[bool | None]
    attributes: NotRequired[Any]


class Category(TypedDict):
    id: int
    name: str | int


class CocoFile(TypedDict):
    images: Annotated[list[ImageEntry], Field(min_length=1)]
    annotations: list[Annotation]
    categories: Annotated[list[Category], Field(min_length=1)]
    info: NotRequired[Any]
    licenses: NotRequired[Any]
