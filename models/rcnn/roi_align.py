"""RoIAlign over a feature pyramid."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad
from torchvision.ops import roi_align

CELLS = 28  # a box goes to the finest level on which it is fewer cells across; at a stride of 4 this is FPN's rule


class PyramidRoiAlign:
    """The levels on one map, each under the last, so that one RoIAlign serves boxes of all sizes in any order."""

    def __init__(self, pyramid: Sequence[Tensor], stride: int) -> None:
        columns = pyramid[0].shape[3]
        framed = [pad(level, (1, 1, 1, 1), "replicate") for level in pyramid]  # as RoIAlign treats a map's edge
        self.map = torch.cat([pad(level, (0, columns + 2 - level.shape[3])) for level in framed], 2).float()
        self.rows = [level.shape[2] for level in framed]
        self.stride = stride

    def crop(self, boxes: Tensor, images: Tensor, side: int) -> Tensor:
        """[n, channels, side, side] for `boxes` [n, 4], which lie in those `images` [n] of the batch."""
        cells = boxes / self.stride
        area = (cells[:, 2] - cells[:, 0]) * (cells[:, 3] - cells[:, 1])
        scale, top = torch.ones_like(area), torch.zeros_like(area)
        for level, rows in enumerate(self.rows[:-1]):
            coarser = (area >= (CELLS << level) ** 2).float()
            scale, top = scale - coarser * scale / 2, top + coarser * rows
        placed = cells * scale[:, None] + 1 + torch.stack([torch.zeros_like(top), top] * 2, 1)
        regions = torch.cat([images[:, None].float(), placed], 1)
        return roi_align(self.map, regions, [side, side], sampling_ratio=2, aligned=True)
