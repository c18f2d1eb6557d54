"""What a task is. Routes, commands, jobs and metrics know a task only by this record."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from ...common.errors import BadOption
from ...frontend.spec import InputSpec
from ..backend import Arrays
from ..bundle.manifest import Manifest
from ..results import Answer, ModelInfo

DeclaredTensors = dict[str, tuple[str, list[int]]]  # each one's type and shape, in the Open Inference Protocol's terms


class TaskOptions(BaseModel):
    """What a caller may choose for a task. The fields are the query parameters of its routes."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def of(cls, **given: Any) -> Self:
        """None stands for an option's default."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ").lower()
            raise BadOption(f"{first['loc'][0]}: {cause}, got {first['input']!r:.42}") from None

    def check(self, model: ModelInfo) -> None:
        """Refuse what this model cannot give, before any image is read."""

    def spec_for(self, spec: InputSpec, width: int, height: int) -> InputSpec:
        """How an upright image of this size is read for a model with this spec."""
        return spec.fitted(width, height)


class Stopwatch:
    """Milliseconds by stage. An image that is no longer wanted ends at its next lap."""

    def __init__(self) -> None:
        self.timings: dict[str, float] = {}
        self._last = time.perf_counter()
        self._stopped = False

    def stop(self) -> None:
        self._stopped = True

    def lap(self, stage: str) -> None:
        if self._stopped:
            raise CancelledError
        now = time.perf_counter()
        self.timings[stage] = self.timings.get(stage, 0) + (now - self._last) * 1000
        self._last = now


class ReadImage(Protocol):
    """An image that has been read, and the model that it was read for."""

    manifest: Manifest
    spec: InputSpec  # fitted to this image
    width: int  # upright
    height: int
    watch: Stopwatch

    def resample(self, spec: InputSpec) -> np.ndarray: ...

    def infer(self, graph: str, inputs: Arrays) -> Arrays: ...

    def answer[A: Answer](self, kind: type[A], **fields: Any) -> A:
        """A result with these fields, and those that every result has."""
        ...


@dataclass(frozen=True)
class TensorOutputs[O: TaskOptions, A: Answer]:
    """A task's outputs in the Open Inference Protocol. Asking for an output turns on the option of the same name."""

    declare: Callable[[ModelInfo], DeclaredTensors]
    run: Callable[[ReadImage, O], A]
    stack: Callable[[Sequence[A]], dict[str, np.ndarray]]  # with one row for each image
    class_scores: str | None = None  # the output, if any, that the protocol's classification extension applies to


@dataclass(frozen=True)
class Task[O: TaskOptions, A: Answer]:
    name: str  # of its route and its command, and in a bundle's manifest
    noun: str  # for a model that does it
    summary: str  # completes "... in one image"
    default_model: str
    options: type[O]
    result: type[A]
    run: Callable[[ReadImage, O], A]
    tensors: TensorOutputs[O, Any]
    cost: int = 1  # of one image, roughly, in time and in memory; a classification costs 1
    warm_up: Callable[[ModelInfo], None] = lambda _: None
