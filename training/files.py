"""Files that appear whole or not at all, and records that carry a version."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, ValidationError

from .errors import BadRun

RECORD = "run.json"  # what makes a folder a run's


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a file beside `path` to write, and rename it at the end."""
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:  # or a power cut could leave the name on an empty file
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_record(path: Path, record: BaseModel) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(record.model_dump(mode="json")) + "\n")


def read_record[Record: BaseModel](path: Path, kind: type[Record], version: int, what: str) -> Record:
    """Of that version or an earlier one."""
    try:
        fields = json.loads(path.read_bytes())
        check_version(path, fields, version)
        return kind.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        cause = " ".join([*map(str, first["loc"]), first["msg"]])
        raise BadRun(f"expected {what}, but {path} is not one ({cause})") from error
    except ValueError as error:
        raise BadRun(f"expected {what}, but {path} is not JSON ({error})") from error


def check_version(path: Path, fields: object, version: int) -> None:
    found = fields.get("format_version") if isinstance(fields, dict) else None
    if found not in range(1, version + 1):
        raise BadRun(
            f"expected format_version {version} in {path}, got {found!r}; use the version of dcformer that wrote it"
        )
