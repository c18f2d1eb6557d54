"""The heads on each region. Mask R-CNN has one stage, and the cascade (Cai and Vasconcelos, 2018) three."""

from functools import partial

from torch import Tensor, nn
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.faster_rcnn import FastRCNNConvFCHead, FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor

from .design import Heads

BOX_SIDE = 7
MASK_SIDE = 28  # twice the side of the features that it is made from


class RoiStage(nn.Module):
    def __init__(self, heads: Heads, classes: int, number: int) -> None:
        """Each later stage gets better boxes, so its offsets are in finer units."""
        super().__init__()
        width, convolutions = heads.width, [heads.width] * heads.convolutions
        self.box_head: nn.Module
        if heads.cascade:  # Swin's, with a norm that does not depend on the batch
            norm = partial(nn.GroupNorm, width // 8)
            self.box_head = FastRCNNConvFCHead((width, BOX_SIDE, BOX_SIDE), convolutions, [heads.hidden], norm)
        else:
            self.box_head = TwoMLPHead(width * BOX_SIDE**2, heads.hidden)
        self.predictor = FastRCNNPredictor(heads.hidden, classes + 1)
        for layer, spread in (self.predictor.cls_score, 0.01), (self.predictor.bbox_pred, 0.001):
            nn.init.normal_(layer.weight, std=spread)
            nn.init.zeros_(layer.bias)
        fineness = 5 * (number + 1)
        self.coder = BoxCoder((2 * fineness, 2 * fineness, fineness, fineness))
        if heads.masks:
            self.mask_head = MaskRCNNHeads(width, convolutions, 1)
            self.mask_predictor = MaskRCNNPredictor(width, width, classes)
            nn.init.normal_(self.mask_predictor.get_parameter("mask_fcn_logits.weight"), std=0.001)

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [n, 1 + classes], the background's first, and each class's offsets [n, classes, 4]."""
        logits, offsets = self.predictor(self.box_head(crops))
        return logits.float(), offsets.float().unflatten(1, (-1, 4))[:, 1:]

    def masks(self, crops: Tensor, classes: Tensor) -> Tensor:
        """Logits [n, side, side], each for its own class."""
        return of_class(self.mask_predictor(self.mask_head(crops)), classes).float()


def of_class(values: Tensor, classes: Tensor) -> Tensor:
    """[n, classes, ...] to [n, ...]."""
    places = classes.reshape(-1, *[1] * (values.ndim - 1)).expand(-1, 1, *values.shape[2:])
    return values.gather(1, places)[:, 0]
