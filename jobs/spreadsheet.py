"""Rows as CSV for a spreadsheet. The columns come from a task's result type.

A result's list of labels or objects is spread over lines, one for each, and its other fields are repeated on them.
"""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from .job import fields_of

_CORNERS = "x1", "y1", "x2", "y2"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}+"
_NOT_TEXT = re.compile(  # to a spreadsheet, even in quotes
    rf"""
    [\t\r\n'].* | \s*[-=+@\uff0d\uff1d\uff0b\uff20].*  # a formula, or our own mark
    | \s*(?:true|false|\#n/a|\#[\w/]+[!?])\s*
    | (?!(?:0|[1-9][0-9]{{0,10}})\Z)  # such a whole number is shown as it was written
      (?=.*\d)(?:[-+\d\s.,:/%()$€£¥]|(?<=\d)[et](?=[-+\d])|[ap]m?\Z|{_MONTH})++  # a number, date or time
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def write(file: Path, lines: Iterable[bytes], result: type[BaseModel], example: dict[str, Any]) -> None:
    """`example` is any answered row, for the length of a vector."""
    own = fields_of(result)
    listed = next((name for name, kind in own.items() if get_origin(kind) is list and _is_model(get_args(kind)[0])), "")
    ranked = fields_of(get_args(own.pop(listed))[0]) if listed else {}
    columns = ["path", *["rank"] * bool(listed), *_columns(ranked, {}), *_columns(own, example), "error", "code"]
    with file.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as opened:  # Excel needs the mark
        writer = csv.DictWriter(opened, columns, None, "ignore", quoting=csv.QUOTE_STRINGS)
        writer.writeheader()
        for row in map(json.loads, lines):
            found = row.pop(listed, None)
            shared = dict(_cells(row))
            for rank, one in enumerate(found or [{}], 1):
                writer.writerow(shared | dict(_cells(one)) | {"rank": rank if found else None})


def as_text(text: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run it or change it."""
    return f"'{text}" if _NOT_TEXT.fullmatch(text) else text


def _is_model(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def _columns(fields: dict[str, Any], example: dict[str, Any]) -> Iterator[str]:
    for name, kind in fields.items():
        if get_origin(kind) in (list, tuple):
            yield from _numbered(name, len(example.get(name) or () if get_origin(kind) is list else get_args(kind)))
        elif not _is_model(kind):  # a mask is longer than a cell can be
            yield name


def _numbered(name: str, count: int) -> list[str]:
    return [f"{name}_{place}" for place in (_CORNERS if count == len(_CORNERS) else range(count))]


def _cells(fields: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, list):
            yield from zip(_numbered(name, len(value)), value, strict=True)
        else:
            yield name, as_text(value) if isinstance(value, str) else value
