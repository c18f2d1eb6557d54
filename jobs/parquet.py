"""Rows as Parquet, with one schema for all parts of a task, whatever a part happens to hold."""

import json
from pathlib import Path
from typing import Any, get_args

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from ..runtime.tasks.table import TASKS
from .job import fields_of

_SCALARS = {int: pa.int32(), float: pa.float64(), str: pa.string()}


def encode(lines: list[str], task: str) -> bytes:
    return _file(pa.Table.from_pylist([json.loads(line) for line in lines], _schema(task)))


def lacks_columns(file: Path, task: str) -> bool:
    """An earlier release's part may. Readers take a folder's columns from its first part, or refuse a mixed one."""
    with file.open("rb") as opened:
        return not set(_schema(task).names) <= set(pq.read_schema(opened).names)


def filtered(file: Path, kept: list[bool], task: str) -> bytes:
    """The rows that are kept, with nulls in any column that they lacked."""
    with file.open("rb") as opened:
        rows = pq.ParquetFile(opened).read().filter(kept)
    return _file(pa.concat_tables([_schema(task).empty_table(), rows], promote_options="default"))


def _schema(task: str) -> pa.Schema:
    text = pa.string()
    return pa.schema([("path", text), *_columns(TASKS[task].result), ("error", text), ("code", text)])


def _columns(result: type[BaseModel]) -> list[tuple[str, pa.DataType]]:
    return [(name, _arrow_type(kind)) for name, kind in fields_of(result).items()]


def _arrow_type(kind: Any) -> pa.DataType:
    if kind == list[float]:  # an embedding, as vector stores take it
        return pa.list_(pa.float32())
    if elements := get_args(kind):
        return pa.list_(_arrow_type(elements[0]))
    return _SCALARS[kind] if kind in _SCALARS else pa.struct(_columns(kind))


def _file(table: pa.Table) -> bytes:
    pq.write_table(table, file := pa.BufferOutputStream())
    return file.getvalue().to_pybytes()


def read(file: Path, columns: list[str]) -> list[dict[str, Any]]:
    with file.open("rb") as opened:
        return pq.ParquetFile(opened).read(columns).to_pylist()
