"""Every task. The first is the one whose default model is loaded when none is named."""

from typing import Any

from ...common.errors import WrongTask
from .classify import CLASSIFY
from .detect import DETECT
from .embed import EMBED
from .task import Task

TASKS: dict[str, Task[Any, Any]] = {task.name: task for task in (CLASSIFY, DETECT, EMBED)}


def check_task(model: str, its: str, asked: str) -> None:
    """Refuse to ask a model, whose task is `its`, for another."""
    if asked != its:
        raise WrongTask(
            f"{model} is {TASKS[its].noun}, not {TASKS[asked].noun}; "
            f"use {its}, or a model such as {TASKS[asked].default_model}"
        )
