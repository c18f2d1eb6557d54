"""Measures the range that each channel of DETR's maps takes on some images."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from ...models.detr.model import Detr
from ...models.detr.resnet import Bottleneck
from ..int8 import Ranges


def _maps(model: Detr) -> dict[str, nn.Module]:
    """By the convolution that writes each, the module whose output it is."""
    maps: dict[str, nn.Module] = {"stem": model.stem}
    for name, block in model.named_modules():
        if isinstance(block, Bottleneck):
            maps |= {f"{name}.{part}": block if part == "conv3" else layer for part, layer in block.named_children()}
    return maps


def measure_maps(model: Detr, images: Iterable[np.ndarray]) -> Ranges:
    """For each map, [3, channels]: the lowest, the highest and the mean value."""
    seen: dict[str, list[Tensor]] = {name: [] for name in _maps(model)}

    def watch(name: str, module: nn.Module) -> torch.utils.hooks.RemovableHandle:
        def record(_: nn.Module, __: object, output: Tensor) -> None:
            values = (output if name.endswith("shortcut") else output.relu())[0]
            seen[name].append(torch.stack([values.amin((1, 2)), values.amax((1, 2)), values.mean((1, 2))]))

        return module.register_forward_hook(record)

    hooks = [watch(name, module) for name, module in _maps(model).items()]
    with torch.inference_mode():
        for image in images:
            model(torch.from_numpy(image)[None], torch.tensor([image.shape[:2]]))
    for hook in hooks:
        hook.remove()
    stacked = {name: torch.stack(each, 1).numpy() for name, each in seen.items()}
    return {name: np.stack([low.min(0), high.max(0), mean.mean(0)]) for name, (low, high, mean) in stacked.items()}
