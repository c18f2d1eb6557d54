"""What replies hold, beyond the results that the Python API shares."""

from typing import Literal, Self

from pydantic import BaseModel, Field, SerializeAsAny

from ...common.errors import DCFormerError
from ...runtime.results import Answer, ModelInfo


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
    standby_tasks: dict[str, str] = Field(description="The task of each of those")


class Health(BaseModel):
    status: Literal["ok"] = "ok"
