"""A small seeded Mask R-CNN."""

from dataclasses import replace

import torch

from dcformer.models.options import ArchitectureOptions
from dcformer.models.presets import find_preset
from dcformer.models.rcnn.model import Rcnn

HEADS = {"width": 16, "hidden": 32, "convolutions": 1, "proposals": 60}


def tiny_design(cascade=False, masks=True, **options):
    design = find_preset(f"dcformer-swin-t-{'cascade-' * cascade}mask-rcnn").design
    design = replace(design, heads=replace(design.heads, masks=masks, **HEADS))
    return design.configured(ArchitectureOptions(**{"size": 128, "width": 8, "depths": (1, 1, 1, 1)} | options))


def tiny_rcnn(classes=3, **options):
    """Its last layers start near zero, so they are disturbed: every box, score and mask then depends on the image."""
    torch.manual_seed(0)
    model = Rcnn(tiny_design(**options), classes).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if name.split(".")[-2] in ("cls_logits", "bbox_pred", "cls_score", "mask_fcn_logits") or "voter.conv" in name:
            parameter += 0.1 * torch.randn_like(parameter)
    return model
