"""`dcformer export`"""

import logging
from pathlib import Path
from typing import Annotated

import typer

from ..frontend.text import printable

Rgb = tuple[float, float, float]
LabelsOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", exists=True, help="A checkpoint's class names: one a line, JSON, or its class folders."
    ),
]
ArchitectureOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="timm's name for a checkpoint that does not hold it.")
]
SizeOption = Annotated[int | None, typer.Option(min=8, max=2048, help="The pixels a side that a checkpoint took.")]
MeanOption = Annotated[Rgb | None, typer.Option(metavar="R G B", help="A checkpoint's normalisation, if not timm's.")]
StdOption = Annotated[Rgb | None, typer.Option(metavar="R G B", help="See --mean.")]


def export(
    name: Annotated[
        str, typer.Argument(metavar="NAME|RUN_DIR|CHECKPOINT", help="A preset, timm/NAME, a run, or a timm checkpoint.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The bundle's folder, whose name the model takes.")],
    to: Annotated[
        list[str] | None,
        typer.Option(metavar="TARGET", help="onnx (the default), openvino, tensorrt or tensorrt-rtx; repeat for more."),
    ] = None,
    calibrate: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="150 or more images like those it will see, for INT8 and a cheap first pass."),
    ] = None,
    labels: LabelsOption = None,
    architecture: ArchitectureOption = None,
    size: SizeOption = None,
    mean: MeanOption = None,
    std: StdOption = None,
) -> None:
    """Write a model as a bundle: a folder that serves by itself."""
    from ..bench.classes import images_in
    from ..export.targets import check_targets
    from ..models.presets import PRESETS, weights_of

    targets, images = to or ["onnx"], images_in(calibrate) if calibrate else []
    check_targets(targets)  # before torch, whose import takes seconds
    if name in PRESETS:
        weights_of(PRESETS[name])

    from ..export import runs
    from ..models.checkpoints import Hints

    logging.getLogger("dcformer").setLevel(logging.INFO)
    runs.export(name, out, targets, images, Hints(labels, architecture, size, mean, std))
    print(printable(str(out)))
