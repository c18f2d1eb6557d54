"""A file's answer as one row."""

import json
import os
import re
from typing import Literal

from ...frontend.errors import ImageError
from ...runtime.results import Answer

Format = Literal["jsonl", "parquet"]


def row(path: str, outcome: Answer | ImageError) -> str:
    """The HTTP reply and `path`, as one line of JSON."""
    fields = {"error": str(outcome), "code": outcome.code} if isinstance(outcome, ImageError) else outcome.model_dump()
    return json.dumps({"path": path, **fields})


def stored_path(path: str) -> str:
    """Parquet holds only UTF-8, so other bytes of a name become `\\xNN`."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def real_path(stored: str) -> str:
    """The inverse of `stored_path`."""
    return os.fsdecode(
        re.sub(rb"\\x([89a-f][0-9a-f])", lambda match: bytes.fromhex(match[1].decode()), stored.encode())
    )
