"""Lists the images that the first release would have used, so that its runs resume on the same data.

Such a run has `format_version` 1 in its `run.json`. Later versions read more kinds of image.
"""

import io
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, combinations, islice
from pathlib import Path

from PIL import PngImagePlugin

from ...common.errors import ImageError
from ...frontend.formats.pillow import translated_errors
from ...frontend.image import probe
from ...frontend.sources import encoded
from .folders import is_hidden, named_as_image

_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".heic", ".heif"})
_KINDS = ("JPEG", "PNG", "WebP", "HEIC")
_MOST_TRIED = 256


def images(folder: Path, strays: dict[Path, str]) -> list[Path]:
    """By their names, and through no link to a folder."""
    found = []
    for path in sorted(folder.iterdir()):
        if is_hidden(path) or (path.is_dir() and path.is_symlink()):
            strays[path] = "hidden, or a link to a folder"
        elif path.is_dir():
            found += images(path, strays)
        elif path.suffix.lower() in _SUFFIXES or named_as_image(path):
            found.append(path)
        else:
            strays[path] = "not named as an image"
    return found


def as_begun[Data](
    files: Iterable[Path], without: Callable[[set[Path]], Data], is_the_same: Callable[[Data], bool]
) -> Data:
    """The data `without` the files that the run could not read. Where that is in doubt, its fingerprint decides."""
    verdicts = {path: _was_refused(path) for path in files}
    refused = {path for path, verdict in verdicts.items() if verdict}
    doubtful = [path for path, verdict in verdicts.items() if verdict is None]
    likeliest = without(refused.union(doubtful))
    if not doubtful or is_the_same(likeliest):
        return likeliest
    others = (without(refused.union(some)) for some in islice(_subsets(doubtful), _MOST_TRIED))
    return next(filter(is_the_same, others), likeliest)


def _subsets(paths: list[Path]) -> Iterator[tuple[Path, ...]]:
    return chain.from_iterable(combinations(paths, size) for size in range(len(paths)))


def _was_refused(path: Path) -> bool | None:
    """None for a JPEG without its end marker, which was refused if it lacked any of its picture too."""
    try:
        data = bytes(encoded(path))
        kind = probe(data).kind
        if kind == "PNG":
            with translated_errors(kind):  # Pillow's limit on metadata applied
                PngImagePlugin.PngImageFile(io.BytesIO(data)).load()
    except ImageError:
        return True
    if kind == "JPEG" and data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
        return None
    return kind not in _KINDS
