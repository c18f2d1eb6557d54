"""Finds boxes and polygons that follow another format's convention. Read as COCO's, they would raise no error."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .regions import Box

UNKNOWN: Box = (np.nan, np.nan, np.nan, np.nan)
_COCO = "[x, y, width, height]"
_FORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {  # each to left, top, right and bottom
    _COCO: lambda b: np.sort(np.stack([b[:, :2], b[:, :2] + b[:, 2:]], 1), 1).reshape(-1, 4),
    "corner form, [left, top, right, bottom]": lambda b: b,
    "centre form, [centre x, centre y, width, height]": lambda b: np.c_[
        b[:, :2] - b[:, 2:] / 2, b[:, :2] + b[:, 2:] / 2
    ],
    "corner form with y first, [top, left, bottom, right]": lambda b: b[:, [1, 0, 3, 2]],
}
_, _CORNERS, *_ = _FORMS
_SLACK = 2  # pixels
_FAR = 0.05  # of the image's side


class Stated(NamedTuple):
    """An annotation's numbers as the file has them, with NaN for those that it lacks."""

    number: int  # its place in the file
    width: int  # of the image
    height: int
    area: float
    bbox: Box
    extent: Box  # the corners of its outline


class _Finding(NamedTuple):
    where: np.ndarray  # true for the annotations that show it
    what: str


def wrong_convention(annotations: Sequence[Stated]) -> str | None:
    """What these seem to be in, if it is not COCO's convention, with an example."""
    if not annotations:
        return None
    numbers, widths, heights, areas, boxes, extents = map(np.array, zip(*annotations, strict=True))
    sizes = np.c_[widths, heights, widths, heights]
    with np.errstate(all="ignore"):
        found = (
            _in_other_units(boxes, extents, sizes)
            or _against_outlines(boxes, extents, sizes)
            or _against_areas(boxes, extents, areas)
            or _against_edges(np.where(np.isnan(extents), boxes, np.nan), sizes)
        )
    if not found:
        return None
    return (
        f"expected polygons and boxes in pixels, each box as {_COCO}, but "
        f"{found.what} (see annotations[{numbers[found.where].min()}])"
    )


def _in_other_units(boxes: np.ndarray, extents: np.ndarray, sizes: np.ndarray) -> _Finding | None:
    given = np.where(np.isnan(boxes), extents, boxes)
    small_boxes, small_outlines = (np.abs(each).max(1) <= 1.5 for each in (boxes, extents))
    mend = "multiply them by its width and height"
    if _share(small_boxes, boxes) > 0.1:
        form = min(_FORMS, key=lambda form: _outside(_FORMS[form](boxes * sizes), sizes)[small_boxes].sum())
        what = f"boxes{' and polygons' * bool(small_outlines.any())} seem to be in shares of the image"
        return _Finding(small_boxes, f"the {what}{f', and in {form}' * (form != _COCO)}; {mend}")
    if _share(small_outlines, extents) > 0.1 or (small_outlines & (boxes[:, 2:].max(1) > 3 * _SLACK)).any():
        return _Finding(small_outlines, f"the polygons seem to be in shares of the image; {mend}")
    large = (sizes.min(1) >= 300) & ~np.isnan(given[:, 0])
    ends = np.where(np.isnan(extents), _FORMS[_COCO](boxes), extents)[large, 2:]
    if large.sum() >= 5 and given[large].max() <= 101 and ends.max(0).min() > 75:
        return _Finding(large, f"all numbers are at most 100, and seem to be per cent of the image; {mend} over 100")
    return None


def _against_outlines(boxes: np.ndarray, extents: np.ndarray, sizes: np.ndarray) -> _Finding | None:
    as_coco = _FORMS[_COCO](boxes)
    overlap, pairs = _overlap(as_coco, extents), boxes + extents
    readings = {f"the boxes seem to be in {form}": (read(boxes), extents) for form, read in _FORMS.items()}
    readings["the boxes seem to be in per cent of the image"] = as_coco * sizes / 100, extents
    readings["the polygons seem to be in per cent of the image"] = as_coco, extents * sizes / 100
    better = {what: (_overlap(*pair) > 0.85) & (overlap < 0.75) for what, pair in readings.items()}
    what = max(better, key=lambda what: better[what].sum())
    if _share(better[what], pairs) > 0.05:
        return _Finding(better[what], f"{what}; convert them")
    if _share(overlap < 0.25, pairs) > 0.5:
        return _Finding(overlap < 0.25, "most boxes do not lie on their own outlines; export the labels again")
    return None


def _against_areas(boxes: np.ndarray, extents: np.ndarray, areas: np.ndarray) -> _Finding | None:
    as_corners = np.isclose(_area(boxes), areas, rtol=0.01) & ~np.isclose(boxes[:, 2:].prod(1), areas, rtol=0.05)
    as_corners &= np.isnan(extents[:, 0])
    if _share(as_corners, boxes) > 0.25:
        return _Finding(as_corners, f"the boxes seem to be in {_CORNERS}; convert them")
    return None


def _against_edges(boxes: np.ndarray, sizes: np.ndarray) -> _Finding | None:
    """A box in another form reaches past the right or lower edge. Boxes that were not clipped reach past all four."""
    as_coco, count = _FORMS[_COCO](boxes), (~np.isnan(boxes[:, 0])).sum()
    past = (as_coco[:, 2:] - sizes[:, 2:] > np.maximum(np.abs(boxes[:, 2:]) / 10, _SLACK)).any(1)
    misfits = {form: _outside(read(boxes), sizes).sum() for form, read in _FORMS.items()}
    form, otherwise = min(misfits, key=lambda form: misfits[form]), "or clip them to the image if they are right"
    if past.sum() >= (3 if count >= 20 else 2) and 4 * misfits[form] <= past.sum():
        return _Finding(past, f"the boxes seem to be in {form}; convert them, {otherwise}")
    far = (as_coco[:, 2:] > (1 + _FAR) * sizes[:, 2:]).any(1)
    if far.sum() > max(count / 10, 2, 4 * (as_coco[:, :2] < -_FAR * sizes[:, :2]).any(1).sum()):
        return _Finding(
            far,
            f"{far.sum()} of {count} boxes reach far out of their image, as in corner or centre form, "
            f"or if they were drawn on a larger one; convert them, {otherwise}",
        )
    return None


def _share(chosen: np.ndarray, among: np.ndarray) -> float:
    return chosen.sum() / max((~np.isnan(among[:, 0])).sum(), 1)


def _outside(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return ((corners < -_SLACK) | (corners > sizes + _SLACK)).any(1) | (corners[:, 2:] < corners[:, :2]).any(1)


def _area(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2:] - corners[:, :2]).clip(0).prod(1)


def _overlap(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Intersection over union, row by row."""
    shared = _area(np.c_[np.maximum(one, other)[:, :2], np.minimum(one, other)[:, 2:]])
    return shared / (_area(one) + _area(other) - shared)
