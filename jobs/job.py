"""What is asked of each file in a large folder."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .. import load
from ..common.text import stored_path
from ..frontend.sources import StablePath
from .rows import row

if TYPE_CHECKING:  # the command line imports this module before it prints its help
    from ..runtime.model import Model


@dataclass(frozen=True)
class Job:
    task: str
    options: dict[str, Any]  # the task's
    model: str | None
    backend: str
    precision: str | None

    def load(self) -> "Model":
        return load(self.model, backend=self.backend, precision=self.precision)

    def rows(self, model: "Model", paths: Iterable[str]) -> Iterator[str]:
        sent, named = itertools.tee(paths)
        return map(
            row, map(stored_path, named), model.each(map(StablePath, sent), model.starter(model.task, **self.options))
        )
