"""From the feature pyramid to boxes, scores and masks: all that needs non-maximum suppression or RoIAlign."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from .boxes import best, clipped, has_area, suppress
from .design import Heads
from .proposals import LEVELS, Proposer
from .roi_align import PyramidRoiAlign
from .stages import BOX_SIDE, MASK_SIDE, RoiStage, of_class

DETECTIONS = 100
OVERLAP = 0.5


class Finder(nn.Module):
    def __init__(self, heads: Heads, classes: int, stride: int, block: int) -> None:
        """`stride` and `block` are the sides of a token and of a DCT block, in pixels."""
        super().__init__()
        self.heads, self.classes, self.stride, self.block = heads, classes, stride, block
        self.proposer = Proposer(stride)
        stages = nn.ModuleList(RoiStage(heads, classes, number) for number in range(3 if heads.cascade else 1))
        self.stages = cast(Sequence[RoiStage], stages)

    def forward(self, maps: Sequence[Tensor], size: Tensor, mask_threshold: Tensor) -> tuple[Tensor, ...]:
        """The trunk's `maps` to the outputs that `runtime/detector.py` describes."""
        roi_align, votes = self.unpack(maps)
        extent = self.extent(size)
        proposals, present = self.proposer(votes, extent, self.heads.proposals)
        scores, boxes, classes = self.classify(roi_align, proposals, present, extent)
        by_class = scores[..., None] * (classes[..., None] == torch.arange(self.classes, device=scores.device))
        outputs = by_class, boxes / extent.clamp(min=1).repeat(1, 2)[:, None]
        if not self.heads.masks:
            return outputs
        return *outputs, self.outline(roi_align, boxes, classes, (scores >= mask_threshold) & (scores > 0))

    def unpack(self, maps: Sequence[Tensor]) -> tuple[PyramidRoiAlign, Sequence[Tensor]]:
        return PyramidRoiAlign([level.permute(0, 3, 1, 2) for level in maps[:-LEVELS]], self.stride), maps[-LEVELS:]

    def extent(self, size: Tensor) -> Tensor:
        """Rows and columns of blocks to width and height."""
        return torch.stack([size[:, 1], size[:, 0]], 1).float() * self.block

    def classify(
        self, roi_align: PyramidRoiAlign, boxes: Tensor, present: Tensor, extent: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each stage moves the boxes for the next. The scores are those of all stages' mean logits."""
        count, images, opinions = self.heads.proposals, _images(boxes), []
        for stage in self.stages:
            logits, offsets = stage(roi_align.crop(boxes.flatten(0, 1), images, BOX_SIDE))
            opinions.append(logits)
            if stage is not self.stages[-1]:
                offsets = of_class(offsets, logits[:, 1:].argmax(1))
            moves = stage.coder.decode_single(offsets.flatten(1), boxes.flatten(0, 1))
            boxes = clipped(moves.reshape(boxes.shape[0], -1, 4), extent)
        boxes = boxes.reshape(-1, count, self.classes, 4).transpose(1, 2)  # [batch, classes, count, 4]
        scores = torch.stack(opinions).mean(0).softmax(1)[:, 1:].reshape(-1, count, self.classes).transpose(1, 2)
        scores = scores * (present[:, None] & has_area(boxes))
        left = suppress(boxes.flatten(0, 1), scores.flatten(0, 1), OVERLAP, DETECTIONS)
        scores, boxes, places = best(left.reshape(-1, self.classes * count), boxes.flatten(1, 2), DETECTIONS)
        return scores, boxes * (scores > 0)[..., None], torch.div(places, count, rounding_mode="trunc")

    def outline(self, roi_align: PyramidRoiAlign, boxes: Tensor, classes: Tensor, wanted: Tensor) -> Tensor:
        """Masks for the `wanted` detections, and zeros for the rest, which cost nothing."""
        wanted = wanted.flatten()
        first = torch.arange(wanted.shape[0], device=wanted.device) == 0  # not every runtime convolves an empty batch
        chosen = (wanted | first).nonzero()[:, 0]
        torch._check(chosen.shape[0] > 0)
        crops = roi_align.crop(boxes.flatten(0, 1)[chosen], _images(boxes)[chosen], MASK_SIDE // 2)
        found = torch.stack([stage.masks(crops, classes.flatten()[chosen]).sigmoid() for stage in self.stages]).mean(0)
        masks = found.new_zeros(wanted.shape[0], MASK_SIDE, MASK_SIDE).index_put((chosen,), found)
        return (masks * wanted[:, None, None]).reshape(-1, DETECTIONS, MASK_SIDE, MASK_SIDE)


def _images(boxes: Tensor) -> Tensor:
    """For each box of [batch, n, 4], once flattened, its image."""
    return torch.arange(boxes.shape[0], device=boxes.device)[:, None].expand(-1, boxes.shape[1]).flatten()
