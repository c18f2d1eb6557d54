"""The models that have a name. Listing them imports no torch."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ..common.errors import DCFormerError
from ..frontend.spec import Channel, InputSpec, Scale, low_square, zigzag
from .architecture import BACKBONES, Architecture, Front, Shape, VitShape
from .architecture import SwinShape as SwinShape
from .detr.preset import DETR_R50, DetrPreset
from .options import ArchitectureOptions, configure
from .rcnn.presets import RCNNS, RcnnPreset
from .weights.sources import SWIN_B_WEIGHTS, SWIN_S_WEIGHTS, SWIN_T_WEIGHTS, VIT_B_WEIGHTS, Cost, Pretrained

TUNING = Path(__file__).with_name("tuning")


class UnknownModel(DCFormerError):
    code = "unknown_model"
    status = 404


class NoWeights(DCFormerError):
    code = "no_weights"


@dataclass(frozen=True)
class Draft:
    """The cheap first model: the same crop and weights under fewer blocks, in smaller windows."""

    window: int


@dataclass(frozen=True)
class Preset:
    name: str
    summary: str
    architecture: Architecture
    source: Pretrained | None  # None: the user trains it
    cost: Cost | None = None  # with a head of 1,000 classes, as for ImageNet
    tuning: str | None = None  # the file in TUNING with its INT8 ranges and its draft's refitted parameters
    draft: Draft | None = None
    task: Literal["classify", "embed"] = "classify"

    @property
    def spec(self) -> InputSpec:
        return self.architecture.spec

    @property
    def shape(self) -> Shape:
        return self.architecture.shape

    @property
    def provenance(self) -> str:
        if self.source is None:
            return "none; you train it"
        return f"converted from {self.source.repository}" + (", with a refitted draft" if self.draft else "")


AnyPreset = Preset | DetrPreset | RcnnPreset

_HALF_BAND = InputSpec(  # τ=2: the low 4×4 of each 8×8 block at 448 px
    resize=248,
    crop=224,
    filter="bicubic",
    mean=(0.485, 0.456, 0.406),
    std=(0.229, 0.224, 0.225),
    scales=(Scale(block=8, samples=4, grid=(56, 56), selection=low_square(4)),),
)
_VIT = replace(_HALF_BAND, resize=224, stretch=True, filter="bilinear", mean=(0.5,) * 3, std=(0.5,) * 3)


def _converted(backbone: str, spec: InputSpec = _HALF_BAND) -> Architecture:
    return Architecture(spec, BACKBONES[backbone], Front())


def _from_scratch(backbone: str) -> Architecture:
    return configure(_converted(backbone), ArchitectureOptions(), scratch=True)


def _lowest(luma: int, chroma: int, block: int) -> tuple[Channel, ...]:
    return (*zigzag(luma, block)[:luma], *zigzag(chroma, block)[chroma:])


def _dense(backbone: str) -> Architecture:
    scales = Scale(8, 8, (56, 56), _lowest(14, 5, 8)), Scale(6, 6, (56, 56), _lowest(18, 6, 6))
    front = Front(tau=1, compression="selection", domain="dense", embedding=False)
    return Architecture(replace(_HALF_BAND, scales=scales), BACKBONES[backbone], front)


_SWIN_T = Preset(
    "dcformer-swin-t",
    "Swin-T on 56×56 blocks; the plain conversion",
    _converted("swin-t"),
    SWIN_T_WEIGHTS,
    Cost(28.3, 4.5),
    "swin-t.safetensors",
)
_CLASSIFIERS = (
    replace(
        _SWIN_T,
        name="dcformer-swin-t-fast",
        summary="40×40 blocks first, and all 56×56 only for images that leave it in doubt",
        draft=Draft(window=5),
    ),
    _SWIN_T,
    Preset("dcformer-swin-s", "Swin-S on 56×56 blocks", _converted("swin-s"), SWIN_S_WEIGHTS, Cost(49.6, 8.75)),
    Preset("dcformer-swin-b", "Swin-B on 56×56 blocks", _converted("swin-b"), SWIN_B_WEIGHTS, Cost(87.8, 15.44)),
    Preset("dcformer-vit-b", "ViT-B on 56×56 blocks", _converted("vit-b", _VIT), VIT_B_WEIGHTS, Cost(86.6, 17.57)),
    Preset("dcformer-nat-t", "NAT-T on 32×32 blocks, in zigzag order", _from_scratch("nat-t"), None, Cost(27.9, 1.49)),
    Preset("dcformer-nat-b", "NAT-B on 32×32 blocks, in zigzag order", _from_scratch("nat-b"), None, Cost(89.7, 4.6)),
    Preset("densedct-swin-t", "Swin-T on 54 channels of 8×8 and 6×6 blocks", _dense("swin-t"), None, Cost(28.3, 4.48)),
    Preset("densedct-focal-t", "Focal-T on the same 54 channels", _dense("focal-t"), None, Cost(28.3, 4.9)),
)
_DINOV2_S = Preset(
    "dcformer-dinov2-s",
    "DINOv2's ViT-S/14; embeddings of 384 numbers, for search, duplicates and your own classes",
    Architecture(  # a patch of 14 pixels is 7×7 blocks
        replace(_HALF_BAND, resize=256, round_down=True, scales=(Scale(4, 2, (112, 112), low_square(2)),)),
        VitShape(384, (12,), (6,), patch=14, layer_scale=1.0),
        Front(),
    ),
    Pretrained(
        "facebook/dinov2-small",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    ),
    Cost(22.0, 6.13),
    task="embed",
)
FROM_SCRATCH = {  # GFLOPs on the paper's input: 256 px at τ=2
    "dcformer-swin-t": 1.48,
    "dcformer-swin-s": 2.88,
    "dcformer-swin-b": 5.07,
    "dcformer-vit-b": 5.64,
    "dcformer-nat-t": 1.49,
    "dcformer-nat-b": 4.6,
}
PRESETS: dict[str, AnyPreset] = {preset.name: preset for preset in (*_CLASSIFIERS, _DINOV2_S, DETR_R50, *RCNNS)}
DEFAULT = "dcformer-swin-t-fast"
DEFAULT_DETECTOR = DETR_R50.name
DEFAULT_EMBEDDER = _DINOV2_S.name


def find_preset(name: str) -> AnyPreset:
    if name not in PRESETS:
        raise UnknownModel(f"expected a bundle's folder or one of the presets {', '.join(PRESETS)}, got {name!r}")
    return PRESETS[name]


def weights_of(preset: AnyPreset) -> Pretrained:
    if preset.source is None:
        raise NoWeights(
            f"{preset.name} has no weights until you run `dcformer train {preset.name} --data DIR --out RUN`, "
            "then `dcformer export RUN --out BUNDLE`; use that bundle's folder"
        )
    return preset.source
