"""The default detector."""

from dataclasses import dataclass
from typing import Literal

from ...frontend.spec import InputSpec, Scale, low_square
from ..weights.sources import Cost, Pretrained


@dataclass(frozen=True)
class DetrShape:
    width: int  # of the ResNet's stem
    depths: tuple[int, ...]
    hidden: int
    feed_forward: int
    layers: int  # in the encoder, and again in the decoder
    queries: int


@dataclass(frozen=True)
class DetrPreset:
    name: str
    summary: str
    spec: InputSpec
    buckets: tuple[tuple[int, int], ...]  # rows and columns of blocks, the smallest first
    shape: DetrShape
    source: Pretrained
    tuning: str  # the file with its INT8 ranges
    cost: Cost  # for 800×1066 pixels
    task: Literal["detect"] = "detect"

    @property
    def provenance(self) -> str:
        return f"converted from {self.source.repository}"


DETR_R50 = DetrPreset(
    "dct-detr-r50",
    "DETR on a ResNet-50, for COCO's 80 kinds of object; the whole image at 800 px",
    InputSpec(  # a 7×7 convolution with a stride of 2 over pixels is a 4×4 one over blocks of 2×2
        resize=800,
        crop=0,
        longest=1333,
        filter="bilinear",
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
        scales=(Scale(block=2, samples=2, grid=(400, 544), selection=low_square(2)),),
        grain=False,
    ),
    ((400, 400), (400, 544), (544, 400), (400, 672), (672, 400)),  # square, 4:3 and wider, each way up
    DetrShape(width=64, depths=(3, 4, 6, 3), hidden=256, feed_forward=2048, layers=6, queries=100),
    Pretrained(
        "facebook/detr-resnet-50",
        "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
        "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    ),
    "detr-r50.safetensors",
    Cost(41.6, 81.8),
)
