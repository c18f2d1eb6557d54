"""`dcformer export`"""

import ast
import logging
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ..common.text import printable
from ..frontend.spec import Filter

Rgb = tuple[float, float, float]
LabelsOption = Annotated[
    str | None,
    typer.Option(
        metavar="FILE|imagenet", help="A checkpoint's class names: one a line, a table, JSON, or its class folders."
    ),
]
ArchitectureOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="timm's name for a checkpoint that does not hold it.")
]
SizeOption = Annotated[int | None, typer.Option(min=8, max=2048, help="The pixels a side that a checkpoint took.")]
MeanOption = Annotated[Rgb | None, typer.Option(metavar="R G B", help="A checkpoint's normalisation, if not timm's.")]
StdOption = Annotated[Rgb | None, typer.Option(metavar="R G B", help="See --mean.")]
FitOption = Annotated[
    Literal["crop", "squash", "pad"] | None,
    typer.Option(help="How a checkpoint's images were made square. Resize((N, N)) is squash."),
]
MultiLabelOption = Annotated[bool, typer.Option("--multi-label", help="Score each class alone, by a sigmoid.")]


def _keywords(pairs: list[str]) -> dict[str, Any]:
    """As timm's scripts read them: a Python literal, or else text."""
    keywords = {}
    for key, equals, value in (pair.partition("=") for pair in pairs):
        if not equals:
            raise typer.BadParameter(f"expected KEY=VALUE, got {key!r}", param_hint="--model-kwargs")
        try:
            keywords[key] = ast.literal_eval(value)
        except (ValueError, SyntaxError):
            keywords[key] = value
    return keywords


def export(
    name: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A preset, a run, a checkpoint, timm/NAME, a transformers folder or hf:OWNER/NAME.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The bundle's folder, whose name the model takes.")],
    to: Annotated[
        list[str] | None,
        typer.Option(metavar="TARGET", help="onnx (the default), openvino, tensorrt or tensorrt-rtx; repeat for more."),
    ] = None,
    calibrate: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="150 or more images like those it will see, for INT8 and a cheap draft."),
    ] = None,
    task: Annotated[
        Literal["classify", "embed"] | None,
        typer.Option(help="embed leaves a classifier's head out. By default, the model's own task."),
    ] = None,
    labels: LabelsOption = None,
    architecture: ArchitectureOption = None,
    size: SizeOption = None,
    mean: MeanOption = None,
    std: StdOption = None,
    fit: FitOption = None,
    crop_pct: Annotated[
        float | None, typer.Option(min=0.1, max=4, help="The crop over the resize: 0.875 for 224 out of 256.")
    ] = None,
    interpolation: Annotated[
        Filter | None, typer.Option(help="The resize's filter. torchvision's default is bilinear.")
    ] = None,
    multi_label: MultiLabelOption = False,
    model_kwargs: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="What timm.create_model was given, such as global_pool=max; repeat it."),
    ] = None,
) -> None:
    """Write a model as a bundle: a folder that serves by itself."""
    from ..bench.evaluation.classes import images_in
    from ..export.targets import check_targets
    from ..models.presets import PRESETS, weights_of

    targets, images = to or ["onnx"], images_in(calibrate) if calibrate else []
    keywords = _keywords(model_kwargs or [])
    check_targets(targets)  # before torch, whose import takes seconds
    if name in PRESETS:
        weights_of(PRESETS[name])

    from ..export import run as runs
    from ..models.weights.checkpoints import Hints

    logging.getLogger("dcformer").setLevel(logging.INFO)
    hints = Hints(labels, architecture, size, mean, std, fit, crop_pct, interpolation, multi_label, keywords)
    runs.export(name, out, targets, images, hints, task)
    print(printable(str(out)))
