"""The cache folder, checksums, format versions, and files and folders that appear whole or not at all."""

import contextlib
import hashlib
import os
import secrets
import shutil
from collections.abc import Buffer, Iterator
from pathlib import Path

import platformdirs

from .errors import DCFormerError, ExportFailed, FolderInUse


def cache_folder() -> Path:
    """Where models and compiled kernels are kept between runs."""
    return Path(os.environ.get("DCFORMER_CACHE") or platformdirs.user_cache_dir("dcformer")).expanduser()


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_format(path: Path, fields: object, newest: int, error: type[DCFormerError]) -> None:
    """Refuse what was read from `path` unless its `format_version` is one that this release reads."""
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if type(version) is not int or version < 1:
        raise error(f"{path} is damaged or not ours: expected a format_version from 1 to {newest}, got {version!r}")
    if version > newest:
        raise error(f"{path} has format {version}, newer than {newest}; upgrade dcformer")


@contextlib.contextmanager
def atomic_file(path: Path, *, sole_writer: bool = True) -> Iterator[Path]:
    """Give a file beside `path` to write, and rename it to `path` at the end.

    A sole writer reuses one name, so that a run that was killed leaves no file behind for long.
    """
    partial = path.with_name(f".{path.name}{'' if sole_writer else secrets.token_hex(4)}.partial")
    try:
        yield partial
        _publish(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: Buffer, *, sole_writer: bool = True) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path, sole_writer=sole_writer) as partial:
        partial.write_bytes(content)


@contextlib.contextmanager
def atomic_folder(target: Path) -> Iterator[Path]:
    """Give a folder beside `target` to write in, and rename it at the end. Other writers wait their turn."""
    target = target.resolve()
    partial = target.with_name(f".{target.name}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _locked(target.with_name(f".{target.name}.lock")):
            if target.exists() and (not target.is_dir() or any(target.iterdir())):
                raise FolderInUse(f"{target} already exists; remove it or choose another folder")
            shutil.rmtree(partial, ignore_errors=True)  # a writer that was killed left it
            partial.mkdir()
            try:
                yield partial
                _publish(partial, target)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        raise ExportFailed(
            f"cannot write {target}: {error.strerror or error}; fix that or use another folder"
        ) from error


def _publish(partial: Path, target: Path) -> None:
    for path in partial.iterdir() if partial.is_dir() else [partial]:
        with path.open("rb+") as file:  # or a power cut could leave the new name on an empty file
            os.fsync(file.fileno())
    partial.replace(target)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """filelock leaves its file behind, but takes no lock on one that has been removed."""
    from filelock import FileLock

    with FileLock(path):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Windows removes no open file
                path.unlink()
