"""Where a spec's crop lies in the picture as it is stored, before its EXIF orientation is applied."""

import math
from typing import NamedTuple

from .spec import InputSpec

# EXIF orientation: whether the stored rows, and the stored columns, run backwards in the upright image.
_BACKWARDS = {2: (False, True), 3: (True, True), 4: (True, False), 6: (True, False), 7: (True, True), 8: (False, True)}
_MARGIN = 4  # output samples: the bicubic filter's reach on a grid half as fine


class Span(NamedTuple):
    """The crop along one stored axis, in pixels."""

    start: float
    stop: float
    backwards: bool
    first: int  # the whole pixels within the filter's reach
    end: int


class Crop(NamedTuple):
    rows: Span
    columns: Span
    transposed: bool  # stored rows are upright columns
    steps: tuple[float, float]  # pixels to a sample of the spec's finest scale, down and across


def is_transposed(orientation: int) -> bool:
    return orientation >= 5


def resized_side(side: int, size: tuple[int, int], spec: InputSpec) -> int:
    """After torchvision's `Resize` of a picture of that `size`, or for padding timm's `ResizeKeepRatio`."""
    if spec.pad:
        return max(round(side / (max(size) / spec.resize)), 1)
    return spec.resize if spec.stretch else int(spec.resize * side / min(size))


def find_crop(height: int, width: int, orientation: int, spec: InputSpec) -> Crop:
    """The rest of the front end takes any box, so a new rule goes here."""
    transposed, side = is_transposed(orientation), max(scale.samples for scale in spec.scales)
    order = -1 if transposed else 1  # from upright axes to stored ones
    left, top, right, bottom = spec.part(*(width, height)[::order])
    parts = ((top, bottom - top), (left, right - left))[::order]
    axes = (height, width), parts, spec.scales[0].grid[::order], _BACKWARDS.get(orientation, (False, False))
    spans, steps = [], []
    for size, (origin, length), blocks, backwards in zip(*axes, strict=True):
        start, stop = 0.0, float(length)
        if spec.crop:  # torchvision's `Resize` and `CenterCrop`
            resized = resized_side(length, (bottom - top, right - left), spec)
            offset = spec.margin(resized)
            if backwards:
                offset = resized - spec.crop - offset
            start, stop = offset * length / resized, (offset + spec.crop) * length / resized
        if backwards:
            origin = size - origin - length
        start, stop = origin + start, origin + stop
        steps.append((stop - start) / (blocks * side))
        margin = _MARGIN * max(steps[-1], 1)
        spans.append(Span(start, stop, backwards, max(int(start - margin), 0), min(math.ceil(stop + margin), size)))
    return Crop(spans[0], spans[1], transposed, (steps[0], steps[1]))


def seen_region(width: int, height: int, spec: InputSpec) -> tuple[float, float, float, float]:
    """The left, top, right and bottom of the crop in an upright image, without any padding."""
    left, top, right, bottom = spec.part(width, height)
    rows, columns, *_ = find_crop(height, width, 1, spec)
    return (
        round(max(columns.start, left), 2),
        round(max(rows.start, top), 2),
        round(min(columns.stop, right), 2),
        round(min(rows.stop, bottom), 2),
    )
