"""What `classify` and `detect` share: from paths to answers, each printed as it comes."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from ..frontend.errors import ImageError
from ..frontend.text import printable
from ..runtime.errors import UnreadableFile
from ..runtime.results import Answer
from ..runtime.sources import images_under
from ..server.scale.rows import row
from .terminal import complain

PathsArgument = Annotated[
    list[Path], typer.Argument(metavar="PATH...", readable=False, help="Images, or folders to search for them.")
]
LinesOption = Annotated[bool, typer.Option("--json", help="Print the HTTP reply and `path`, one a line.")]


class Printer[A: Answer]:
    def __init__(self, as_json: bool, lines: Callable[[A], Sequence[str]]) -> None:
        self._as_json = as_json
        self._lines = lines
        self.failed = False

    def files(self, paths: Iterable[Path]) -> Iterator[Path]:
        """A folder that cannot be listed, or holds no image, is reported as a failure."""
        for path in paths:
            try:
                yield from _files_in(path) if path.is_dir() else [path]
            except UnreadableFile as error:
                self.report(path, error)

    def answers(
        self, files: Iterable[Path], answer_each: Callable[[Iterable[Path]], Iterable[A | ImageError]]
    ) -> Iterator[tuple[Path, A]]:
        """Reports every file, and gives those that were answered."""
        sent, named = itertools.tee(files)
        for outcome, path in zip(answer_each(sent), named, strict=True):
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


def _files_in(folder: Path) -> Iterator[Path]:
    images = images_under(folder)
    first = next(images, None)
    if first is None:
        raise UnreadableFile("the folder holds no JPEG, PNG, WebP or HEIC file; name other files one by one")
    return itertools.chain([first], images)
