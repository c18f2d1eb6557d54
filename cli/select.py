"""`dcformer select`"""

import logging
from typing import Annotated

import typer

from ..common.text import printable
from .train import Backbone, BatchSize, Block, Data, Epochs, MicroBatch, Out, Precision, Rate, Resume, Seed, Size, given

KEEP, IMAGES = 24, 1000


def select(
    data: Data,
    out: Out,
    keep: Annotated[int | None, typer.Option(min=1, help=f"How many channels. Default: {KEEP}.")] = None,
    threshold: Annotated[
        float | None, typer.Option(min=0, max=1, help="Or the least heat, from 0 for the coldest to 1 for the hottest.")
    ] = None,
    images: Annotated[
        int | None, typer.Option(min=1, help=f"Training images to average heatmaps over. Default: {IMAGES}.")
    ] = None,
    resume: Resume = False,
    epochs: Epochs = None,
    batch_size: BatchSize = None,
    micro_batch: MicroBatch = None,
    lr: Rate = None,
    seed: Seed = None,
    size: Size = None,
    block: Block = None,
    backbone: Backbone = None,
    precision: Precision = None,
) -> None:
    """Find the frequency channels that matter for your images, for `dcformer train --selection`.

    It trains a ResNet-50 on all of them. With --resume, a finished run gives another cut at once.
    """
    options = given(locals(), "out", "resume", "keep", "threshold", "images")
    if keep is not None and threshold is not None:
        raise typer.BadParameter("expected --keep or --threshold, got both")
    if backbone and not backbone.startswith("timm/resnet"):
        raise typer.BadParameter(f"expected --backbone to be a ResNet, such as timm/resnet18, got {backbone!r}")

    from ..training.channels.heat import HEAT, read_heat
    from ..training.files import write_record
    from ..training.settings import RunSettings

    if images or not (resume and (out / HEAT).exists()):
        from ..training.channels.heatmaps import train_and_measure

        logging.getLogger("dcformer").setLevel(logging.INFO)
        settings = RunSettings(preset="dcformer-swin-t", recipe="all-channels", **options)
        if not train_and_measure(settings, out, resume, images or IMAGES):
            return

    from ..pictures.channels import draw_heat

    heat = read_heat(out)
    threshold = heat.threshold_for(keep or KEEP) if threshold is None else threshold
    selection = heat.above(threshold)
    file = out / f"selection-{len(selection.channels)}.json"
    write_record(file, selection)
    draw_heat(heat, threshold, file.with_suffix(".png"))
    print(f"{len(selection.channels)} of {len(heat.channels)} channels have a heat of at least {threshold:.3g}")
    print(printable(f"chart: {file.with_suffix('.png')}"))
    print(printable(f"selection: {file}"))
