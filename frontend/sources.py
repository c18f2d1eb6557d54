"""Image files, and the folders that hold them."""

import logging
import os
import select
import stat
from collections.abc import Callable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from ..common.errors import ImageTooLarge, UnreadableFile, UnsupportedImage
from .formats.signatures import SIGNATURE_BYTES, identify
from .limits import MAX_BYTES

if TYPE_CHECKING:  # the command line imports this module before it prints its help
    import numpy as np
    from PIL import Image

log = logging.getLogger(__name__)
File = str | os.PathLike[str] | bytes | bytearray | memoryview
type Source = File | BinaryIO | Image.Image | np.ndarray
IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .webp .avif .heic .heif .hif .gif .bmp .tif .tiff".split()  # noqa: SIM905
)
_OTHER_IMAGE_SUFFIXES = frozenset(  # most camera raw files start as a TIFF does
    ".3fr .arw .cr2 .cr3 .dng .iiq .nef .nrw .orf .pef .raf .rw2 .sr2 .srw .ico .jp2 .jxl .psd .svg".split()  # noqa: SIM905
)
PIPE_SECONDS = 5  # for which a pipe may have no writer


class Skipped(StrEnum):
    """Why something in a folder is not among its images."""

    HIDDEN = "hidden"
    NOT_IMAGE = "not an image"
    UNSUPPORTED = "unsupported format"
    SPECIAL = "not a regular file"
    BROKEN_LINK = "broken link"
    REPEATED = "folder already searched"
    UNLISTED = "unreadable folder"


OnSkip = Callable[[Path, Skipped], None]


class StablePath(str):
    """The path of a file that its giver will not reuse, so that a worker may read it later."""


def encoded(source: File) -> bytes | bytearray | memoryview:
    if isinstance(source, bytes | bytearray | memoryview):
        return source
    try:
        path = Path(os.fsdecode(source))
        status = path.stat()
        if status.st_size > MAX_BYTES:
            raise _too_large()
        with _open_pipe(path) if stat.S_ISFIFO(status.st_mode) else path.open("rb") as file:
            return read_all(file, os.fstat(file.fileno()).st_size)
    except (OSError, ValueError) as error:  # the second for a name that no file can have
        raise UnreadableFile(f"cannot read {os.fspath(source)!r}: {getattr(error, 'strerror', error)}") from error


def read_all(file: BinaryIO, expected: int = 0) -> bytes:
    """To its end, or just past the limit. A stream may give less than it is asked for."""
    pieces, size = [], 0
    while size <= MAX_BYTES and (piece := file.read(min(max(expected - size, 1 << 16), MAX_BYTES + 1 - size))):
        pieces.append(piece)
        size += len(piece)
    if size > MAX_BYTES:
        raise _too_large()
    return b"".join(pieces)


def _too_large() -> ImageTooLarge:
    return ImageTooLarge(f"the file is larger than {MAX_BYTES >> 20} MiB; save it smaller")


def _open_pipe(path: Path) -> BinaryIO:
    """A plain `open` would wait for ever for a writer. Without one, this reads as empty."""
    if os.name != "posix":
        return path.open("rb")
    file = os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")
    waiting = select.poll()
    waiting.register(file, select.POLLIN)
    waiting.poll(1000 * PIPE_SECONDS)
    os.set_blocking(file.fileno(), True)
    return file


def why_not_image(path: Path) -> Skipped | None:
    """By content. A file that is named as an image, or cannot be opened, counts as one, so that its error is seen."""
    suffix = path.suffix.lower()
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return Skipped.SPECIAL
        if suffix in _OTHER_IMAGE_SUFFIXES or suffix not in IMAGE_SUFFIXES:
            with path.open("rb") as file:
                kind = identify(memoryview(file.read(SIGNATURE_BYTES)))
            return Skipped.UNSUPPORTED if kind == "TIFF" and suffix in _OTHER_IMAGE_SUFFIXES else None
    except UnsupportedImage:
        return Skipped.UNSUPPORTED if suffix in _OTHER_IMAGE_SUFFIXES else Skipped.NOT_IMAGE
    except OSError:
        if suffix not in IMAGE_SUFFIXES and is_broken_link(path):
            return Skipped.BROKEN_LINK
    return None


def is_broken_link(path: Path) -> bool:
    return os.path.islink(path) and not os.path.exists(path)  # noqa: PTH110, PTH114 (before 3.14, `Path`'s can raise)


def _warn(path: Path, reason: Skipped) -> None:
    if reason is Skipped.UNLISTED:
        log.warning("skipped %r: %s", str(path), reason)


def images_under(folder: Path, on_skip: OnSkip = _warn) -> Iterator[Path]:
    """Every image file below `folder`, in name order. Links are followed, but no folder is searched twice."""
    root = Path(os.path.realpath(folder))
    searched = {root, *root.parents}

    def is_new(path: Path) -> bool:
        real = Path(os.path.realpath(path))
        if path.is_symlink() and real.is_relative_to(root) and not any(map(_is_hidden, real.relative_to(root).parts)):
            return False  # its files get their real names
        return real not in searched and not searched.add(real)

    def unlisted(error: OSError) -> None:
        on_skip(Path(error.filename), Skipped.UNLISTED)

    for parent, folders, files in os.walk(folder, onerror=unlisted, followlinks=True):
        for name in sorted(files):
            path = Path(parent, name)
            if reason := Skipped.HIDDEN if _is_hidden(name) else why_not_image(path):
                on_skip(path, reason)
            else:
                yield path
        names, folders[:] = sorted(folders), []
        for name in names:
            if _is_hidden(name) or not is_new(Path(parent, name)):
                on_skip(Path(parent, name), Skipped.HIDDEN if _is_hidden(name) else Skipped.REPEATED)
            else:
                folders.append(name)


def _is_hidden(name: str) -> bool:
    return name.startswith(".")
