"""Reads and writes a run's JSON files, each of which carries a format version."""

import json
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ..common.files import check_format, write_atomically
from .errors import BadRun

RECORD = "run.json"  # what makes a folder a run's


def write_record(path: Path, record: BaseModel) -> None:
    write_atomically(path, f"{json.dumps(record.model_dump(mode='json'))}\n".encode())


def read_record[Record: BaseModel](path: Path, kind: type[Record], version: int, what: str) -> Record:
    """Of that version or an earlier one."""
    try:
        fields = json.loads(path.read_bytes())
        check_format(path, fields, version, BadRun)
        return kind.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        cause = " ".join([*map(str, first["loc"]), first["msg"]])
        raise BadRun(f"expected {what}, but {path} is not one ({cause})") from error
    except ValueError as error:
        raise BadRun(f"expected {what}, but {path} is not JSON ({error})") from error
