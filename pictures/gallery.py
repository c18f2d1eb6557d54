"""The folder that `dcformer detect --draw` writes, with the same subfolders as the source images have."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from ..frontend.decoding import decode
from ..runtime.results import Detections
from .boxes import draw_objects

SUFFIX = ".boxes.jpg"  # so that a picture never takes its source's place, in whatever folder
SHORT_SIDE = 1536  # pixels; a larger photo is reduced
LONGEST_STEM = 200  # bytes, of the 255 that a file's name may have


class Gallery:
    def __init__(self, folder: Path, given: Sequence[Path]) -> None:
        """`given` are the files and folders that the pictures will come from."""
        folder.mkdir(parents=True, exist_ok=True)
        self.given = set(given)
        self._folder = folder.resolve()
        self._taken = {path.resolve() for path in given}

    def holds(self, file: Path) -> bool:
        """Whether an earlier run drew it."""
        return file.name.endswith(SUFFIX) and file.resolve().is_relative_to(self._folder)

    def add(self, source: Path, answer: Detections) -> None:
        picture, _ = decode(source, SHORT_SIDE)
        draw_objects(picture, answer)
        root = next((parent for parent in source.parents if parent in self.given), source.parent)
        folder = self._folder / (source.parent.relative_to(root) if source not in self.given else "")
        stem = source.stem.encode(errors="surrogateescape")[:LONGEST_STEM].decode(errors="ignore")
        names = (f"{stem}{f'-{number}' * (number > 1)}{SUFFIX}" for number in count(1))
        target = next(folder / name for name in names if folder / name not in self._taken)
        self._taken.add(target)
        folder.mkdir(parents=True, exist_ok=True)
        picture.save(target, quality=90)
