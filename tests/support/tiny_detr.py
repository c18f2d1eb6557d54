"""A small seeded DETR, for tests that are about the machinery and not about what is found."""

from dataclasses import replace

import torch

from dcformer.export.detection.detr import OUTPUTS, write_detr
from dcformer.export.detection.graphs import examples
from dcformer.export.detection.levels import measure_maps
from dcformer.export.writer import BundleFolder
from dcformer.models.detr.model import Detr
from dcformer.models.detr.preset import DETR_R50, DetrShape

SPEC = replace(DETR_R50.spec, resize=96, longest=159).with_grid(48, 80)
BUCKETS = ((48, 48), (48, 80), (80, 48))
SHAPE = DetrShape(width=64, depths=(2, 1), hidden=64, feed_forward=96, layers=2, queries=37)
CATEGORIES = {1: "person", 2: "bicycle", 7: "train", 44: "bottle", 90: '<b>"zèbre", \x1b[31m'}


def tiny_detr(seed=0):
    """Every parameter matters to the answer, and the queries differ in class, score and box."""
    torch.manual_seed(seed)
    model = Detr(SPEC, SHAPE, len(CATEGORIES)).eval().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter += torch.randn_like(parameter) * 0.1
        elif parameter is not model.queries:
            torch.nn.init.kaiming_normal_(parameter, nonlinearity="linear")
    model.stem.weight *= 0.02
    for layer in model.decoder:  # or attention gives every query the same average
        layer.cross.query.weight *= 2
    model.classes.weight *= 2
    return model


def write_tiny_detr(folder, targets=()):
    model = tiny_detr()
    leaves = examples(model, SPEC, OUTPUTS, SPEC.shape[:2])[0].inputs["coefficients"]
    ranges = measure_maps(model, [*leaves, *(-1.5 * leaves)])
    write_detr(BundleFolder(folder, targets), model, ranges, BUCKETS, CATEGORIES, "seeded")
