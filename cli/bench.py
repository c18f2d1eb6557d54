"""`dcformer bench` and `dcformer eval`"""

import enum
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..common.text import printable
from .options import BackendOption, ModelOption, PrecisionOption

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]


class DeviceKind(enum.StrEnum):
    auto = "auto"
    cpu = "cpu"
    gpu = "gpu"


def evaluate(
    data: Annotated[
        Path,
        typer.Argument(
            metavar="DATA",
            help="One subfolder a class, named by label, ImageNet synset or index; or a COCO folder, or its JSON file.",
        ),
    ],
    model: ModelOption = None,
    results: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Also write a detector's COCO results JSON.")
    ] = None,
    confusion: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Also draw the confusion matrix as a PNG.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Also score the images that the model was trained on.")] = False,
    as_json: JsonOption = False,
    backend: BackendOption = "auto",
    precision: PrecisionOption = None,
) -> None:
    """Measure a classifier's accuracy, or a detector's AP, and list its mistakes. A broken image stops nothing."""
    from ..bench.errors import BadBenchData
    from ..bench.evaluation import tasks
    from ..bench.tables import markdown

    if confusion and (confusion.suffix.lower() != ".png" or not confusion.parent.is_dir()):
        raise BadBenchData(f"expected --confusion to name a .png file in a folder that exists, got {confusion}")
    result, tables = tasks.evaluate(tasks.EvalOptions(data, model, backend, precision, every, results))
    print(result.model_dump_json() if as_json else markdown(tables))
    if confusion:
        from ..pictures.confusion import draw_confusion

        draw_confusion(result.confusion, confusion)


def bench(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FOLDER]...", help="Your photos; each folder is a race. Default: made-up pictures."),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|DIR", help="Our rows; repeat it for more. Default: both Swin-T presets."),
    ] = None,
    device: Annotated[DeviceKind, typer.Option(help="auto takes a GPU if there is one.")] = DeviceKind.auto,
    against: Annotated[str | None, typer.Option(metavar="URL", help="Also race a service of yours.")] = None,
    against_field: Annotated[
        str | None, typer.Option(metavar="NAME", help="Send it images in this form field, not as the raw body.")
    ] = None,
    against_key: Annotated[
        str | None, typer.Option(metavar="KEY", envvar="DCFORMER_AGAINST_KEY", help="Send it this bearer token.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="SOURCE", help="Your RGB weights: a timm name, a checkpoint, or a model of transformers'."
        ),
    ] = None,
    architecture: Annotated[
        str | None, typer.Option(metavar="NAME", help="The checkpoint's timm name. Default: Swin-T.")
    ] = None,
    calibrate: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Photos to calibrate RGB static INT8 on. Default: spare ones.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most images to take from a folder.")] = 200,
    rounds: Annotated[int, typer.Option(min=1, help="How many turns each row gets for each figure.")] = 3,
    seconds: Annotated[float, typer.Option(min=0, help="The least that a turn lasts.")] = 0.4,
    clients: Annotated[
        list[int] | None, typer.Option(min=1, max=512, help="Clients at once; repeat it for more. Default: 1, 2, 8.")
    ] = None,
    processes: Annotated[int, typer.Option(min=1, help="Processes to spread the HTTP clients over.")] = 1,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For report.json, report.md and chart.png.")] = Path(
        "dcformer-bench"
    ),
    as_json: JsonOption = False,
) -> None:
    """Race DCFormer against its RGB original, or a detector against RGB DETR, on your images. It takes minutes."""
    from ..bench.progress import progress
    from ..bench.race import rcnn, suite, tables
    from ..bench.race.client import Endpoint
    from ..bench.race.options import BenchOptions
    from ..bench.race.report import RacePlan
    from ..bench.tables import markdown

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so that everything is cleared away
    options = BenchOptions(
        folders=folders or (),
        models=model or BenchOptions.models,
        device=device,
        against=Endpoint(against, against_field, against_key) if against else None,
        baseline=baseline,
        architecture=architecture,
        calibration=calibrate,
        limit=limit,
        plan=RacePlan(
            rounds=rounds, seconds=seconds, clients=tuple(sorted({1, *(clients or (2, 8))})), processes=processes
        ),
    )
    out.mkdir(parents=True, exist_ok=True)
    with progress() as show:
        report = rcnn.run(options, show) if rcnn.is_asked_for(options) else suite.run(options, show)
    text = markdown(rcnn.tables(report) if isinstance(report, rcnn.RcnnReport) else tables.of_report(report))
    print(report.model_dump_json() if as_json else text)
    (out / "report.json").write_text(report.model_dump_json(indent=1), encoding="utf-8")
    (out / "report.md").write_text(text + "\n", encoding="utf-8")
    if isinstance(report, rcnn.RcnnReport):
        print(f"\nreport.json and report.md are in {printable(str(out))}", file=sys.stderr)
        return

    from ..pictures.chart import draw

    draw(report, out / "chart.png")
    print(f"\nreport.json, report.md and chart.png are in {printable(str(out))}", file=sys.stderr)
