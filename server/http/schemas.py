"""What requests and replies hold, beyond the results that the Python API shares."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, Self
from urllib.parse import parse_qsl

from pydantic import BaseModel, ConfigDict, Field, SerializeAsAny, ValidationError

from ...common.errors import DCFormerError
from ...runtime.results import Answer, ModelInfo
from ..errors import BadQuery


class Query(BaseModel):
    """A request's options, from its query string and its form."""

    model_config = ConfigDict(frozen=True)

    model: str = Field(default="", description="A name from /models; by default the first for this task")

    @property
    def task(self) -> str | None:
        """What the model has to do. None: anything."""
        return "classify"

    @classmethod
    @functools.lru_cache(64)
    def parse(cls, query: bytes) -> Self:
        return cls.with_fields(query, ())

    @classmethod
    def with_fields(cls, query: bytes, fields: Sequence[tuple[str, str]]) -> Self:
        """An empty value stands for the default, as a browser's form sends it."""
        given: dict[str, str] = {}
        for name, value in (*parse_qsl(query.decode("latin-1"), keep_blank_values=True), *fields):
            if name not in cls.model_fields:
                raise BadQuery(f"unknown option {name[:40]!r}; this route takes {', '.join(cls.model_fields)}")
            if value and given.setdefault(name, value) != value:
                raise BadQuery(f"{name}: expected one value, got {given[name][:40]!r} and {value[:40]!r}")
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            raise BadQuery(f"{first['loc'][0]}: {first['msg'].lower()}, got {first['input'][:40]!r}") from None


class ClassifyQuery(Query):
    top_k: int = Field(default=5, ge=1, description="How many classes to name")


class DetectQuery(Query):
    threshold: float = Field(default=0.5, ge=0, le=1, description="The lowest score to report")
    masks: bool = Field(default=False, description="Add each object's mask, where the model has them")

    @property
    def task(self) -> str:
        return "detect"


class Failure(BaseModel):
    error: str = Field(description="What is wrong, and what to do")
    code: str = Field(description="The same for every error of one kind", examples=["truncated_image"])

    @classmethod
    def of(cls, error: DCFormerError) -> Self:
        return cls(error=str(error), code=error.code)


class BatchReply[A: Answer](BaseModel):
    results: list[SerializeAsAny[A] | Failure] = Field(description="One for each file, in the order sent")


class ModelList(BaseModel):
    models: list[ModelInfo]
    standby: list[str] = Field(description="Models that will be prepared when a request first asks for them")


class Health(BaseModel):
    status: Literal["ok"] = "ok"


def upload_operation(query: type[Query], many: bool) -> dict[str, Any]:
    """OpenAPI for a route that reads its own query and body."""
    image = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
    form = {"properties": {"file": {"type": "array", "items": image} if many else image}, "required": ["file"]}
    content = {"multipart/form-data": {"schema": {"type": "object", **form}}}
    if not many:
        content["application/octet-stream"] = {"schema": image}
    fields = query.model_json_schema()["properties"]
    return {
        "parameters": [
            {"name": name, "in": "query", "description": field.pop("description"), "schema": field}
            for name, field in fields.items()
        ],
        "requestBody": {"required": True, "content": content},
    }
