"""The cache folder, checksums, format versions, and files and folders that appear whole or not at all."""

import contextlib
import errno
import functools
import hashlib
import logging
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Buffer, Callable, Iterator
from pathlib import Path

import platformdirs

from .errors import DCFormerError, ExportFailed, FolderInUse

log = logging.getLogger(__name__)
_LARGE_BYTES = 16 << 20
_checksums: dict[tuple[object, ...], str] = {}
_STORAGE_FAULTS = [
    os.strerror(getattr(errno, name))
    for name in ("EROFS", "EACCES", "EPERM", "ENOSPC", "EDQUOT", "EFBIG", "ENOTDIR", "EISDIR", "EEXIST", "ENOENT")
]


class CacheUnwritable(DCFormerError):
    code = "cache_unwritable"


def cache_folder() -> Path:
    """Where models and compiled kernels are kept between runs."""
    try:
        return Path(os.environ.get("DCFORMER_CACHE") or platformdirs.user_cache_dir("dcformer")).expanduser()
    except RuntimeError:  # this user has no home: nothing can be made here, so the temporary cache takes over
        return Path(os.devnull, "no-home")


def find_in_cache(name: Path) -> Iterator[Path]:
    """Each copy of a file or folder: in the cache, in the one that an image comes with, and in the temporary one."""

    def caches() -> Iterator[Path]:
        yield cache_folder()
        if built_in := os.environ.get("DCFORMER_READONLY_CACHE"):
            yield Path(built_in)
        with contextlib.suppress(OSError):
            yield _temporary_cache(create=False)

    return (cache / name for cache in caches() if os.access(cache / name, os.R_OK))


def write_in_cache[T](write: Callable[[Path], T], usual: Path | None = None) -> T:
    """Call `write` with the cache, or with `usual`. If that is read-only or full, call it with the temporary cache."""
    usual = usual or cache_folder()
    try:
        return write(usual)
    except Exception as error:
        if not (cause := _storage_fault(error)):
            raise
    try:
        temporary = _temporary_cache(create=True)
        warn_once(f"cannot write to {usual} ({cause}), so {temporary} takes its place")
        return write(temporary)
    except Exception as error:
        if not _storage_fault(error):
            raise
        raise CacheUnwritable(
            f"cannot write to {usual} ({cause}) or to a temporary folder; fix that, or set DCFORMER_CACHE or TMPDIR"
        ) from error


def writable_cache_folder(name: str) -> Path:
    """For a library that writes its own files: a folder of the cache, or of the temporary one if only that will do."""

    def tried(cache: Path) -> Path:
        (cache / name).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache / name) as file:
            file.write(bytes(1 << 16))
        return cache / name

    try:
        return write_in_cache(tried)
    except CacheUnwritable:
        return cache_folder() / name


def _temporary_cache(*, create: bool) -> Path:
    """Kernels are code, and anyone can make a folder of this name, so it has to be this user's alone."""
    user = os.getuid() if os.name == "posix" else None  # Windows gives each user a temporary folder
    name = hashlib.sha256(repr((user, cache_folder().absolute())).encode()).hexdigest()[:12]
    folder = Path(tempfile.gettempdir(), f"dcformer-cache-{name}")
    if create:
        folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if user is not None and (found.st_uid != user or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o022):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), folder)
    return folder


def _storage_fault(error: Exception) -> str | None:
    """By its words, since a child process and the libraries written in Rust give no errno."""
    words = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
    return next((fault for fault in _STORAGE_FAULTS if fault in words), None)


@functools.cache
def warn_once(message: str) -> None:
    log.warning("%s", message)


def checksum(path: Path) -> str:
    """A large file is read once while it stays the same. A small one can change again within its timestamp's tick."""
    with path.open("rb") as file:
        found = os.fstat(file.fileno())
        state = path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        digest = _checksums.get(state) or hashlib.file_digest(file, "sha256").hexdigest()
    if found.st_size >= _LARGE_BYTES:
        _checksums[state] = digest
    return digest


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
