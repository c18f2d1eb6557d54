"""`dcformer classify`"""

from typing import Annotated

import typer

from .. import load
from ..jobs.job import Job
from ..runtime.results import Classification
from .files import LinesOption, PathsArgument, Printer
from .jobs import FormatOption, OutOption, RayOption, check_out, run_job
from .options import BackendOption, ModelOption, PrecisionOption, RayCpusOption, RayGpusOption


def classify(
    paths: PathsArgument,
    model: ModelOption = None,
    top_k: Annotated[int, typer.Option(min=1, help="How many classes to name.")] = 5,
    as_json: LinesOption = False,
    backend: BackendOption = "auto",
    precision: PrecisionOption = None,
    out: OutOption = None,
    kind: FormatOption = None,
    ray: RayOption = None,
    ray_cpus: RayCpusOption = 1,
    ray_gpus: RayGpusOption = 0,
) -> None:
    """Classify images. One that fails is reported, the rest are answered, and the exit status is 1."""
    check_out(out, needing={"--format": kind, "--ray": ray}, excluded={"--json": as_json})
    if out:
        job = Job("classify", {"top_k": top_k}, model, backend, precision)
        run_job(job, paths, out, kind, ray, ray_cpus, ray_gpus)
    printer = Printer(as_json, _lines)
    with load(model, backend=backend, precision=precision) as classifier:
        for _ in printer.answers(printer.files(paths), lambda files: classifier.classify_each(files, top_k)):
            pass
    printer.count_skipped()
    raise typer.Exit(int(printer.failed))


def _lines(answer: Classification) -> list[str]:
    return [f"{prediction.score:6.1%}  {prediction.label}" for prediction in answer.predictions]
