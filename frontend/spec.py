"""What a model expects to be fed. It travels with the weights, so preprocessing cannot drift."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field

Filter = Literal["bicubic", "bilinear", "lanczos", "nearest", "box", "hamming"]  # Pillow's
Box = tuple[int, int, int, int]  # left, top, right and bottom, in the upright image's pixels
Channel = tuple[int, int, int]  # plane (0 Y, 1 Cb, 2 Cr), vertical frequency, horizontal frequency


def low_square(side: int) -> tuple[Channel, ...]:
    """The lowest `side` x `side` frequencies of each plane, row by row."""
    return tuple((plane, v, u) for plane in range(3) for v in range(side) for u in range(side))


def zigzag(count: int, block: int = 8) -> tuple[Channel, ...]:
    """The first `count` frequencies of each plane, in JPEG's zigzag order."""
    pairs = [(v, u) for v in range(block) for u in range(block)]
    pairs.sort(key=lambda pair: (sum(pair), pair[0] if sum(pair) % 2 else pair[1]))
    return tuple((plane, v, u) for plane in range(3) for v, u in pairs[:count])


@dataclass(frozen=True)
class Scale:
    """One grid of DCT blocks over the crop.

    The crop is resized to `samples` pixels for each side of a block and transformed at that size. The result is
    multiplied by `block / samples`, which puts it in the units of a `block` x `block` orthonormal DCT of JPEG's
    level-shifted YCbCr. With `samples == block` this is the plain block DCT. Converted weights take fewer, so
    that they see the very resize that they were trained on.
    """

    block: int
    samples: int
    grid: tuple[int, int]  # rows, columns
    selection: tuple[Channel, ...]

    def __post_init__(self) -> None:
        if not 1 <= self.samples <= self.block or min(self.grid) < 1 or not self.selection:
            raise ValueError(f"expected 1 <= samples <= block, a grid and a selection, got {self}")
        for plane, v, u in self.selection:
            if not (0 <= plane < 3 and 0 <= v < self.samples and 0 <= u < self.samples):
                raise ValueError(f"channel {(plane, v, u)} lies outside 3 planes of {self.samples} frequencies a side")


@dataclass(frozen=True)
class InputSpec:
    """The crop, and the grids that are laid over it and joined along the channel axis.

    The crop is torchvision's `Resize(resize)` and `CenterCrop(crop)` of the upright image, rounding included.
    Only an `exact` crop may be larger than the resize, and is then padded with black.
    A `crop` of 0 is the whole image, its short side resized to `resize` but its long side to at most `longest`.
    The grid is then a bucket, and `fitted` gives the part of it that an image fills.
    `mean` and `std` are the RGB normalisation. The model's stem holds it, so coefficients arrive unnormalised.
    """

    resize: int
    crop: int
    filter: Filter
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    scales: tuple[Scale, ...]
    longest: int = 0
    grain: bool = True  # see `grain.py`
    stretch: bool = False  # both sides are resized to `resize` before the crop, whatever the image's shape
    exact: bool = False  # the whole image is decoded to pixels, and resized and cropped by torchvision's very steps
    pad: bool = False  # the long side is resized to `resize`, and the rest of the crop has the colour `mean`
    grey: bool = False  # the network sees only luma, so an `exact` resize is of Pillow's mode L
    round_down: bool = False  # a crop that cannot lie in the very middle lies left of it and above, as in transformers
    box: Annotated[Box | None, Field(exclude=True)] = None  # one request's: this part stands for the whole image

    def __post_init__(self) -> None:
        if not self.crop and not 1 <= self.resize <= self.longest:
            raise ValueError(f"expected a longest side of at least the resize of {self.resize}, got {self.longest}")
        if self.crop < 0 or self.resize < 1 or (self.crop > self.resize and not self.exact):
            raise ValueError(f"expected a crop between 0 and the resize of {self.resize}, got {self.crop}")
        if (self.pad or self.filter not in ("bicubic", "bilinear")) and not self.exact:
            raise ValueError("only an exact spec can pad, or have another filter than bicubic or bilinear")
        if len({scale.grid for scale in self.scales}) != 1:
            raise ValueError(f"expected scales with one grid, got {[scale.grid for scale in self.scales]}")

    @property
    def shape(self) -> tuple[int, int, int]:
        """Rows, columns and channels of one image's coefficients."""
        return (*self.scales[0].grid, sum(len(scale.selection) for scale in self.scales))

    def with_grid(self, rows: int, columns: int) -> "InputSpec":
        """The same crop under another number of blocks."""
        return replace(self, scales=tuple(replace(scale, grid=(rows, columns)) for scale in self.scales))

    def margin(self, resized: int) -> int:
        """How many pixels of a resized side lie before the crop."""
        return (resized - self.crop) // 2 if self.round_down else round((resized - self.crop) / 2)

    def uncropped(self) -> "InputSpec":
        """The same grid over all of the image, which is squashed to a square unless the model pads it."""
        return replace(self, resize=self.crop, stretch=not self.pad)

    def part(self, width: int, height: int) -> Box:
        """What is resized and cropped of an upright image."""
        return self.box or (0, 0, width, height)

    def fitted(self, width: int, height: int) -> "InputSpec":
        """The spec whose grid an upright image just fills. Only a whole image's depends on its size."""
        if self.crop:
            return self
        zoom = min(self.resize / min(width, height), self.longest / max(width, height))
        samples = max(scale.samples for scale in self.scales)
        return self.with_grid(*(max(round(side * zoom / samples), 1) for side in (height, width)))


def whole_picture(rows: int, columns: int) -> InputSpec:
    """All of an image as that many YCbCr pixels."""
    scale = Scale(1, 1, (rows, columns), low_square(1))
    return InputSpec(1, 0, "bicubic", (0, 0, 0), (1, 1, 1), (scale,), longest=1, grain=False)
