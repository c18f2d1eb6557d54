"""Rows as Parquet, with one schema for all parts of a task, whatever a part happens to hold."""

import json
from pathlib import Path
from typing import Any, get_args, get_origin

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from ..runtime.tasks.table import TASKS

_SCALARS = {int: pa.int32(), float: pa.float64(), str: pa.string()}


def encode(lines: list[str], task: str) -> bytes:
    text = pa.string()
    schema = pa.schema([("path", text), *_columns(TASKS[task].result), ("error", text), ("code", text)])
    return _file(pa.Table.from_pylist([json.loads(line) for line in lines], schema))


def _columns(result: type[BaseModel]) -> list[tuple[str, pa.DataType]]:
    return [(name, _arrow_type(field.annotation)) for name, field in result.model_fields.items() if not field.exclude]


def _arrow_type(annotation: Any) -> pa.DataType:
    if arguments := get_args(annotation):  # a sequence, or an optional value
        inner = _arrow_type(arguments[0])
        return pa.list_(inner) if get_origin(annotation) in (list, tuple) else inner
    return _SCALARS[annotation] if annotation in _SCALARS else pa.struct(_columns(annotation))


def filtered(file: Path, kept: list[bool]) -> bytes:
    with file.open("rb") as opened:
        return _file(pq.ParquetFile(opened).read().filter(kept))


def _file(table: pa.Table) -> bytes:
    pq.write_table(table, file := pa.BufferOutputStream())
    return file.getvalue().to_pybytes()


def read(file: Path, columns: list[str]) -> list[dict[str, Any]]:
    with file.open("rb") as opened:
        return pq.ParquetFile(opened).read(columns).to_pylist()
