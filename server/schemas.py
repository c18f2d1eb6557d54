"""What requests and replies hold, beyond the results that the Python API shares."""

import functools
from typing import Any, Literal, Self
from urllib.parse import parse_qsl

from pydantic import BaseModel, ConfigDict, Field, SerializeAsAny, ValidationError

from ..frontend.errors import DCFormerError
from ..runtime.results import Answer, ModelInfo
from .errors import BadQuery


class Query(BaseModel):
    model_config = ConfigDict(frozen=True)

    @classmethod
    @functools.lru_cache(64)
    def parse(cls, query: bytes) -> Self:
        try:
            return cls.model_validate(dict(parse_qsl(query.decode("latin-1"))))
        except ValidationError as error:
            first = error.errors()[0]
            raise BadQuery(f"{first['loc'][0]}: {first['msg'].lower()}, got {first['input'][:40]!r}") from None


_MODEL = "A name from /models; by default the first for this task"


class ClassifyQuery(Query):
    top_k: int = Field(default=5, ge=1, description="How many classes to name")
    model: str = Field(default="", description=_MODEL)


class DetectQuery(Query):
    threshold: float = Field(default=0.5, ge=0, le=1, description="The lowest score to report")
    model: str = Field(default="", description=_MODEL)
    masks: bool = Field(default=False, description="Add each object's mask, where the model has them")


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
