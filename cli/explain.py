"""`dcformer explain`"""

import itertools
from pathlib import Path
from typing import Annotated

import typer

from ..common.errors import BadOption, ImageError
from ..common.text import printable
from .export import ArchitectureOption, FitOption, LabelsOption, MeanOption, MultiLabelOption, SizeOption, StdOption
from .files import PathsArgument, Printer

MAX_IMAGES = 16
SUFFIX = ".attention.png"  # so that the picture never takes the place of a user's own
FORMATS = (".png", ".jpg", ".jpeg", ".webp", ".pdf", ".svg")


def explain(
    paths: PathsArgument,
    model: Annotated[
        str, typer.Option(metavar="NAME|RUN_DIR|CHECKPOINT", help="A classifier, as `dcformer export` takes it.")
    ] = "dcformer-swin-t",
    out: Annotated[
        Path, typer.Option(metavar="FILE|DIR", help=f"The picture, or a folder for IMAGE{SUFFIX}.")
    ] = Path(),
    plain: Annotated[bool, typer.Option("--plain", help="The last stage's attention, not weighted by class.")] = False,
    labels: LabelsOption = None,
    architecture: ArchitectureOption = None,
    size: SizeOption = None,
    mean: MeanOption = None,
    std: StdOption = None,
    fit: FitOption = None,
    multi_label: MultiLabelOption = False,
) -> None:
    """Draw where a model looks in each image, beside where RGB Swin-T does."""
    printer = Printer(False, lambda _: ())
    found = (file for file in printer.files(paths) if file in paths or not file.name.endswith(SUFFIX))
    files = list(itertools.islice(found, MAX_IMAGES + 1))
    printer.count_skipped()
    if not files:
        raise typer.Exit(1)
    if len(files) > MAX_IMAGES:
        raise BadOption(f"one picture holds at most {MAX_IMAGES} images; name fewer")
    target = _target(out, files)

    from ..models.weights.checkpoints import Hints
    from ..pictures.attention import Explainer, draw_attention

    hints = Hints(labels, architecture, size, mean, std, fit=fit, multi_label=multi_label)
    explainer, rows = Explainer(model, hints, plain), []
    for file in files:
        try:
            rows.append(explainer.explain(file))
        except ImageError as error:
            printer.report(file, error)
            continue
        lines = (f"  {look.score:6.1%}  {look.label}  ({look.title})" for look in rows[-1].looks)
        print(*map(printable, (str(file), *lines)), sep="\n")
    if rows:
        target.parent.mkdir(parents=True, exist_ok=True)
        draw_attention(rows, target)
        print(printable(str(target)))
    raise typer.Exit(int(printer.failed))


def _target(out: Path, files: list[Path]) -> Path:
    if out.is_dir() or not out.suffix:
        out /= files[0].stem[:60] + SUFFIX
    if out.suffix.lower() not in FORMATS:
        raise BadOption(f"expected --out to be a folder or to end in one of {', '.join(FORMATS)}, got {out.name!r}")
    if out.exists() and any(file.exists() and out.samefile(file) for file in files):
        raise BadOption(f"{out} is one of the images; give another --out")
    return out
