"""Where a job's rows go: to a folder of parts, or to one file that is written from a hidden folder of them."""

import json
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..common.errors import BadOption
from ..common.files import atomic_file, checksum, write_atomically
from ..runtime.tasks.table import TASKS
from . import spreadsheet
from .cluster import CannotScale
from .job import Format, Job

log = logging.getLogger(__name__)
_FORMATS: dict[str, Format] = {".csv": "csv", ".jsonl": "jsonl", ".parquet": "parquet"}
_OTHER_FILES = ".json", ".ndjson", ".tsv", ".txt", ".xls", ".xlsx", ".ods", ".gz"  # nobody means a folder by these
_CHECKSUMS = "_checksums"  # of the file as the job last wrote it


@dataclass(frozen=True)
class Output:
    path: Path
    format: Format
    is_file: bool = False

    @classmethod
    def at(cls, path: Path, asked: Format | None, job: Job) -> Self:
        """A folder that exists stays one, whatever its name."""
        suffix = path.suffix.lower()
        named = _FORMATS.get(suffix)
        if path.is_dir():
            if asked == "csv":
                raise BadOption(f"a CSV is one file, and {path} is a folder; give another name")
            if named == "csv" and not asked:
                log.warning("%r is a folder, so it gets JSON Lines; for a CSV file, give another name", str(path))
            return cls(path, asked or ("parquet" if named == "parquet" else "jsonl"))
        kind = asked or named or "jsonl"
        is_file = kind == "csv" or named == kind == "jsonl"
        if (named and named != kind) or (suffix in _OTHER_FILES and not is_file):
            raise BadOption(f"cannot write {kind} to a {suffix} file; end the name in .csv, .jsonl or .parquet")
        if path.exists() and not (is_file and path.is_file()):
            raise BadOption(f"{path} exists, and is not a {'plain file' if is_file else 'folder'}; give another name")
        if kind == "csv" and job.options.get("masks"):
            raise BadOption("masks are too long for a spreadsheet's cells; end the name in .jsonl or .parquet")
        return cls(path, kind, is_file)

    @property
    def is_new(self) -> bool:
        """Whether it is a file that does not exist. Whoever removed one does not want its rows back."""
        return self.is_file and not self.path.exists()

    @property
    def folder(self) -> Path:
        """Of the parts."""
        file = self.path.resolve()
        return file.with_name(f".{file.name}.job") if self.is_file else self.path

    def check_unchanged(self) -> list[str]:
        """Only a file that the job wrote itself may be replaced. Gives its checksum, if there is one."""
        if not self.is_file or self.is_new or not self.path.stat().st_size:
            return []
        record, found = self.folder / _CHECKSUMS, checksum(self.path)
        if not record.exists():
            raise CannotScale(f"{self.path} already exists; move or remove it, or give another --out")
        if found not in record.read_text().split():
            raise CannotScale(f"{self.path} has been edited since the job wrote it; move or remove it, and run again")
        return [found]

    def write(self, lines: Callable[[], Iterable[bytes]], task: str) -> None:
        """Replace the file with one that holds these rows."""
        with atomic_file(self.path.resolve()) as partial:
            if self.format == "csv":
                answered = next((row for row in map(json.loads, lines()) if "code" not in row), {})
                spreadsheet.write(partial, lines(), TASKS[task].result, answered)
            else:
                with partial.open("wb") as file:
                    file.writelines(lines())
            either = checksum(partial), *self.check_unchanged()  # since a kill may come before the rename or after
            write_atomically(self.folder / _CHECKSUMS, "\n".join(either).encode())
