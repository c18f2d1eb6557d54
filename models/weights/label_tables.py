"""Class names out of plain lines or a table, in the order of their indices. What cannot be read is a `ValueError`."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

_SEPARATORS = "\t;|,"  # the likelier one is to stand inside a name, the later
_NUMBER = re.compile(
    r"\d+(?:\.\d*)?E\+0\d|\d+(?:\.0*)?", re.IGNORECASE
)  # pandas and NumPy may write an index as a float
_NUMBERED = (
    re.compile(r"(?P<index>\d+)(?:\s*[,;:=)|]\s*|\.\s+|\s+[-–]\s+|\s+)(?P<name>.+)"),
    re.compile(r"(?P<name>.+?)(?:\s*[,;:=|]\s*|\s+)(?P<index>\d+)"),
)
_CLASS = "(?:label|class|category|tag|target)"
_INDEX_HEADING = re.compile(rf"{_CLASS}?(?:id|idx|index|number|num|no|nr)|{_CLASS}")
_TALLY_HEADING = re.compile(r".*(?:count|images|samples|support|size|weight|frequency|total)")
_NAME_HEADINGS = (  # the best first
    re.compile(rf"(?:{_CLASS}|display)?names?"),
    re.compile(rf"{_CLASS}|labels|classes|categories|tags"),
)


@dataclass(frozen=True)
class _Column:
    heading: str  # its letters alone, in lower case
    cells: Sequence[str]

    @property
    def numbers(self) -> list[int] | None:
        return None if self.others else [int(float(cell)) for cell in self.cells]

    @property
    def others(self) -> list[str]:
        """The cells that are no whole numbers."""
        return [cell for cell in self.cells if not _NUMBER.fullmatch(cell)]

    @property
    def is_text(self) -> bool:
        return 2 * sum(bool(_letters(cell)) for cell in self.others) >= len(self.cells)


def in_order[Name](indices: Sequence[int], names: Sequence[Name]) -> list[Name]:
    if not _counts(indices):
        raise ValueError(f"expected each index from 0 to {len(names) - 1}, or from 1 to {len(names)}, once")
    return [names[row] for row in sorted(range(len(names)), key=indices.__getitem__)]


def from_lines(text: str, classes: int) -> list[str]:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if lines and lines[0][0] in "[{":
        raise ValueError("it looks like JSON; give it a name that ends in .json")
    if len(lines) > classes:
        lines = [line for line in lines if not line.startswith("#")]
    top = re.split(f"[{_SEPARATORS}]", lines[0]) if lines else []
    if len(top) > 1 and (_is_heading(top, len(lines) > classes) or all("\t" in line for line in lines)):
        return from_table(text, classes)
    if len(lines) == classes + 1 and all(_is_heading([word], True) for word in lines[0].split()):
        lines = lines[1:]
    return _unnumbered(lines)


def from_table(text: str, classes: int) -> list[str]:
    """A column of names, with any others beside it. Above it may be a heading, and above that a title."""
    tables = [_rows(text, separator) for separator in _SEPARATORS]
    rows = max(tables, key=_split_rows)
    if _split_rows(rows) < min(classes, len(rows)):  # what stands in only some rows is part of their names
        rows = min(tables, key=_split_rows)
    heading, rows = _split_heading(rows, classes)
    columns = [_Column(_letters(top), cells) for top, *cells in zip_longest(heading, *rows, fillvalue="") if any(cells)]
    if len(columns) < 2:
        return _unnumbered(list(columns[0].cells)) if columns else []
    names = _name_column(columns)
    indices = _indices([column for column in columns if column is not names], leading=columns[0])
    return in_order(indices, names.cells) if indices else list(names.cells)


def _counts(indices: Sequence[int]) -> bool:
    return sorted(indices) in (list(range(len(indices))), list(range(1, len(indices) + 1)))


def _letters(cell: str) -> str:
    return "".join(filter(str.isalpha, cell.lower()))


def _unnumbered(lines: list[str]) -> list[str]:
    """Numbers that do not count the lines belong to the names, as do those of "1 star" and "2 stars"."""
    for pattern in _NUMBERED:
        matches = [match for line in lines if (match := pattern.fullmatch(line))]
        indices, names = [int(match["index"]) for match in matches], [match["name"] for match in matches]
        alike = len(names) > 1 and len({name.removesuffix("s") for name in names}) == 1
        if len(matches) == len(lines) and _counts(indices) and not alike:
            return in_order(indices, names)
    return lines


def _rows(text: str, separator: str) -> list[list[str]]:
    rows = csv.reader(text.splitlines(True), delimiter=separator, skipinitialspace=True)
    return [cells for row in rows if any(cells := [cell.strip() for cell in row])]


def _split_rows(rows: list[list[str]]) -> int:
    return sum(len(row) > 1 for row in rows)


def _is_heading(row: Sequence[str], spare: bool) -> bool:
    """A class may be called "tag", so one such word counts only where there is a row to `spare`."""
    patterns = _INDEX_HEADING, *_NAME_HEADINGS
    known = sum(any(pattern.fullmatch(_letters(cell)) for pattern in patterns) for cell in row)
    return known >= (1 if spare else 2) and not any(_NUMBER.fullmatch(cell) for cell in row)


def _split_heading(rows: list[list[str]], classes: int) -> tuple[list[str], list[list[str]]]:
    for number, row in enumerate(rows[: max(len(rows) - classes, 1)]):
        below = rows[number + 1 :]
        above_numbers = len(below) == classes > 1 and any(  # a heading in any language
            _Column("", cells).numbers and not _NUMBER.fullmatch(top)
            for top, *cells in zip_longest(row, *below, fillvalue="")
        )
        unnamed_series = len(below) == classes and row in (["0"], ["", "0"])  # as pandas writes one
        if _is_heading(row, len(below) >= classes) or above_numbers or unnamed_series:
            return row, below
    return [], rows


def _name_column(columns: list[_Column]) -> _Column:
    texts = [column for column in columns if column.is_text]
    for pattern, candidates in zip(_NAME_HEADINGS, (columns, texts), strict=True):
        for column in candidates:
            if pattern.fullmatch(column.heading):
                return column
    texts = [column for column in texts if not _INDEX_HEADING.fullmatch(column.heading)] or texts
    if not texts:
        raise ValueError("expected a column of names; if they are numbers, head it 'name'")
    texts = [column for column in texts if not all(re.search(r"\d", cell) for cell in column.cells)] or texts  # codes
    return max(texts, key=lambda column: len(set(column.cells) - {""}))


def _indices(columns: list[_Column], leading: _Column) -> list[int] | None:
    """None: the rows are in order. A column that is headed as the index wins over the one that pandas adds."""
    for column in columns:
        is_index = column is leading or _INDEX_HEADING.fullmatch(column.heading)
        if is_index and 0 < len(column.others) < len(column.cells):
            raise ValueError(f"expected whole numbers as indices, got {column.others[0][:40]!r}")
    numeric = [(column, numbers) for column in columns if (numbers := column.numbers)]
    headed = [numbers for column, numbers in numeric if _INDEX_HEADING.fullmatch(column.heading)]
    unheaded = [(column, numbers) for column, numbers in numeric if not _TALLY_HEADING.fullmatch(column.heading)]
    others = [numbers for column, numbers in unheaded if column is leading or _counts(numbers)]
    candidates = headed or others
    orders = {tuple(sorted(range(len(numbers)), key=numbers.__getitem__)) for numbers in candidates}
    if len(orders) > 1:
        raise ValueError("two columns number the classes in different orders; head only the right one 'index'")
    rising = all(numbers == sorted(set(numbers)) for numbers in candidates)  # ids with gaps, such as COCO's
    return None if rising else candidates[0]
