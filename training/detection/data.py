"""A detector's training and validation sets."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ..data import format1
from ..data.copies import conflicts, without_trained
from ..data.splits import split_items
from ..errors import BadData
from ..settings import RunSettings
from .coco import Picture, Split, read_literally, read_split
from .layouts import find_annotations

log = logging.getLogger(__name__)


def read_splits(settings: RunSettings, began_on: Callable[[str], bool] = lambda _: True) -> tuple[Split, Split]:
    """For training and for validation. Where the data has no split of its own, a seeded share is held out.

    `began_on` says whether a fingerprint is that of the run's checkpoint.
    """
    file = find_annotations(settings.data, "train", "all")
    if file is None:
        raise BadData(f"expected training annotations in {settings.data}, but all there are for validation or tests")
    given = find_annotations(settings.data, "val")
    if settings.format1:
        return _format1_splits(settings, file, given, began_on)
    if given:
        settings.refuse("val_share", by="data that has validation annotations")
    train = read_split(file)
    if given:
        validation = read_split(given)
        labelled_twice(train, validation)
        listed = [(each, each.path, each.digest) for each in validation.pictures]
        return train, replace(validation, pictures=without_trained(listed, {each.digest for each in train.pictures}))
    rest, held = split_items(train.pictures, settings, lambda each: each.digest, labelled_twice(train))
    if not held:
        raise BadData(f"expected at least two different images in {file}, one of them to validate on")
    log.info("holding out %d of the %d images for validation", len(held), len(train.pictures))
    return replace(train, pictures=rest), replace(train, pictures=held)


def labelled_twice(*splits: Split) -> set[str]:
    """Names the copies of an image that hold different objects, and gives their digests."""

    def objects(split: Split, picture: Picture) -> str:
        counts = Counter(split.categories[each.category] for each in picture.instances)
        return ", ".join(f"{count} {name}" for name, count in sorted(counts.items())) or "no objects"

    return conflicts((each.path, each.digest, objects(split, each)) for split in splits for each in split.pictures)


def _format1_splits(
    settings: RunSettings, file: Path, given: Path | None, began_on: Callable[[str], bool]
) -> tuple[Split, Split]:
    train = _as_begun(file)
    validation = _as_begun(given) if given else train

    def without(refused: set[Path]) -> tuple[Split, Split]:
        rest, held = ([each for each in split.pictures if each.path not in refused] for split in (train, validation))
        rest, held = (rest, held) if given else split_items(rest, settings)
        return replace(train, pictures=rest), replace(validation, pictures=held)

    files = {each.path: None for each in train.pictures + validation.pictures}
    return format1.as_begun(files, without, lambda splits: began_on(fingerprint(splits[0])))


def _as_begun(file: Path) -> Split:
    split, now = read_literally(file)
    if isinstance(now, BadData) or fingerprint(now) != fingerprint(split):
        fault = now if isinstance(now, BadData) else f"it misread the labels of {file}"
        log.warning("this run goes on as it began, but a new one would learn better: %s", fault)
    return split


def fingerprint(split: Split) -> str:
    digest = hashlib.sha256(repr(split.categories).encode())
    for picture in split.pictures:
        objects = [(each.category, each.box, each.area, each.crowd) for each in picture.instances]
        digest.update(repr((picture.path.name, picture.width, picture.height, objects)).encode())
    return digest.hexdigest()
