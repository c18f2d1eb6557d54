"""A job's results: a folder of whole files, from which an interrupted job carries on.

One process writes, under a lock, and a part appears by a rename. A row that is out of date is removed before its file
is answered again, so a file has a row in one part or in none. Beside each part are the stamps of its files.
"""

import contextlib
import importlib
import itertools
import json
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..common.extras import naming_the_extra
from ..common.files import checksum, write_atomically
from ..frontend.sources import is_broken_link
from ..models.presets import PRESETS
from ..runtime.bundle.folder import MANIFEST, Bundle
from ..runtime.tasks.table import TASKS
from .cluster import CannotScale
from .job import Format, Job
from .output import Output

FORMAT_VERSION = 1
RECORD, LOCK = "_job.json", "_lock"  # readers of data sets pass over names that start so
_BEGAN = "began"  # in the record, in nanoseconds
MAX_PART_BYTES = 64 << 20
PART_SECONDS = 1, 300  # between these, a tenth of the time so far: little is lost, and a long job has few files


def stamp_of(path: str) -> str | None:
    """What tells whether a file has changed. Empty if there is no regular file, and None if that cannot be told now."""
    try:
        status = Path(path).stat()
    except (FileNotFoundError, NotADirectoryError):
        return None if any(map(is_broken_link, Path(path).parents)) else ""  # such a link may await its disk
    except OSError:
        return None
    # A copy may keep the size and the time of modification, but never the time of change.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" if stat.S_ISREG(status.st_mode) else ""


def _changed_at(stamp: str) -> int:
    return int(stamp.rpartition(" ")[2])


class Parts:
    def __init__(self, folder: Path, kind: Format, job: Job, began: int) -> None:
        self.rows = self.errors = self._number = 0
        self._folder, self._kind, self._job, self._began = folder, kind, job, began

    def prune(self, stamps: Mapping[str, str | None], is_gone: Callable[[str], bool]) -> set[str]:
        """Remove the rows that are out of date, and give the paths of the rest.

        `stamps` has the files of this run. `is_gone` is asked about any other path.
        """
        done: set[str] = set()
        for file in self._files():
            self._number = int(file.stem[5:])
            rows, earlier = self._read(file)
            kept = []
            for path, code in rows:
                if path in stamps:
                    keep = code is None and self._is_current(earlier.get(path), stamps[path])
                else:
                    keep = not is_gone(path)
                kept.append(keep and path not in done)
                if kept[-1]:
                    done.add(path)
                    self.errors += code is not None
            if not all(kept) or self._lacks_columns(file):
                self._keep(file, kept)
        self.rows = len(done)
        return done

    def sorted_lines(self) -> Iterator[bytes]:
        """The rows of a job in JSON Lines, in the order of their paths. Only the paths are held in memory."""
        places: list[tuple[str, Path, int]] = []
        for file in self._files():
            with file.open("rb") as opened:
                while line := opened.readline():
                    places.append((json.loads(line)["path"], file, opened.tell() - len(line)))
        for file, run in itertools.groupby(sorted(places), lambda place: place[1]):
            with file.open("rb") as opened:
                for *_, start in run:
                    opened.seek(start)
                    yield opened.readline()

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob(f"part-{'[0-9]' * 6}.{self._kind}"))

    def _lacks_columns(self, file: Path) -> bool:
        if self._kind == "jsonl":
            return False
        from . import parquet

        return parquet.lacks_columns(file, self._job.task)

    def _is_current(self, earlier: str | None, now: str | None) -> bool:
        if now is None:
            return True
        if earlier is None:  # the first release kept no stamps
            return bool(now) and _changed_at(now) < self._began
        return bool(now) and now == earlier

    def extend(self, lines: Iterable[str], stamps: Mapping[str, str | None]) -> None:
        """Store rows as they come. Those in hand are stored however this ends."""
        waiting: list[str] = []
        size, start = 0, time.monotonic()
        due = start + PART_SECONDS[0]
        try:
            for line in lines:
                waiting.append(line)
                size += len(line)
                if size > MAX_PART_BYTES or time.monotonic() > due:
                    part, waiting, size = waiting, [], 0  # first, so that an interrupt cannot store them twice
                    self._write(part, stamps)
                    now = time.monotonic()
                    due = now + min(max((now - start) / 10, PART_SECONDS[0]), PART_SECONDS[1])
        finally:
            if waiting:
                self._write(waiting, stamps)

    def _write(self, lines: list[str], stamps: Mapping[str, str | None]) -> None:
        rows = [_summary(json.loads(line)) for line in lines]
        if self._kind == "jsonl":
            content = "\n".join([*lines, ""]).encode()
        else:
            from . import parquet

            content = parquet.encode(lines, self._job.task)
        self._number += 1
        file = self._folder / f"part-{self._number:06}.{self._kind}"
        write_atomically(_stamps_of(file), json.dumps({path: stamps[path] or "" for path, _ in rows}).encode())
        write_atomically(file, content)
        self.rows += len(rows)
        self.errors += sum(code is not None for _, code in rows)

    def _keep(self, file: Path, kept: list[bool]) -> None:
        if not any(kept):
            file.unlink()
            _stamps_of(file).unlink(missing_ok=True)
        elif self._kind == "jsonl":
            write_atomically(file, b"\n".join([*itertools.compress(_lines(file), kept), b""]))
        else:
            from . import parquet

            write_atomically(file, parquet.filtered(file, kept, self._job.task))

    def _read(self, file: Path) -> tuple[list[tuple[str, str | None]], dict[str, str]]:
        """Each row's path and error code, and the stamps."""
        try:
            if self._kind == "jsonl":
                rows = map(json.loads, _lines(file))
            else:
                from . import parquet

                rows = parquet.read(file, ["path", "code"])
            stamps = dict(json.loads(_stamps_of(file).read_bytes())) if _stamps_of(file).exists() else {}
            return list(map(_summary, rows)), stamps
        except (ValueError, KeyError, TypeError) as error:
            raise CannotScale(f"{file} is damaged; remove it, and its files will be answered again") from error


def _summary(row: dict[str, Any]) -> tuple[str, str | None]:
    return row["path"], row.get("code")


def _lines(file: Path) -> list[bytes]:
    return [line for line in file.read_bytes().splitlines() if line.strip()]


def _stamps_of(part: Path) -> Path:
    return part.with_name(f"_{part.stem}.stamps")


@contextlib.contextmanager
def open_parts(out: Output, job: Job, bundle: Bundle) -> Iterator[Parts]:
    folder, kind = out.folder, "jsonl" if out.is_file else out.format
    if kind == "parquet":
        with naming_the_extra("Parquet"):  # before any work is done
            importlib.import_module("pyarrow")
    record = {
        "format_version": FORMAT_VERSION,
        "format": kind,
        "task": job.task,
        "model": bundle.name,
        "manifest": checksum(bundle.folder / MANIFEST),
        **job.options,
    }
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / RECORD).exists() and {file.name for file in folder.glob("[!.]*")} - {LOCK}:
        raise CannotScale(f"{folder} holds other files; give --out a new or empty folder")
    try:
        held = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise CannotScale(f"another job is writing to {out.path}; wait for it, or give another --out") from None
    with held:
        yield Parts(folder, kind, job, _claim(out, job, record))


def _claim(out: Output, job: Job, record: dict[str, Any]) -> int:
    """Rows that answer different questions must not mix. Gives the time at which the job began."""
    file = out.folder / RECORD
    if not file.exists():
        write_atomically(file, json.dumps(record).encode())
    try:
        earlier = dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise CannotScale(f"{file} is damaged; give another --out") from error
    began_with = TASKS[job.task].options().model_dump(mode="json") | earlier  # an option may be newer than the job
    changed = [key for key, value in record.items() if began_with.get(key) != value]
    has_rows_to_keep = not out.is_new and any(out.folder.glob("part-*"))
    if changed and not has_rows_to_keep and "format_version" not in changed:
        for stale in (*out.folder.glob("part-*"), *out.folder.glob("_part-*"), file):
            stale.unlink()
        return _claim(out, job, record)
    is_preset = job.model is None or job.model in PRESETS  # which each release builds anew
    for key in changed:
        if not (is_preset and key == "manifest"):
            raise CannotScale(
                f"{out.path} holds a job whose {key} is {began_with.get(key)!r}, not {record[key]!r}; "
                "repeat its options to resume it, remove it, or give another --out"
            )
    if _BEGAN not in earlier:  # in the record, since a copy of the folder gets new times
        earlier[_BEGAN] = file.stat().st_mtime_ns
        write_atomically(file, json.dumps(earlier, indent=2).encode())
    return earlier[_BEGAN]
