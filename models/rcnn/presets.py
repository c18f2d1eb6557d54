"""The paper's detectors. Listing them imports no torch."""

from dataclasses import dataclass
from typing import Literal

from ...frontend.spec import InputSpec, Scale, low_square
from ..architecture import BACKBONES, Architecture, Front
from ..weights.sources import SWIN_B_WEIGHTS, SWIN_S_WEIGHTS, SWIN_T_WEIGHTS, Cost
from .design import Design, Heads

STARTS = {"swin-t": SWIN_T_WEIGHTS, "swin-s": SWIN_S_WEIGHTS, "swin-b": SWIN_B_WEIGHTS}  # converted for a backbone
COCO_CLASSES = 80
_SPEC = InputSpec(  # τ=2: the low 4×4 of each 8×8 block at 800×1333
    resize=400,
    crop=0,
    longest=666,
    filter="bicubic",
    mean=(0.485, 0.456, 0.406),
    std=(0.229, 0.224, 0.225),
    scales=(Scale(block=8, samples=4, grid=(104, 136), selection=low_square(4)),),
    grain=False,
)


@dataclass(frozen=True)
class RcnnPreset:
    backbone: str
    cascade: bool
    cost: Cost  # at 800×1333, with COCO's 80 classes, 1,000 proposals and 100 masks
    task: Literal["detect"] = "detect"
    source: None = None
    tuning: None = None
    provenance: str = "none; you train it"

    @property
    def name(self) -> str:
        return f"dcformer-{self.backbone}-{'cascade-' * self.cascade}mask-rcnn"

    @property
    def summary(self) -> str:
        return f"{'Cascade ' * self.cascade}Mask R-CNN on {self.backbone.title()}: boxes and masks at 800 px"

    @property
    def design(self) -> Design:
        return Design(Architecture(_SPEC, BACKBONES[self.backbone], Front()), Heads(self.cascade))


RCNNS = (
    RcnnPreset("swin-t", cascade=False, cost=Cost(47.8, 121.3)),
    RcnnPreset("swin-s", cascade=False, cost=Cost(69.1, 145.6)),
    RcnnPreset("swin-t", cascade=True, cost=Cost(85.6, 599.6)),
    RcnnPreset("swin-s", cascade=True, cost=Cost(107.0, 623.9)),
)
