"""A command for each task, such as `dcformer classify`. Its options are the task's own, and those that all share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

import typer
from pydantic.fields import FieldInfo

from ..common.errors import BadOption, ImageError
from ..jobs.job import Job
from ..runtime.results import Detections
from ..runtime.tasks.table import TASKS
from ..runtime.tasks.task import Task
from .files import LinesOption, PathsArgument, Printer
from .jobs import FormatOption, OutOption, RayOption, check_out, run_job
from .options import BackendOption, ModelOption, PrecisionOption, RayCpusOption, RayGpusOption
from .terminal import complain

DrawOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", file_okay=False, help="Also write each picture with its objects, and any masks."),
]


def task_command(task: Task[Any, Any]) -> Callable[..., None]:
    def command(
        paths: PathsArgument,
        *,
        model: ModelOption = None,
        draw: DrawOption = None,
        as_json: LinesOption = False,
        backend: BackendOption = "auto",
        precision: PrecisionOption = None,
        out: OutOption = None,
        kind: FormatOption = None,
        ray: RayOption = None,
        ray_cpus: RayCpusOption = 1,
        ray_gpus: RayGpusOption = 0,
        **given: Any,
    ) -> None:
        check_out(out, needing={"--format": kind, "--ray": ray}, excluded={"--json": as_json, "--draw": draw})
        try:
            options = task.options.of(**given)
        except BadOption as error:
            name, _, cause = str(error).partition(": ")
            raise typer.BadParameter(cause, param_hint=f"--{name.replace('_', '-')}") from None
        job = Job(task.name, options.model_dump(mode="json"), model or task.default_model, backend, precision)
        if out:
            run_job(job, paths, out, kind, ray, ray_cpus, ray_gpus)
        raise typer.Exit(_print_answers(job, paths, as_json, draw, add_masks=bool(draw) and given["masks"] is None))

    paths, model, draw, *shared, _ = inspect.signature(command).parameters.values()
    own = [_parameter(name, field) for name, field in task.options.model_fields.items()]
    signature = inspect.Signature([paths, model, *own, *[draw] * (task.result is Detections), *shared])
    vars(command).update(__signature__=signature)
    command.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    command.__doc__ = f"{task.summary} in images. One that fails is reported, the rest go on, and the exit status is 1."
    return command


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    """What Typer has no type for is passed on as text, which the task's options parse."""
    kind: Any = field.annotation
    kind = kind if kind in (int, float, bool) or get_origin(kind) is Literal else str
    shown = False if field.default in (None, False) else str(field.default)
    annotation = Annotated[kind | None, typer.Option(help=f"{field.description}.", show_default=shown)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _print_answers(job: Job, paths: list[Path], as_json: bool, draw: Path | None, add_masks: bool) -> int:
    """Returns the exit status."""
    printer = Printer(as_json, lambda answer: answer.lines())
    files, gallery = printer.files(paths), None
    if draw:
        from ..pictures.gallery import Gallery

        gallery = Gallery(draw, paths)
        files = (file for file in files if file in gallery.given or not gallery.holds(file))
    with job.load() as model:
        options = job.options | ({"masks": model.info.masks} if add_masks else {})
        start = model.starter(TASKS[job.task], **options)
        for path, answer in printer.answers(files, lambda files: model.each(files, start)):
            try:
                if gallery:
                    gallery.add(path, answer)
            except ImageError as error:  # a pipe, which gives its bytes once
                complain(f"{path}: cannot draw it: {error}")
                printer.failed = True
    printer.count_skipped()
    return int(printer.failed)
