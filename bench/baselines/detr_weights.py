"""Exports the published DETR on RGB pixels, and checks its lower precisions."""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...export.detection.agreement import FOUND, same_objects
from ...export.detection.detr import OUTPUTS, pretrained_detr
from ...export.gate import AGREEMENT
from ...export.onnx import trace
from ...models.detr.convert import pixel_stem
from ...models.detr.model import Detr
from ...models.detr.preset import DETR_R50
from ...models.weights.published import published_arrays
from ..evaluation.quality import Check
from . import pixels
from .baseline import ONNX_GRAPH, Baseline, Outputs
from .detr import SPEC, RgbDetector, detections, resized


class RgbDetr(nn.Module):
    """It takes bytes, [batch, rows, columns, 3], so that the runtime can fuse the normalisation."""

    def __init__(self, model: Detr, stem: tuple[Tensor, Tensor]) -> None:
        super().__init__()
        self.model = model
        tensors = (*stem, *(255 * torch.tensor([model.spec.mean, model.spec.std])))
        self.weight, self.bias, self.mean, self.std = (nn.Parameter(each, requires_grad=False) for each in tensors)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        x = ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)
        x = functional.conv2d(x, self.weight, self.bias, stride=2, padding=3)
        x = functional.max_pool2d(x.relu(), 3, 2, padding=1)
        for block in self.model.backbone.blocks:
            x = block(x, None)
        return self.model.answer(x, x.new_ones(x.shape[0], 1, *x.shape[2:]))


def rgb_detr() -> RgbDetr:
    weight, bias = map(torch.from_numpy, pixel_stem(published_arrays(DETR_R50.source)))
    return RgbDetr(pretrained_detr(DETR_R50), (weight, bias))


class DetrWeights(Baseline):
    name, identity, row = "DETR", DETR_R50.source.sha256, RgbDetector
    hybrid = True
    most_calibrated, most_checked = 16, 24

    def export(self, folder: Path) -> None:
        example = torch.zeros(2, 200, 267, 3, dtype=torch.uint8)
        onnx.save(trace(rgb_detr(), [example], ["pixels"], OUTPUTS, any_size=True), folder / ONNX_GRAPH)

    def network_input(self, data: bytes) -> np.ndarray:
        picture = pixels.opened(data)
        size = pixels.whole_size(*pixels.upright_size(picture), SPEC.resize, SPEC.longest)
        return resized(pixels.decoded(picture, min(size)), size)

    def check(self, found: Outputs, expected: Outputs) -> Check:
        side = SPEC.resize  # overlaps are the same in an image of any size
        same = same_objects(*([detections(each, side, side, FOUND) for each in rows] for rows in (found, expected)))
        return Check(images=len(found), agreement=same, passes=same is None or same >= AGREEMENT)
