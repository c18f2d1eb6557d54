"""`dcformer train`"""

import logging
import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ..common.text import printable
from .terminal import complain

Data = Annotated[
    Path,
    typer.Option(metavar="PATH", help="Class folders, alone or under train/ and val/; or a CSV of paths and labels."),
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The run's folder, which must be new or empty.")]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the run in --out from its last checkpoint.")]
Epochs = Annotated[int | None, typer.Option(min=1, help="Default: the recipe's.")]
BatchSize = Annotated[int | None, typer.Option(min=1, help="Images a step, over all processes; the rate follows it.")]
MicroBatch = Annotated[int | None, typer.Option(min=1, help="Images a process holds at once; lower it to save memory.")]
Rate = Annotated[float | None, typer.Option(min=1e-12, max=1, help="The peak learning rate.")]
Seed = Annotated[int | None, typer.Option(min=0, max=2**32 - 1, help="Of the split, the weights and the order.")]
Size = Annotated[int | None, typer.Option(min=1, help="The input's side in pixels, such as 256, 384 or 512.")]
Block = Annotated[int | None, typer.Option(min=1, help="A DCT block's side in pixels.")]
Backbone = Annotated[str | None, typer.Option(metavar="NAME", help="Another backbone, such as nat-t or timm/resnet50.")]
Precision = Annotated[
    Literal["auto", "bfloat16", "float16", "float32"] | None, typer.Option(help="Default: the device's fastest.")
]


def _numbers(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9]\d?(,[1-9]\d?)*", text):
        raise typer.BadParameter(f"expected numbers with commas between, such as 2,2,6,2, got {text!r}")
    return tuple(map(int, text.split(",")))


def train(
    preset: Annotated[str, typer.Argument(metavar="PRESET", help="One of `dcformer models`, or timm/NAME on RGB.")],
    data: Data,
    out: Out,
    resume: Resume = False,
    from_scratch: Annotated[
        bool | None, typer.Option("--from-scratch", help="Random weights and the paper's recipe.")
    ] = None,
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME", help="A recipe or ablation of docs/training.md.")
    ] = None,
    epochs: Epochs = None,
    batch_size: BatchSize = None,
    lr: Rate = None,
    seed: Seed = None,
    val_share: Annotated[
        float | None, typer.Option(min=0.001, max=0.9, help="Held out if there is no val/. Default: 0.1.")
    ] = None,
    flip: Annotated[bool | None, typer.Option(help="Mirror half of the images. Default: the recipe's.")] = None,
    size: Size = None,
    block: Block = None,
    tau: Annotated[
        int | None, typer.Option(min=1, help="Keep one in tau² of a block's frequencies: 1, 2 or 4.")
    ] = None,
    compression: Annotated[
        Literal["zigzag", "square", "average", "attention"] | None, typer.Option(help="How they are chosen.")
    ] = None,
    selection: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Channels from `dcformer select`; one for each block size."),
    ] = None,
    embedding: Annotated[bool | None, typer.Option(help="The frequency embedding. Default: on.")] = None,
    domain: Annotated[
        Literal["frequency", "rgb", "idct"] | None, typer.Option(help="What the backbone reads. Default: frequency.")
    ] = None,
    backbone: Backbone = None,
    width: Annotated[int | None, typer.Option(min=1, help="For a reduced model: the first stage's width.")] = None,
    depths: Annotated[
        Any, typer.Option(metavar="N,N,...", parser=_numbers, help="For a reduced model: each stage's blocks.")
    ] = None,
    micro_batch: MicroBatch = None,
    precision: Precision = None,
    workers: Annotated[int | None, typer.Option(min=0, help="Processes that load images.")] = None,
    eval_every: Annotated[
        int | None, typer.Option(min=1, help="Epochs between validations. Default: the recipe's.")
    ] = None,
    save_every: Annotated[
        float | None, typer.Option(min=0, help="Seconds between checkpoints, besides one a validation. Default: 120.")
    ] = None,
) -> None:
    """Train a preset on your own images. A classifier is fine-tuned, and an embedding model gets a head."""
    options = given(locals(), "out", "resume")
    from ..training.selection import read_selection
    from ..training.settings import RunSettings

    if selection:
        options["selection"] = [read_selection(path) for path in selection]
    settings = RunSettings(**options)

    from ..training import tasks

    logging.getLogger("dcformer").setLevel(logging.INFO)
    try:
        lines = tasks.train(settings, out, resume)
    except KeyboardInterrupt:
        complain("stopped; to continue from the last checkpoint, run the same command with --resume")
        raise
    if lines:  # under torchrun, in one process
        _draw_confusion(out)
    for line in lines:
        print(printable(line))


def _draw_confusion(run: Path) -> None:
    from ..pictures.confusion import draw_confusion
    from ..training.report import CHART, REPORT, RunReport

    draw_confusion(RunReport.model_validate_json((run / REPORT).read_bytes()).confusion, run / CHART)
    print(printable(f"confusion matrix: {run / CHART}"), file=sys.stderr)


def given(options: dict[str, Any], *others: str) -> dict[str, Any]:
    """The options that the user set, which are all that a resumed run is compared with."""
    return {name: value for name, value in options.items() if name not in others and value is not None}
