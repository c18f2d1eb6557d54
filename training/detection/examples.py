"""A labelled picture to a training example: cropped, resized and mirrored before the DCT."""

import random
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...common.errors import ImageError
from ...frontend.decoding import decode
from ...models.rcnn.design import Design
from ..errors import BadData
from .coco import Instance, Picture
from .regions import Box, to_pixels, to_rle

OUTLINE_SIDE = 112  # of a mask over its own box: four times as fine as the network's, however large the picture
SHORT_SIDES = [side / 800 for side in range(480, 801, 32)]  # Swin's, as shares of the size that is served
CROP_FROM, CROP_SIDES = (400, 500, 600), (384, 600)  # a crop's sides, in a picture with one of these short sides
SMALLEST = 1  # pixels; an object of which less is in view is left out


class DetectionExample(NamedTuple):
    """Boxes are in the network's pixels."""

    pixels: Tensor  # uint8 [3, height, width]
    bucket: tuple[int, int]  # the rows and columns to pad to, as the service pads
    boxes: Tensor  # [n, 4]
    classes: Tensor  # [n]
    outlines: Tensor  # uint8 [n, side, side]
    outline_boxes: Tensor  # [n, 4]: `boxes` before the crop cut them, or zeros for an object with no outline
    crowds: Tensor  # [m, 4]


def make_example(
    picture: Picture, classes: Mapping[int, int], design: Design, multi_scale: bool, flip: bool
) -> DetectionExample:
    """`classes` gives each category's position."""
    view = np.array([0, 0, picture.width, picture.height], float)
    if multi_scale:
        view = _random_crop(picture) if random.random() < 0.5 else view
        design = _rescaled(design, random.choice(SHORT_SIDES), view[2:] - view[:2])
    spec = design.architecture.spec.fitted(*(view[2:] - view[:2]))
    (scale,), (rows, columns, _) = spec.scales, spec.shape
    image = _resized(picture, view, columns * scale.samples, rows * scale.samples, spec.filter)
    extent = np.array([columns, rows] * 2) * scale.block

    whole = np.array([each.box for each in picture.instances]).reshape(-1, 4)
    whole = (whole - np.tile(view[:2], 2)) / np.tile(view[2:] - view[:2], 2) * extent
    if mirrored := flip and random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        whole[:, [0, 2]] = extent[0] - whole[:, [2, 0]]
    boxes = whole.clip(0, extent)
    seen = (boxes[:, 2:] - boxes[:, :2]).min(1) >= SMALLEST
    crowd = np.array([each.crowd for each in picture.instances], bool)
    kept = np.flatnonzero(seen & ~crowd)
    outlines = np.zeros((len(kept), OUTLINE_SIDE, OUTLINE_SIDE), np.uint8)
    for outline, n in zip(outlines, kept, strict=True):
        if design.heads.masks and picture.instances[n].region:
            outline[:] = _outline(picture.instances[n])[:, :: -1 if mirrored else 1]
        else:
            whole[n] = 0
    return DetectionExample(
        pixels=torch.from_numpy(np.array(image)).permute(2, 0, 1),
        bucket=design.bucket(rows, columns),
        boxes=torch.from_numpy(boxes[kept]).float(),
        classes=torch.tensor([classes[picture.instances[n].category] for n in kept], dtype=torch.int64),
        outlines=torch.from_numpy(outlines),
        outline_boxes=torch.from_numpy(whole[kept]).float(),
        crowds=torch.from_numpy(boxes[seen & crowd]).float(),
    )


def _rescaled(design: Design, share: float, sides: np.ndarray) -> Design:
    """The long side keeps its limit, but a small image is not padded out to it."""
    longest = share * max(design.longest, design.size * sides.max() / sides.min())
    return design.resized(round(design.size * share), min(round(longest), design.longest))


def _random_crop(picture: Picture) -> np.ndarray:
    size = np.array([picture.width, picture.height])
    sides = np.minimum(np.random.uniform(*CROP_SIDES, 2) * size.min() / random.choice(CROP_FROM), size)
    corner = np.random.uniform(0, size - sides)
    return np.r_[corner, np.minimum(corner + sides, size)]


def _resized(picture: Picture, view: np.ndarray, width: int, height: int, method: str) -> Image.Image:
    zoom = max((width, height) / (view[2:] - view[:2]))
    try:
        image, size = decode(picture.path, int(np.ceil(zoom * min(picture.width, picture.height))))
    except ImageError as error:
        raise BadData(f"{picture.path} has changed during the run ({error}); restore it and resume") from error
    box: Box = tuple(view / np.tile(size, 2) * np.tile(image.size, 2))
    return image.resize((width, height), Image.Resampling[method.upper()], box)


def _outline(instance: Instance) -> np.ndarray:
    left, top, right, bottom = instance.box
    region, side = instance.region, OUTLINE_SIDE
    assert region
    if isinstance(region, dict):
        pixels = Image.fromarray(to_pixels(region).T)  # it is stored by columns, so this copies nothing
        return np.asarray(pixels.transform((side, side), Image.Transform.EXTENT, (top, left, bottom, right))).T
    zoom = side / np.array([right - left, bottom - top])
    return to_pixels(
        to_rle(tuple(((points - (left, top)) * zoom).clip(-side, 2 * side) for points in region), side, side)
    )
