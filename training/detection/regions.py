"""An object's outline, as polygons or as COCO's run-length encoding."""

import re
import warnings
from typing import Any, cast

import numpy as np
from pycocotools import mask as coco_mask

Box = tuple[float, float, float, float]
Rle = dict[str, Any]  # `size` [height, width] and compressed `counts`
Polygons = tuple[np.ndarray, ...]  # each float32 [points, 2] of x and y
Region = Polygons | Rle
_COMPRESSED = re.compile(r"(?:[P-o]{0,6}[0-O])+")


def parse_region(segmentation: object, width: int, height: int) -> Region | None:
    """An annotation's `segmentation`, or None if it has none. Raises ValueError for what pycocotools would misread."""
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        return _parse_rle(segmentation, width, height)
    if not isinstance(segmentation, list):
        raise ValueError(f"expected polygons or run lengths, got {type(segmentation).__name__}")
    polygons = []
    for numbers in segmentation if isinstance(segmentation[0], list) else [segmentation]:
        try:
            points = np.array(numbers, np.float32).reshape(-1, 2)
        except (TypeError, ValueError) as error:
            raise ValueError("expected a polygon to be a list of x and y in turn") from error
        if not np.isfinite(points).all():
            raise ValueError("expected finite numbers in a polygon")
        if len(points) >= 3:  # pycocotools takes two points for a box
            reach = np.array([width, height], np.float32)
            polygons.append(points.clip(-reach, 2 * reach))  # it allocates by the length of the edges
    return tuple(polygons) or None


def to_rle(region: Region, width: int, height: int) -> Rle:
    """`width` and `height` are those of the image that the region lies in."""
    if isinstance(region, dict):
        return region
    parts = coco_mask.frPyObjects([points.ravel().tolist() for points in region], height, width)
    return cast(Rle, coco_mask.merge(parts))


def extent(region: Region) -> Box:
    """The left, top, right and bottom of the box around it."""
    if isinstance(region, dict):
        x, y, width, height = coco_mask.toBbox(cast(Any, region)).tolist()
        return x, y, x + width, y + height
    points = np.concatenate(region)
    return (*points.min(0).tolist(), *points.max(0).tolist())


def to_pixels(rle: Rle) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of its `__array__`, under NumPy 2
        return coco_mask.decode(cast(Any, rle))


def from_pixels(pixels: np.ndarray) -> Rle:
    return cast(Rle, coco_mask.encode(np.asfortranarray(pixels, np.uint8)))


def _parse_rle(rle: dict[str, Any], width: int, height: int) -> Rle:
    """Runs that do not add up to the image would make pycocotools loop for ever."""
    counts = rle.get("counts")
    if rle.get("size") != [height, width]:
        raise ValueError(f"expected a mask of its image's size, {[height, width]}, got {rle.get('size')}")
    if isinstance(counts, str) and _COMPRESSED.fullmatch(counts):
        runs = _runs(counts)
    elif isinstance(counts, list) and all(isinstance(run, int | float) and run % 1 == 0 for run in counts):
        runs = np.array(counts, float)
    else:
        raise ValueError("expected a mask's counts to be a list of whole numbers, or COCO's compressed text")
    if runs.sum() != height * width or runs.min() < 0:
        raise ValueError(f"expected a mask's runs to cover {height * width} pixels, got {runs.sum():.0f}")
    plain: Any = {"size": [height, width], "counts": runs.astype(np.uint32)}
    return cast(Rle, coco_mask.frPyObjects(plain, height, width))


def _runs(counts: str) -> np.ndarray:
    """Five bits a character, the lowest first; from the fourth on, a run is given as its change from two before."""
    codes = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - 48
    starts = np.r_[0, np.flatnonzero(codes < 32)[:-1] + 1]
    places = np.arange(len(codes)) - np.repeat(starts, np.diff(starts, append=len(codes)))
    runs = np.add.reduceat(np.where(codes >= 16, codes - 32, codes) << 5 * places, starts)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
