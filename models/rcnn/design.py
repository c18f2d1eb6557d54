"""What an R-CNN is built from, as plain data: it travels with trained weights, and needs no torch."""

import math
from dataclasses import dataclass, replace

from ..architecture import Architecture, BadArchitecture, NatShape, SwinShape
from ..options import MAX_SIZE, ArchitectureOptions, configure

Grid = tuple[int, int]  # rows and columns of blocks
STAGES = 4
MIN_SIZE = 32


@dataclass(frozen=True)
class Heads:
    cascade: bool
    masks: bool = True
    width: int = 256  # of the pyramid and of every convolution after it
    hidden: int = 1024
    convolutions: int = 4
    proposals: int = 1000


@dataclass(frozen=True)
class Design:
    """Its lengths are in the pixels that the DCT is taken of."""

    architecture: Architecture
    heads: Heads

    @property
    def block(self) -> int:
        return self.architecture.spec.scales[0].block

    @property
    def stride(self) -> int:
        """A token's side, which is 4τ."""
        return self.block * self.architecture.patch // self.architecture.side

    @property
    def size(self) -> int:
        """An image's short side, unless that would make its long side more than `longest`."""
        return round(self.architecture.spec.resize * self._zoom)

    @property
    def longest(self) -> int:
        return round(self.architecture.spec.longest * self._zoom)

    @property
    def buckets(self) -> list[Grid]:
        """Square, 4:3 and wider, each way up, the smallest first. Every stage can halve them."""
        step = math.lcm(self.stride << (STAGES - 1), self.block)
        sides = self.size, min(self.size * 4 / 3, self.longest), self.longest
        short, *longer = (math.ceil(side / step) * step // self.block for side in sides)
        return list(dict.fromkeys(grid for side in (short, *longer) for grid in ((short, side), (side, short))))

    @property
    def widest(self) -> Grid:
        return max(self.buckets, key=lambda grid: grid[1])

    def bucket(self, rows: int, columns: int) -> Grid:
        return next(grid for grid in self.buckets if rows <= grid[0] and columns <= grid[1])

    def resized(self, size: int, longest: int) -> "Design":
        spec = replace(self.architecture.spec, resize=round(size / self._zoom), longest=int(longest / self._zoom))
        changed = replace(self, architecture=replace(self.architecture, spec=spec))
        spec = spec.with_grid(*changed.bucket(*spec.fitted(4, 3).shape[:2]))
        return replace(self, architecture=replace(self.architecture, spec=spec))

    def configured(self, options: ArchitectureOptions, scratch: bool = False) -> "Design":
        """`options.size` is the short side, and the long one follows it."""
        size = self.size if options.size is None else options.size
        if not MIN_SIZE <= size <= MAX_SIZE:
            raise BadArchitecture(f"expected --size between {MIN_SIZE} and {MAX_SIZE}, got {size}")
        whole_blocks = replace(options, size=8 * (options.block or self.block))
        architecture = configure(self.architecture, whole_blocks, scratch)
        if not isinstance(shape := architecture.shape, SwinShape | NatShape):
            raise BadArchitecture(f"expected a --backbone of Swin or NAT, got {options.backbone}")
        if len(shape.depths) != STAGES:
            raise BadArchitecture(f"expected --depths for the {STAGES} levels of a pyramid, got {shape.depths}")
        return replace(self, architecture=architecture).resized(size, round(self.longest * size / self.size))

    @property
    def _zoom(self) -> float:
        return self.block / self.architecture.spec.scales[0].samples
