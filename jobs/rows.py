"""A file's answer as one row."""

import json
from typing import Literal

from ..common.errors import ImageError
from ..runtime.results import Answer

Format = Literal["jsonl", "parquet"]


def row(path: str, outcome: Answer | ImageError) -> str:
    """The HTTP reply and `path`, as one line of JSON."""
    fields = {"error": str(outcome), "code": outcome.code} if isinstance(outcome, ImageError) else outcome.model_dump()
    return json.dumps({"path": path, **fields})
