"""`dcformer detect`"""

from pathlib import Path
from typing import Annotated

import typer

from .. import load
from ..common.errors import ImageError
from ..jobs.job import Job
from ..runtime.results import Detections
from .files import LinesOption, PathsArgument, Printer
from .jobs import FormatOption, OutOption, RayOption, check_out, run_job
from .options import BackendOption, ModelOption, PrecisionOption, RayCpusOption, RayGpusOption
from .terminal import complain


def detect(
    paths: PathsArgument,
    model: ModelOption = None,
    threshold: Annotated[float, typer.Option(min=0, max=1, help="The least score of an object.")] = 0.5,
    masks: Annotated[
        bool | None, typer.Option(help="Give each object's mask. Default: with --draw, if the model has masks.")
    ] = None,
    draw: Annotated[
        Path | None, typer.Option(metavar="DIR", file_okay=False, help="Also write each picture with its objects.")
    ] = None,
    as_json: LinesOption = False,
    backend: BackendOption = "auto",
    precision: PrecisionOption = None,
    out: OutOption = None,
    kind: FormatOption = None,
    ray: RayOption = None,
    ray_cpus: RayCpusOption = 1,
    ray_gpus: RayGpusOption = 0,
) -> None:
    """Find objects. An image that fails is reported, the rest are answered, and the exit status is 1."""
    from ..models.presets import DEFAULT_DETECTOR

    check_out(out, needing={"--format": kind, "--ray": ray}, excluded={"--json": as_json, "--draw": draw})
    if out:
        options = {"threshold": threshold, "masks": bool(masks)}
        job = Job("detect", options, model or DEFAULT_DETECTOR, backend, precision)
        run_job(job, paths, out, kind, ray, ray_cpus, ray_gpus)
    printer = Printer(as_json, _lines)
    files, gallery = printer.files(paths), None
    if draw:
        from ..pictures.gallery import Gallery

        gallery = Gallery(draw, paths)
        files = (file for file in files if file in gallery.given or not gallery.holds(file))
    with load(model or DEFAULT_DETECTOR, backend=backend, precision=precision) as detector:
        masks = bool(draw and detector.info.masks) if masks is None else masks
        for path, answer in printer.answers(files, lambda files: detector.detect_each(files, threshold, masks)):
            try:
                if gallery:
                    gallery.add(path, answer)
            except ImageError as error:  # a pipe, which gives its bytes once
                complain(f"{path}: cannot draw it: {error}")
                printer.failed = True
    printer.count_skipped()
    raise typer.Exit(int(printer.failed))


def _lines(answer: Detections) -> list[str]:
    widest = max((len(found.label) for found in answer.detections), default=0)
    return [
        f"{found.score:6.1%}  {found.label:{widest}}  [{', '.join(f'{edge:.0f}' for edge in found.box)}]"
        for found in answer.detections
    ] or ["nothing found"]
