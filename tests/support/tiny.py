"""A small seeded DCFormer, for tests that are about the machinery and not about what the labels mean."""

import torch

from dcformer.frontend.spec import InputSpec, Scale, low_square
from dcformer.models.dcformer import DCFormer
from dcformer.models.presets import SwinShape

SPEC = InputSpec(
    72, 64, "bicubic", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), (Scale(8, 4, (16, 16), low_square(4)),)
)
SHAPE = SwinShape(width=32, depths=(2, 1), heads=(1, 2), window=4)
LABELS = [f"class {n}" for n in range(9)] + ['<b>"zèbre", \x1b[31m']


def tiny_model(spec=SPEC, shape=SHAPE, classes=10, seed=0, front=None):
    """Every parameter is disturbed, so that a kernel which drops one gives another answer."""
    torch.manual_seed(seed)
    model = DCFormer(spec, shape, classes, front).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1 or name.endswith(("table", "cls_token", "pos_embed")):
            parameter += torch.randn_like(parameter) * (1 if name.endswith("table") else 0.2)
    model.stem.weight *= 1 if front else 0.05
    model.head.weight *= 6
    return model
