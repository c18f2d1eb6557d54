"""A run's folder: its settings and its checkpoint. One run owns it, and no other ever writes there."""

import contextlib
import functools
import pickle
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from pydantic import BaseModel

from ..common.files import atomic_file, check_format
from .errors import BadRun
from .files import RECORD, read_record, write_record
from .settings import RunSettings

RECORD_VERSION, CHECKPOINT_VERSION = 2, 1
CHECKPOINT = "checkpoint.pt"
CURVES = "curves"
CACHE = "cache"  # whatever a task can make again; it goes when the run ends
_LOCK = ".lock"


class RunRecord(BaseModel):
    format_version: int = RECORD_VERSION
    settings: RunSettings


@contextlib.contextmanager
def claimed(folder: Path, given: RunSettings, resume: bool, processes: int) -> Iterator[RunSettings]:
    """Hold the folder, and give the settings of the run in it."""
    if resume and not (folder / RECORD).is_file():
        raise BadRun(f"expected a run to resume in {folder}, but it has no {RECORD}; check --out, or drop --resume")
    if not resume:
        _check_unused(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise BadRun(f"another process is training in {folder}; stop it first, or choose another --out") from None
    with lock:
        if resume:
            record = read_record(folder / RECORD, RunRecord, RECORD_VERSION, "a run's record")
            yield record.settings.resumed_with(given).model_copy(update={"format1": record.format_version == 1})
            return
        _check_unused(folder)  # a run that held the lock may have come and gone
        given = given.model_copy(update={"processes": processes})
        write_record(folder / RECORD, RunRecord(settings=given))
        try:
            yield given
        except Exception:
            if not (folder / CHECKPOINT).exists():  # nothing was learnt, so the corrected command may use the folder
                for name in CURVES, CACHE:
                    shutil.rmtree(folder / name, ignore_errors=True)
                (folder / RECORD).unlink()
            raise


def _check_unused(folder: Path) -> None:
    if (folder / RECORD).exists():
        raise BadRun(f"{folder} already holds a run; pass --resume to continue it, or choose another --out")
    if folder.exists() and (not folder.is_dir() or any(path.name != _LOCK for path in folder.iterdir())):
        raise BadRun(f"expected a new or empty folder for the run, but {folder} is in use; choose another --out")


def save_checkpoint(folder: Path, state: dict[str, Any]) -> None:
    try:
        with atomic_file(folder / CHECKPOINT) as partial, partial.open("wb") as file:
            torch.save({"format_version": CHECKPOINT_VERSION, **state}, file)
    except (OSError, RuntimeError) as error:  # torch's writer may wrap the one in the other
        cause = getattr(error, "strerror", None) or getattr(error.__context__, "strerror", error)
        raise BadRun(f"cannot write {folder / CHECKPOINT}: {cause}; fix that, then pass --resume") from error


def began_on(folder: Path) -> Callable[[str], bool]:
    """Says whether a fingerprint is the checkpoint's. Without a checkpoint, any is."""
    stored = functools.cache(lambda: (load_checkpoint(folder) or {}).get("fingerprint"))
    return lambda fingerprint: stored() in (fingerprint, None)


def load_checkpoint(folder: Path) -> dict[str, Any] | None:
    path = folder / CHECKPOINT
    if not path.exists():
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
        raise BadRun(f"{path} is damaged or not a checkpoint; restore it from a copy, or start a new run") from error
    check_format(path, state, CHECKPOINT_VERSION, BadRun)
    return state
