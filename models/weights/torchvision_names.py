"""timm's name for a state dict of one of torchvision's usual networks, with torchvision's preprocessing."""

import re
from collections.abc import Mapping

from torch import Tensor

# By the blocks of the second and third stages, the first 3×3 convolution's outputs and inputs, and bottlenecks.
_RESNETS: dict[tuple[int, ...], str] = {
    (2, 2, 64, 64, False): "resnet18",
    (4, 6, 64, 64, False): "resnet34",
    (4, 6, 64, 64, True): "resnet50",
    (4, 23, 64, 64, True): "resnet101",
    (8, 36, 64, 64, True): "resnet152",
    (4, 6, 128, 128, True): "wide_resnet50_2",
    (4, 23, 128, 128, True): "wide_resnet101_2",
    (4, 6, 128, 4, True): "resnext50_32x4d",
    (4, 23, 256, 8, True): "resnext101_32x8d",
}
_DENSENETS = {(24, 64): 121, (36, 96): 161, (32, 64): 169, (48, 64): 201}  # by the third block's layers, and the stem


def torchvision_name(state: Mapping[str, Tensor]) -> str | None:
    def count(pattern: str) -> int:
        return sum(bool(re.fullmatch(pattern, name)) for name in state)

    name = None
    if (first := state.get("layer1.0.conv2.weight")) is not None and "conv1.weight" in state:
        blocks = (count(rf"layer{stage}\.\d+\.conv1\.weight") for stage in (2, 3))
        name = _RESNETS.get((*blocks, *first.shape[:2], "layer1.0.conv3.weight" in state))
    elif (stem := state.get("features.conv0.weight")) is not None:
        depth = _DENSENETS.get((count(r"features\.denseblock3\.\w+\.conv1\.weight"), len(stem)))
        name = depth and f"densenet{depth}"
    return f"{name}.tv_in1k" if name else None
