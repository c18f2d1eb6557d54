"""What the harness needs to know of one row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from .load import Endpoint

Role = Literal["reference", "rival", "twin", "ours"]


class InProcessModel(Protocol):
    """It also has a method named as its task, which takes an image's bytes on any thread and raises `ImageError`."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Contender:
    """Contenders that share a name are modes of one row, which gets the best of them for each figure."""

    name: str
    role: Role  # answers are compared with the first contender's; a twin is RGB with every trick of ours
    load: Callable[[], InProcessModel] | None = None  # to run it in this process
    service: tuple[str, ...] | Endpoint | None = None  # a module and its arguments, or a service that already runs
    comparable: bool = True  # whether its classes are the first contender's
    task: str = "classify"
    runs_on: str | None = None  # a model of ours says so itself
