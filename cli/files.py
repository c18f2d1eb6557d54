"""What `classify` and `detect` share: from paths to answers, each printed as it comes."""

import itertools
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from ..common.errors import ImageError, UnreadableFile
from ..common.text import printable
from ..frontend.formats.signatures import NAMES
from ..frontend.sources import Skipped, StablePath, images_under
from ..jobs.job import row
from ..runtime.results import Answer
from .terminal import complain

PathsArgument = Annotated[
    list[Path], typer.Argument(metavar="PATH...", readable=False, help="Images, or folders to search for them.")
]
LinesOption = Annotated[bool, typer.Option("--json", help="Print the HTTP reply and `path`, one a line.")]


class Printer[A: Answer]:
    def __init__(self, as_json: bool, lines: Callable[[A], Sequence[str]]) -> None:
        self._as_json = as_json
        self._lines = lines
        self._skipped = Counter[Skipped]()
        self.failed = False

    def files(self, paths: Iterable[Path]) -> Iterator[Path]:
        """A folder that cannot be listed, or holds no image, is reported as a failure."""
        for path in paths:
            if not os.path.isdir(path):  # noqa: PTH112 (before 3.14, `Path`'s can raise)
                yield path
                continue
            unlisted, images = self._skipped[Skipped.UNLISTED], images_under(path, self._skip)
            if first := next(images, None):
                yield from itertools.chain([first], images)
            elif self._skipped[Skipped.UNLISTED] == unlisted:
                self.report(path, UnreadableFile(f"the folder holds no {NAMES} file"))

    def count_skipped(self) -> None:
        if self._skipped:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in self._skipped.most_common())
            print(f"skipped {self._skipped.total():,}: {reasons}", file=sys.stderr)

    def _skip(self, path: Path, reason: Skipped) -> None:
        self._skipped[reason] += 1
        if reason is Skipped.UNLISTED:
            self.report(path, UnreadableFile("cannot list the folder"))

    def answers(
        self, files: Iterable[Path], answer_each: Callable[[Iterable[str]], Iterable[A | ImageError]]
    ) -> Iterator[tuple[Path, A]]:
        """Reports every file, and gives those that were answered."""
        sent, named = itertools.tee(files)
        for outcome, path in zip(answer_each(map(StablePath, sent)), named, strict=True):
            self.report(path, outcome)
            if not isinstance(outcome, ImageError):
                yield path, outcome

    def report(self, path: Path, outcome: A | ImageError) -> None:
        self.failed |= isinstance(outcome, ImageError)
        if self._as_json:
            print(row(str(path), outcome))
        elif isinstance(outcome, ImageError):
            complain(f"{path}: {outcome}")
        else:
            print(printable(str(path)), *(f"  {printable(line)}" for line in self._lines(outcome)), sep="\n")
