"""What a network is, as plain data: it travels with trained weights, and needs no torch."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from ..common.errors import DCFormerError
from ..frontend.spec import InputSpec

Compression = Literal["zigzag", "square", "average", "attention"]
Domain = Literal["frequency", "rgb", "idct"]
PATCH = 4  # the side of a Swin token in the frequency map, as in its RGB image
HEAD_WIDTH = 32


class BadArchitecture(DCFormerError, ValueError):
    code = "bad_architecture"


@dataclass(frozen=True)
class SwinShape:
    width: int
    depths: tuple[int, ...]
    heads: tuple[int, ...]
    window: int  # the largest; a stage takes the largest that divides its grid
    kind: Literal["swin"] = "swin"


@dataclass(frozen=True)
class NatShape:
    width: int
    depths: tuple[int, ...]
    heads: tuple[int, ...]
    expansion: int  # of the MLP
    layer_scale: float | None = None
    window: int = 7  # the neighbourhood's side
    kind: Literal["nat"] = "nat"


@dataclass(frozen=True)
class FocalShape:
    width: int
    depths: tuple[int, ...]
    heads: tuple[int, ...]
    window: int
    kind: Literal["focal"] = "focal"


@dataclass(frozen=True)
class VitShape:
    width: int
    depths: tuple[int]
    heads: tuple[int]
    patch: int
    epsilon: float = 1e-6  # of the norms
    nonlinearity: Literal["gelu", "quick_gelu"] = "gelu"
    layer_scale: float | None = None
    pre_norm: bool = False  # one more norm, before the first block, as CLIP has
    prefix: int = 1  # tokens before the patches: the class token, and DeiT's second for distillation
    pooling: Literal["class", "both", "class_and_mean"] = "class"  # "both" of DeiT's; the mean is of the patches
    kind: Literal["vit"] = "vit"

    def pooled(self, tokens: int) -> tuple[tuple[int, int], ...]:
        """The first token and the length of each run whose mean the head reads."""
        second = {"both": (1, 1), "class_and_mean": (self.prefix, tokens - self.prefix)}.get(self.pooling)
        return ((0, 1), second) if second else ((0, 1),)


@dataclass(frozen=True)
class TimmShape:
    """Any of timm's networks, or of transformers', whole, with its own stem and head."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict, hash=False)
    kind: Literal["timm"] = "timm"


Transformer = SwinShape | NatShape | FocalShape | VitShape
Shape = Transformer | TimmShape

SWIN_T = SwinShape(96, (2, 2, 6, 2), (3, 6, 12, 24), window=7)
BACKBONES: dict[str, Transformer] = {
    "swin-t": SWIN_T,
    "swin-s": SwinShape(96, (2, 2, 18, 2), (3, 6, 12, 24), window=7),
    "swin-b": SwinShape(128, (2, 2, 18, 2), (4, 8, 16, 32), window=7),
    "nat-t": NatShape(64, (3, 4, 18, 5), (2, 4, 8, 16), expansion=3),
    "nat-b": NatShape(128, (3, 4, 18, 5), (4, 8, 16, 32), expansion=2, layer_scale=1e-5),
    "focal-t": FocalShape(96, (2, 2, 6, 2), (3, 6, 12, 24), window=7),
    "vit-b": VitShape(768, (12,), (12,), patch=16),
}


@dataclass(frozen=True)
class Front:
    """What lies between the coefficients and the stem.

    A compression makes each block a patch of `block / tau` points a side, in three planes. Under a "selection",
    any channels at all, each block is one point.
    """

    tau: int = 2
    compression: Compression | Literal["selection"] = "square"
    domain: Domain | Literal["dense"] = "frequency"  # "rgb" and "idct" go back to pixels; "dense" is DenseDCT
    embedding: bool = True


@dataclass(frozen=True)
class Architecture:
    spec: InputSpec
    shape: Annotated[Shape, Field(discriminator="kind")]
    front: Front | None = None  # None: it has been folded into the stem, and each block is one token

    @property
    def side(self) -> int:
        """How many points a side each block has in the map that the stem reads."""
        if self.front is None or self.front.compression == "selection":
            return 1
        return self.spec.scales[0].block // self.front.tau

    @property
    def patch(self) -> int:
        """How many of those points a side make a token."""
        patch = self.shape.patch if isinstance(self.shape, VitShape) else PATCH
        return patch // PATCH if self.front is None or self.front.compression == "selection" else patch

    @property
    def tokens(self) -> tuple[int, int]:
        rows, columns, _ = self.spec.shape
        return rows * self.side // self.patch, columns * self.side // self.patch

    @property
    def stride(self) -> int:
        """A token's side in the pixels that the front end resizes to."""
        return self.spec.scales[0].samples * self.patch // self.side

    def to_json(self) -> dict[str, Any]:
        return TypeAdapter(Architecture).dump_python(self, mode="json")

    @staticmethod
    def from_json(description: dict[str, Any]) -> "Architecture":
        return TypeAdapter(Architecture).validate_python(description)
