"""What an R-CNN costs, counted without any weights or arithmetic."""

from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from .design import Design
from .finder import DETECTIONS
from .model import Rcnn
from .stages import BOX_SIDE, MASK_SIDE


class RcnnCost(NamedTuple):
    parameters: int
    trunk_gflops: float  # multiply-adds, as the paper counts them
    heads_gflops: float  # for every proposal, and a mask for every detection


def count(design: Design, classes: int) -> RcnnCost:
    """In the widest bucket, with its padding."""
    heads = design.heads
    with torch.device("meta"):
        model = Rcnn(design, classes).eval()
        with FlopCounterMode(display=False) as of_trunk:
            model.trunk(torch.empty(1, *design.widest, model.spec.shape[2]))
        with FlopCounterMode(display=False) as of_heads:
            for stage in model.finder.stages:
                stage(torch.empty(heads.proposals, heads.width, BOX_SIDE, BOX_SIDE))
                if heads.masks:
                    crops = torch.empty(DETECTIONS, heads.width, MASK_SIDE // 2, MASK_SIDE // 2)
                    stage.masks(crops, torch.empty(DETECTIONS, dtype=torch.int64))
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return RcnnCost(parameters, of_trunk.get_total_flops() / 2e9, of_heads.get_total_flops() / 2e9)
