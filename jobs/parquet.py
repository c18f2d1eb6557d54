"""Rows as Parquet, with one schema for all parts of a task, whatever a part happens to hold."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..runtime.bundle.manifest import Task

_FOUND = [("index", pa.int32()), ("label", pa.string()), ("score", pa.float64())]
_MASK = pa.struct([("size", pa.list_(pa.int32())), ("counts", pa.string())])
_ANSWERS = {
    "classify": ("predictions", pa.list_(pa.struct(_FOUND))),
    "detect": ("detections", pa.list_(pa.struct([*_FOUND, ("box", pa.list_(pa.float64())), ("mask", _MASK)]))),
}


def encode(lines: list[str], task: Task) -> bytes:
    text, number = pa.string(), pa.int32()
    image = [("path", text), ("model", text), ("width", number), ("height", number)]
    schema = pa.schema([*image, _ANSWERS[task], ("error", text), ("code", text)])
    return _file(pa.Table.from_pylist([json.loads(line) for line in lines], schema))


def filtered(file: Path, kept: list[bool]) -> bytes:
    with file.open("rb") as opened:
        return _file(pq.ParquetFile(opened).read().filter(kept))


def _file(table: pa.Table) -> bytes:
    pq.write_table(table, file := pa.BufferOutputStream())
    return file.getvalue().to_pybytes()


def read(file: Path, columns: list[str]) -> list[dict[str, Any]]:
    with file.open("rb") as opened:
        return pq.ParquetFile(opened).read(columns).to_pylist()
