"""How the options of `dcformer train` change a preset's architecture. It needs no torch."""

import math
from dataclasses import dataclass, replace
from typing import get_args

from ..frontend.spec import Channel, Scale, low_square, zigzag
from .architecture import (
    BACKBONES,
    HEAD_WIDTH,
    Architecture,
    BadArchitecture,
    Compression,
    Domain,
    FocalShape,
    Front,
    Shape,
    SwinShape,
    TimmShape,
    VitShape,
)

TIMM = "timm/"
PAPER_SIZE = 256
MAX_SIZE = 2048
MAX_BLOCK = 32


@dataclass(frozen=True)
class ArchitectureOptions:
    """None leaves the preset's own."""

    size: int | None = None  # the crop's side, in the pixels that the DCT is taken of
    block: int | None = None
    tau: int | None = None
    compression: Compression | None = None
    selection: tuple[Channel, ...] | None = None  # in place of a compression
    embedding: bool | None = None
    domain: Domain | None = None
    backbone: str | None = None  # one of BACKBONES, or timm/NAME
    width: int | None = None
    depths: tuple[int, ...] | None = None
    crop: float | None = None  # the crop's share of the image's short side


def configure(architecture: Architecture, options: ArchitectureOptions, scratch: bool = False) -> Architecture:
    """With `scratch`, a DCFormer starts from the paper's input, and not from the one that converted weights need."""
    _check_ranges(options)
    spec, front = architecture.spec, architecture.front or Front()
    first = spec.scales[0]
    size = first.grid[0] * first.block
    if scratch and front.domain == "frequency":
        size, front = PAPER_SIZE, replace(front, compression="zigzag")
    size = _given(options.size, size)
    if front.domain == "dense":
        scales = _dense_scales(spec.scales, options, size)
    else:
        front = _front(front, options)
        scales = (_scale(first, front, options, size, scratch),)
    if not spec.crop:  # a detector's grid follows each image
        scales = tuple(replace(scale, grid=first.grid) for scale in scales)
    elif options.crop:
        spec = replace(spec, resize=round(spec.crop / options.crop))
    changed = Architecture(replace(spec, scales=scales), _shape(architecture.shape, options), front)
    return _fitted(changed) if spec.crop else changed


def _given[T](option: T | None, usual: T) -> T:
    return usual if option is None else option


def _check_ranges(options: ArchitectureOptions) -> None:
    choices = {"tau": (1, 2, 4), "compression": get_args(Compression), "domain": get_args(Domain)}
    for name, allowed in choices.items():
        if (value := getattr(options, name)) not in (None, *allowed):
            raise BadArchitecture(f"expected --{name} to be one of {', '.join(map(str, allowed))}, got {value!r}")
    for name, low, high in ("size", 8, MAX_SIZE), ("block", 1, MAX_BLOCK), ("width", 8, 2048), ("crop", 0.1, 1):
        if (value := getattr(options, name)) is not None and not low <= value <= high:
            raise BadArchitecture(f"expected --{name} between {low} and {high}, got {value}")
    if options.depths is not None and not (1 <= len(options.depths) <= 4 and min(options.depths) >= 1):
        raise BadArchitecture(f"expected --depths for one to four stages, each at least 1, got {options.depths}")
    if options.selection is not None and (options.compression or options.tau or options.domain in ("rgb", "idct")):
        raise BadArchitecture("a selection takes the place of --compression, --tau and --domain; leave those out")


def _front(front: Front, options: ArchitectureOptions) -> Front:
    domain = options.domain or front.domain
    compression = options.compression or ("square" if domain == "rgb" else front.compression)
    if options.selection is not None:
        domain, compression = "frequency", "selection"
    if (domain == "rgb" and compression != "square") or (domain == "idct" and compression in ("average", "attention")):
        raise BadArchitecture(f"the compression {compression} needs --domain frequency, got {domain}")
    return Front(_given(options.tau, front.tau), compression, domain, _given(options.embedding, front.embedding))


def _scale(scale: Scale, front: Front, options: ArchitectureOptions, size: int, scratch: bool) -> Scale:
    block = _given(options.block, scale.block if options.selection is None else 8)
    if front.compression == "selection":
        return _selected(block, _grid(size, block), options.selection or scale.selection)
    if block % front.tau:
        raise BadArchitecture(f"expected a --block that --tau {front.tau} divides, got {block}")
    side = block // front.tau
    selections = {"zigzag": zigzag(side**2, block), "square": low_square(side)}
    resized = front.domain == "rgb" or (front.compression == "square" and not scratch)  # as RGB weights were fed
    samples = side if resized else block
    return Scale(block, samples, _grid(size, block), selections.get(front.compression, low_square(block)))


def _dense_scales(scales: tuple[Scale, ...], options: ArchitectureOptions, size: int) -> tuple[Scale, ...]:
    """`options.block` says which scale a selection is for."""
    block, grid = _given(options.block, scales[0].block), _grid(size, scales[0].block)
    if (
        options.tau
        or options.compression
        or options.domain
        or options.embedding
        or (options.block and not options.selection)
    ):
        raise BadArchitecture("DenseDCT has no --block, --tau, --compression, --domain or embedding; give a selection")
    if block not in (blocks := [scale.block for scale in scales]):
        raise BadArchitecture(f"expected a selection for blocks of {' or '.join(map(str, blocks))}, got {block}")
    chosen = {block: options.selection}
    return tuple(_selected(scale.block, grid, chosen.get(scale.block) or scale.selection) for scale in scales)


def _selected(block: int, grid: tuple[int, int], selection: tuple[Channel, ...]) -> Scale:
    try:
        return Scale(block, block, grid, selection)
    except ValueError as error:
        raise BadArchitecture(f"the selection does not fit --block {block}: {error}") from error


def _grid(size: int, block: int) -> tuple[int, int]:
    if size % block:
        raise BadArchitecture(f"expected a --size of whole blocks of {block}, got {size}")
    return size // block, size // block


def _shape(shape: Shape, options: ArchitectureOptions) -> Shape:
    if (name := options.backbone) is not None:
        if name not in BACKBONES and not name.startswith(TIMM):
            raise BadArchitecture(f"expected --backbone to be timm/NAME or one of {', '.join(BACKBONES)}, got {name!r}")
        shape = BACKBONES.get(name) or TimmShape(name.removeprefix(TIMM))
    if options.width is None and options.depths is None:
        return shape
    if isinstance(shape, TimmShape):
        raise BadArchitecture(f"--width and --depths do not apply to timm's {shape.name}; name a smaller model")
    width, depths = _given(options.width, shape.width), _given(options.depths, shape.depths)
    heads = width // HEAD_WIDTH if width % HEAD_WIDTH == 0 else 1
    heads = heads if options.width else shape.heads[0]
    if isinstance(shape, VitShape):
        return replace(shape, width=width, depths=(sum(depths),), heads=(heads,))
    return replace(shape, width=width, depths=depths, heads=tuple(heads << level for level in range(len(depths))))


def grid_step(architecture: Architecture) -> int:
    """The blocks a side have to be a multiple of this, for every stage to halve them."""
    shape = architecture.shape
    points = 16 if isinstance(shape, TimmShape) else architecture.patch << (len(shape.depths) - 1)
    return points // math.gcd(points, architecture.side)


def _fitted(architecture: Architecture) -> Architecture:
    """Check that the stages can halve the grid, and give it a window that divides it."""
    shape, front, (blocks, _, channels) = architecture.shape, architecture.front, architecture.spec.shape
    if isinstance(shape, TimmShape):
        return architecture
    block = architecture.spec.scales[0].block
    if blocks % (step := grid_step(architecture)):
        raise BadArchitecture(f"expected a --size that is a multiple of {step * block}, got {blocks * block}")
    if front and front.domain == "dense" and (needed := channels * architecture.patch**2) > shape.width:
        raise BadArchitecture(f"DenseDCT has no embedding, so its {needed} channels need a --width of at least that")
    if isinstance(shape, SwinShape | FocalShape):
        shape = replace(shape, window=8 if architecture.tokens[0] % 7 else 7)
    return replace(architecture, shape=shape)
