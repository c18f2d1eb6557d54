"""The losses of Mask R-CNN and of its cascade, with the thresholds and weights that Swin's detectors use."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection._utils import BalancedPositiveNegativeSampler, Matcher
from torchvision.ops import box_area, box_iou, generalized_box_iou_loss, roi_align

from ...models.rcnn.boxes import clipped, has_area
from ...models.rcnn.model import Rcnn
from ...models.rcnn.proposals import by_anchor
from ...models.rcnn.roi_align import PyramidRoiAlign
from ...models.rcnn.stages import BOX_SIDE, MASK_SIDE, RoiStage, of_class
from ...models.transform import to_coefficients
from .examples import OUTLINE_SIDE, DetectionExample

ANCHOR_MATCHER = Matcher(0.7, 0.3, allow_low_quality_matches=True)
ANCHOR_SAMPLER = BalancedPositiveNegativeSampler(256, 0.5)
STAGE_OVERLAPS = (0.5, 0.6, 0.7)  # what each stage takes for a hit
STAGE_WEIGHTS = (1, 0.5, 0.25)
GIOU_WEIGHT = 10
IN_A_CROWD = 0.5  # the share of a box that has to lie there for it not to count as background
Losses = dict[str, Tensor]


class RcnnLosses(nn.Module):
    """Images go through one at a time, each in its own shape. No layer looks across a batch."""

    def __init__(self, model: Rcnn, regions: int) -> None:
        """Each stage learns from as many `regions` of each image."""
        super().__init__()
        self.model = model
        self.sampler = BalancedPositiveNegativeSampler(regions, 0.25)

    def forward(self, *examples: DetectionExample) -> Losses:
        each = [self.of_image(example) for example in examples]
        return {name: torch.stack([losses[name] for losses in each]).mean() for name in each[0]}

    def of_image(self, example: DetectionExample) -> Losses:
        finder, heads = self.model.finder, self.model.design.heads
        coefficients = to_coefficients(example.pixels[None], self.model.spec)
        _, rows, columns, _ = coefficients.shape
        padding = (0, 0, 0, example.bucket[1] - columns, 0, example.bucket[0] - rows)
        roi_align, votes = finder.unpack(self.model.trunk(functional.pad(coefficients, padding)))
        extent = finder.extent(torch.tensor([[rows, columns]], device=coefficients.device))
        losses = self.of_anchors(votes, extent, example)
        with torch.no_grad():
            proposals, present = finder.proposer(votes, extent, heads.proposals * (2 if heads.cascade else 1))
        boxes = proposals[present]
        for stage, overlap, weight in zip(finder.stages, STAGE_OVERLAPS, STAGE_WEIGHTS, strict=False):
            own, moved = self.of_stage(stage, Matcher(overlap, overlap), roi_align, boxes, example)
            losses |= {name: losses.get(name, 0) + weight * loss for name, loss in own.items()}
            moved = clipped(moved[None], extent)[0]
            boxes = moved[has_area(moved)]
        return losses

    def of_anchors(self, votes: Sequence[Tensor], extent: Tensor, example: DetectionExample) -> Losses:
        proposer = self.model.finder.proposer
        anchors, inside = zip(*(proposer.anchors(level, own, extent) for level, own in enumerate(votes)), strict=True)
        in_image = torch.cat(inside, 1)[0]
        anchors, said = torch.cat(anchors)[in_image], torch.cat([by_anchor(own)[0] for own in votes])[in_image]
        chosen, objects = sample(anchors, example, ANCHOR_MATCHER, ANCHOR_SAMPLER)
        hits = chosen[: len(objects)]
        is_object = (torch.arange(len(chosen), device=chosen.device) < len(hits)).float()
        offsets = proposer.coder.encode_single(example.boxes[objects], anchors[hits])
        sums = {
            "objectness": functional.binary_cross_entropy_with_logits(said[chosen, 0], is_object, reduction="sum"),
            "proposal": functional.l1_loss(said[hits, 1:], offsets, reduction="sum"),
        }
        return {name: loss / max(len(chosen), 1) for name, loss in sums.items()}

    def of_stage(
        self,
        stage: RoiStage,
        matcher: Matcher,
        roi_align: PyramidRoiAlign,
        proposals: Tensor,
        example: DetectionExample,
    ) -> tuple[Losses, Tensor]:
        """Also where the stage moves the proposals that it looked at."""
        boxes = torch.cat([proposals, example.boxes])  # so that there are hits from the first step
        chosen, objects = sample(boxes, example, matcher, self.sampler)
        boxes, hits, truth = boxes[chosen], len(objects), example.boxes[objects]
        logits, offsets = stage(roi_align.crop(boxes, torch.zeros_like(chosen), BOX_SIDE))
        labels = functional.pad(example.classes[objects] + 1, (0, len(chosen) - hits))
        offsets = of_class(offsets, torch.where(labels > 0, labels - 1, logits[:, 1:].argmax(1)))
        moved = stage.coder.decode_single(offsets, boxes)
        if self.model.design.heads.cascade:
            missed = GIOU_WEIGHT * generalized_box_iou_loss(moved[:hits], truth, "sum")
        else:
            missed = functional.l1_loss(offsets[:hits], stage.coder.encode_single(truth, boxes[:hits]), reduction="sum")
        sums = {"class": functional.cross_entropy(logits, labels, reduction="sum"), "box": missed}
        losses = {name: loss / max(len(chosen), 1) for name, loss in sums.items()}
        if self.model.design.heads.masks:
            outlined = has_area(example.outline_boxes[objects])
            losses["mask"] = mask_loss(stage, roi_align, boxes[:hits][outlined], objects[outlined], example)
        return losses, moved.detach()[chosen < len(proposals)]


def sample(
    boxes: Tensor, example: DetectionExample, matcher: Matcher, sampler: BalancedPositiveNegativeSampler
) -> tuple[Tensor, Tensor]:
    """The places of the boxes to learn from, those that hit an object first, and the object that each of those hits."""
    matches = torch.full((len(boxes),), Matcher.BELOW_LOW_THRESHOLD, device=boxes.device)
    if len(example.boxes):
        matches = matcher(box_iou(example.boxes, boxes))
    crowds = example.crowds[:, None]
    shared = (torch.minimum(crowds[..., 2:], boxes[:, 2:]) - torch.maximum(crowds[..., :2], boxes[:, :2])).clamp(min=0)
    in_a_crowd = (shared.prod(2) > IN_A_CROWD * box_area(boxes)).any(0)
    background = (matches == Matcher.BELOW_LOW_THRESHOLD) & ~in_a_crowd
    (hits,), (misses,) = sampler([torch.where(matches >= 0, 1, torch.where(background, 0, -1))])
    hits, misses = hits.nonzero()[:, 0], misses.nonzero()[:, 0]
    return torch.cat([hits, misses]), matches[hits]


def mask_loss(
    stage: RoiStage, roi_align: PyramidRoiAlign, boxes: Tensor, objects: Tensor, example: DetectionExample
) -> Tensor:
    """With no boxes it is 0, but still gives every parameter a gradient, which the other processes wait for."""
    logits = stage.masks(roi_align.crop(boxes, torch.zeros_like(objects), MASK_SIDE // 2), example.classes[objects])
    targets = mask_targets(boxes, objects, example)
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / max(logits.numel(), 1)


def mask_targets(boxes: Tensor, objects: Tensor, example: DetectionExample) -> Tensor:
    """Each object's outline as it lies in a box that hits it."""
    start, end = (corner.repeat(1, 2) for corner in example.outline_boxes[objects].split(2, 1))
    regions = torch.cat([objects[:, None], (boxes - start) / (end - start) * OUTLINE_SIDE], 1)
    shares = roi_align(example.outlines[:, None].float(), regions, [MASK_SIDE] * 2, sampling_ratio=4, aligned=True)
    return (shares[:, 0] >= 0.5).float()
