"""A CSV of images and their labels.

Its header names a column of paths, and either one of labels or one of 0s and 1s for each label. An image has several
labels where it has several rows, or where a cell lists them.
"""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from ..errors import BadData

_PATH = ("path", "filepath", "imagepath", "file", "filename", "image")
_LABEL = ("label", "labels", "class", "classes", "category", "tag", "tags")
_LISTS = ("labels", "classes", "tags")  # only here does a comma separate labels, since a name may hold one
_SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
_TITLE_ROWS = 20  # that may come before the header

Labelled = dict[Path, set[str]]
Row = tuple[int, list[str]]  # with its line's number


@dataclass
class LabelFile:
    train: Labelled = field(default_factory=dict)
    val: Labelled = field(default_factory=dict)
    strays: dict[Path, str] = field(default_factory=dict)  # what is passed over, with the reason
    why_multi_label: str | None = None  # None: each image has one class


def read_label_file(file: Path) -> LabelFile:
    """Paths are absolute, or start from the file's folder."""
    header, rows = _table(file)
    keys, found, missing = list(map(_key, header)), LabelFile(), []
    path_at, label_at, split_at = (_column(file, keys, names) for names in (_PATH, _LABEL, ("split",)))
    flags = [at for at, name in enumerate(header) if name and at not in (path_at, split_at)] * (label_at is None)
    for line, cells in rows:
        where = f"line {line} of {file}"
        if any(cells[len(header) :]):
            raise BadData(f"{where} has more cells than the header; write several labels in one cell, as cat|dog")
        cell: dict[int | None, str] = dict(enumerate(cells))
        if not (name := cell.get(path_at, "")):
            raise BadData(f"{where} has no path; add it, or remove the line")
        path = _located(file.parent, name)
        if not path.is_file():
            found.strays[path] = f"{where} names it, but there is no such file"
            missing.append(f"{name[:200]!r} on line {line}")
            continue
        if label_at is None:
            labels = {header[at] for at in flags if _flag(cell.get(at, ""), header[at], where)}
        else:
            separators = "[;|,]" if keys[label_at] in _LISTS else "[;|]"
            labels = {label.strip() for label in re.split(separators, cell.get(label_at, ""))} - {""}
        if (split := _SPLITS.get(cell.get(split_at, "").lower() or "train")) is None:
            raise BadData(f"expected the split on {where} to be train, val or test, got {cell[split_at][:40]!r}")
        if split != "test":
            own = (found.val if split == "val" else found.train).setdefault(path, set())
            own.update(unicodedata.normalize("NFC", label) for label in labels)
            if len(own) > 1 or (flags and not own):
                found.why_multi_label = found.why_multi_label or f"{name!r} has {len(own)} labels on line {line}"
    if 10 * len(missing) > len(rows):
        raise BadData(
            f"{len(missing)} of the {len(rows)} files that {file} names do not exist, such as {missing[0]}; "
            "a path is absolute, or starts from the CSV's folder"
        )
    _check_labels(file, found)
    return found


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _table(file: Path) -> tuple[list[str], list[Row]]:
    """The header, and the rows below it."""
    try:
        text = file.read_text("utf-8-sig")
        for delimiter in ",;\t":
            rows = _rows(text, delimiter)
            for _, header in islice(rows, _TITLE_ROWS):
                if sum(map(bool, header)) > 1 and set(map(_key, header)) & set(_PATH):
                    return header, [row for row in rows if row[1] != header]
    except UnicodeDecodeError:
        raise BadData(f"expected a folder or a CSV in UTF-8, and {file} is neither; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise BadData(f"cannot read {file} as CSV: {error}") from None
    raise BadData(f"{file} has no header that names a column of paths; make its first line path,label")


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield reader.line_num, cells


def _column(file: Path, keys: Sequence[str], names: Sequence[str]) -> int | None:
    places = [at for at, key in enumerate(keys) if key in names]
    if len(places) > 1:
        raise BadData(f"{file} has both the columns {keys[places[0]]} and {keys[places[1]]}; rename the one not meant")
    return places[0] if places else None


def _located(folder: Path, name: str) -> Path:
    """A list that was made on Windows has backslashes."""
    return folder / (name if (folder / name).is_file() else name.replace("\\", "/"))


def _flag(cell: str, column: str, where: str) -> bool:
    if cell.lower() not in _FLAGS:
        raise BadData(
            f"expected 0 or 1 under {column[:40]!r} on {where}, got {cell[:40]!r}; "
            "if that column holds the labels, name it label"
        )
    return _FLAGS[cell.lower()]


def _check_labels(file: Path, found: LabelFile) -> None:
    known = set[str]().union(*found.train.values())
    spellings: dict[str, str] = {}
    for label in sorted(known):
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            raise BadData(f"{file} has both the labels {other!r} and {label!r}; spell them alike, or rename one")
    if len(known) < (1 if found.why_multi_label else 2):
        raise BadData(f"expected at least two labels to train on in {file}, got {sorted(known) or 'none'}")
    if unknown := sorted(set[str]().union(*found.val.values()) - known):
        raise BadData(f"{file} has the label {unknown[0]!r} in the split val alone; give it images to train on")
