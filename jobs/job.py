"""What is asked of each file in a large folder, and its answer as one row."""

import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import NoneType
from typing import TYPE_CHECKING, Any, Literal, get_args

from pydantic import BaseModel

from .. import load
from ..common.errors import ImageError
from ..common.text import stored_path
from ..frontend.sources import StablePath
from ..runtime.results import Answer

if TYPE_CHECKING:  # the command line imports this module before it prints its help
    from ..runtime.model import Model

Format = Literal["csv", "jsonl", "parquet"]


@dataclass(frozen=True)
class Job:
    task: str
    options: dict[str, Any]  # the task's, as JSON holds them
    model: str | None
    backend: str
    precision: str | None

    def load(self) -> "Model":
        return load(self.model, backend=self.backend, precision=self.precision)

    def rows(self, model: "Model", paths: Iterable[str]) -> Iterator[str]:
        sent, named = itertools.tee(paths)
        return map(
            row, map(stored_path, named), model.each(map(StablePath, sent), model.starter(model.task, **self.options))
        )


def row(path: str, outcome: Answer | ImageError) -> str:
    """The HTTP reply and `path`, as one line of JSON."""
    fields = {"error": str(outcome), "code": outcome.code} if isinstance(outcome, ImageError) else outcome.model_dump()
    return json.dumps({"path": path, **fields})


def fields_of(result: type[BaseModel]) -> dict[str, Any]:
    """What a row holds of a result, or of a part of one, and each field's type when it is not None."""
    kinds = {name: field.annotation for name, field in result.model_fields.items() if not field.exclude}
    return {name: get_args(kind)[0] if NoneType in get_args(kind) else kind for name, kind in kinds.items()}
