"""Reads one split of a data set in COCO's format, with every label in the upright image's pixels."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask
from pydantic import TypeAdapter, ValidationError

from ...common.errors import ImageError
from ...frontend.formats.pillow import Outline
from ...frontend.geometry import is_transposed
from ...frontend.image import probe, read
from ...frontend.sources import encoded
from ...frontend.spec import whole_picture
from ..data.copies import digest
from ..errors import BadData
from .coordinates import UNKNOWN, Stated, wrong_convention
from .labelling_tools import as_drawn, is_label_studio, label_studio_frame
from .layouts import find_annotations, image_finder
from .regions import Box, Region, extent, from_pixels, parse_region, to_pixels, to_rle
from .schema import Annotation, CocoFile, ImageEntry

log = logging.getLogger(__name__)
MOST_LOST = 0.1  # the share of a split's images that may be missing or broken


@dataclass(frozen=True, slots=True)
class Instance:
    category: int
    box: Box  # left, top, right, bottom
    area: float
    crowd: bool  # many objects that were not told apart: neither a target nor background
    region: Region | None


@dataclass(frozen=True, slots=True)
class Picture:
    id: int | str
    name: str  # its `file_name`
    path: Path
    width: int  # upright
    height: int
    instances: tuple[Instance, ...]
    digest: str  # of the file's bytes


@dataclass(frozen=True)
class Split:
    file: Path
    categories: dict[int, str]  # in the order of their ids
    pictures: list[Picture]
    skipped: list[str]  # each image that was left out, and why

    @property
    def has_masks(self) -> bool:
        return any(each.region and not each.crowd for picture in self.pictures for each in picture.instances)


def validation_split(data: Path) -> Split:
    """What to score a model on: the file that `data` names, or the best suited of its folder."""
    file = find_annotations(data, "val", "test", "all", "train")
    assert file is not None
    return read_split(file)


def read_split(file: Path) -> Split:
    """An image that cannot be used is named and left out. A wrong annotation stops the reading."""
    return _named_skipped(_labelled(_read(file), literal=False))


def read_literally(file: Path) -> tuple[Split, Split | BadData]:
    """The split as runs of format 1 read it, with no regard to any tool's conventions; and what `read_split` gives."""
    source = _read(file)
    literal = _named_skipped(_labelled(replace(source, annotations=source.annotations.copy()), literal=True))
    try:
        return literal, _labelled(source, literal=False)
    except BadData as error:
        return literal, error


@dataclass(frozen=True)
class _Source:
    """An annotation file and its images, as read from the disk."""

    file: Path
    content: CocoFile
    annotations: dict[int | str, list[tuple[int, Annotation]]]  # by image; labelling empties it, to free the memory
    paths: list[Path]
    outlines: Sequence[Outline | ImageError]
    digests: Sequence[str]


def _read(file: Path) -> _Source:
    content = _parse(file)
    annotations, names = _by_image(file, content), [image["file_name"] for image in content["images"]]
    paths = list(map(image_finder(file, names), names))
    with ThreadPoolExecutor(8) as readers:
        outlines, digests = zip(*readers.map(_inspect, paths), strict=True)
    return _Source(file, content, annotations, paths, outlines, digests)


def _named_skipped(split: Split) -> Split:
    for reason in split.skipped:
        log.warning("skipping %s", reason)
    return split


def _labelled(source: _Source, literal: bool) -> Split:
    file, content, images = source.file, source.content, source.content["images"]
    categories = {each["id"]: str(each["name"]) for each in sorted(content["categories"], key=lambda each: each["id"])}
    as_stored, label_studio = _labels_are_as_stored(images, source.outlines), is_label_studio(content) and not literal
    pictures, skipped, stated = [], [], []
    for image, path, outline, own_digest in zip(images, source.paths, source.outlines, source.digests, strict=True):
        try:
            if isinstance(outline, ImageError):
                raise outline
            whole = _frame(image, outline, as_stored)
        except ImageError as error:
            skipped.append(f"{image['file_name']!r}: {error}")
            continue
        instances = []
        for number, annotation in source.annotations.pop(image["id"], ()):
            frame = label_studio_frame(annotation, whole) if label_studio else whole
            try:
                annotation = annotation if literal else as_drawn(content, annotation, frame)
                instance = _instance(annotation, frame)
            except ValueError as error:
                raise BadData(f"{file}: annotations[{number}]: {error}; correct or remove it") from error
            if not literal:
                instance, numbers = _with_numbers(instance, number, annotation, frame)
                stated.append(numbers)
            instances.append(_upright(instance, frame, outline))
        pictures.append(
            Picture(image["id"], image["file_name"], path, *_upright_size(outline), tuple(instances), own_digest)
        )
    if len(skipped) > MOST_LOST * len(images):
        raise BadData(f"{len(skipped)} of the {len(images)} images in {file} cannot be used, such as {skipped[0]}")
    if not literal and (fault := wrong_convention(stated) or _too_many_crowds(pictures)):
        raise BadData(f"{file}: {fault}")
    return Split(file, categories, pictures, skipped)


def _parse(file: Path) -> CocoFile:
    try:
        return TypeAdapter(CocoFile).validate_python(json.loads(file.read_bytes()))
    except OSError as error:
        raise BadData(f"cannot read {file}: {error.strerror}") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"][:3])
        raise BadData(f"{file} is not in COCO's format: {place[1:] or 'the file'}: {first['msg']}") from error
    except (ValueError, RecursionError) as error:
        raise BadData(f"{file} is not JSON in Unicode: {error}") from error


def _by_image(file: Path, content: CocoFile) -> dict[int | str, list[tuple[int, Annotation]]]:
    """Each image's annotations, with their places in the file. `content` lets go of them."""
    known = {kind: Counter(each["id"] for each in content[kind]) for kind in ("images", "categories")}
    for kind, ids in known.items():
        ((commonest, count),) = ids.most_common(1)
        if count > 1:
            raise BadData(f"{file}: {count} {kind} have the id {commonest!r}; give each its own")
    annotations = defaultdict(list)
    for number, annotation in enumerate(content["annotations"]):
        for kind, named in ("images", annotation["image_id"]), ("categories", annotation["category_id"]):
            if named not in known[kind]:
                raise BadData(f"{file}: annotations[{number}] names the id {named!r}, which is not among the {kind}")
        annotations[annotation["image_id"]].append((number, annotation))
    content["annotations"].clear()
    return annotations


def _inspect(path: Path) -> tuple[Outline | ImageError, str]:
    """Its outline and its digest. Only reading it to the end shows that a file was cut short."""
    try:
        header = probe(data := encoded(path))
        read(data, header, whole_picture(8, 8))
        return header.stored, digest(data)
    except ImageError as error:
        return type(error)(str(error)), ""  # without its traceback, which holds the file's bytes


def _upright_size(outline: Outline) -> tuple[int, int]:
    return (outline.height, outline.width) if is_transposed(outline.orientation) else (outline.width, outline.height)


def _fits(image: ImageEntry, width: int, height: int) -> bool:
    """Whether the stated size is this one, or was before the image was resized."""
    stated_width, stated_height = image.get("width") or width, image.get("height") or height
    return abs(stated_width * height - stated_height * width) <= 1.5 * max(width, height, stated_width, stated_height)


def _labels_are_as_stored(images: list[ImageEntry], outlines: Sequence[Outline | ImageError]) -> bool:
    """Some tools ignore EXIF. It shows in the sizes that they state for photos which lie on their side."""
    votes = 0
    for image, outline in zip(images, outlines, strict=True):
        if isinstance(outline, Outline):
            votes += _fits(image, outline.width, outline.height) - _fits(image, *_upright_size(outline))
    return votes > 0


def _frame(image: ImageEntry, outline: Outline, as_stored: bool) -> Outline:
    """The picture that the labels were drawn on: its size, and the orientation that still has to be applied."""
    width, height = _upright_size(outline)
    frames = [Outline(height, width, 1), outline]
    for frame in reversed(frames) if as_stored else frames:
        if _fits(image, frame.width, frame.height):
            return Outline(image.get("height") or frame.height, image.get("width") or frame.width, frame.orientation)
    raise ImageError(f"it is {width}×{height}, but was labelled at {image.get('width')}×{image.get('height')}")


def _instance(annotation: Annotation, frame: Outline) -> Instance:
    region = parse_region(annotation.get("segmentation"), frame.width, frame.height)
    box, area = annotation.get("bbox"), annotation.get("area")
    if region and not (box and area):
        rle: Any = to_rle(region, frame.width, frame.height)
        box, area = box or coco_mask.toBbox(rle).tolist(), area or float(coco_mask.area(rle))
    if not box:
        raise ValueError("expected a bbox or a segmentation, got neither")
    x, y, width, height = box
    (left, right), (top, bottom) = sorted((x, x + width)), sorted((y, y + height))  # it may have been drawn backwards
    corners = left, top, right, bottom
    return Instance(
        annotation["category_id"], corners, area or abs(width * height), bool(annotation.get("iscrowd")), region
    )


def _with_numbers(instance: Instance, number: int, annotation: Annotation, frame: Outline) -> tuple[Instance, Stated]:
    """An outline that encloses nothing stands for a missing one, and must not teach an empty mask."""
    corners = extent(instance.region) if instance.region else UNKNOWN
    if corners[0] == corners[2] or corners[1] == corners[3]:
        instance, corners = replace(instance, region=None), UNKNOWN
    box = annotation.get("bbox")
    area = annotation.get("area") or np.nan
    return instance, Stated(number, frame.width, frame.height, area, box if box and any(box) else UNKNOWN, corners)


def _upright(instance: Instance, frame: Outline, outline: Outline) -> Instance:
    width, height = _upright_size(outline)
    if frame == (height, width, 1):
        return instance
    mirrored = np.array([frame.orientation in (2, 3, 7, 8), frame.orientation in (3, 4, 6, 7)])  # x, y
    order = slice(None, None, -1 if is_transposed(frame.orientation) else 1)

    def moved(points: np.ndarray) -> np.ndarray:
        shares = points / (frame.width, frame.height)
        return np.where(mirrored, 1 - shares, shares)[:, order] * (width, height)

    region = instance.region
    if isinstance(region, dict):
        pixels = np.flip(to_pixels(region), tuple(np.flatnonzero(mirrored[::-1]).tolist())).transpose((0, 1)[order])
        region = from_pixels(np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.NEAREST)))
    elif region:
        region = tuple(moved(points).astype(np.float32) for points in region)
    box = tuple(np.sort(moved(np.reshape(instance.box, (2, 2))), axis=0).ravel().tolist())
    return replace(instance, box=box, area=instance.area * width * height / (frame.width * frame.height), region=region)


def _too_many_crowds(pictures: list[Picture]) -> str | None:
    crowds = [each.crowd for picture in pictures for each in picture.instances]
    if sum(crowds) <= max(len(crowds) / 2, 2):
        return None
    return (
        f"{sum(crowds)} of the {len(crowds)} annotations have iscrowd 1, so they would be neither learnt nor scored; "
        "some tools set it on every run-length mask, so set it to 0 on single objects"
    )
