"""The images to score a model on: those that it was not trained on."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...runtime.bundle.folder import Bundle
from ...training.data import format1
from ...training.data.copies import conflicts, file_digest
from ...training.data.folders import class_folders, files_of, find_splits, name_skipped
from ...training.data.seen import load_seen
from ...training.data.splits import split_classes, split_items
from ...training.detection.coco import Split, validation_split
from ...training.detection.data import labelled_twice
from ...training.detection.layouts import role_of
from ...training.settings import RunSettings
from ..errors import BadBenchData

log = logging.getLogger(__name__)


def unseen_classes(data: Path, bundle: Bundle | None) -> tuple[Path, list[Path], int]:
    """The folder of classes that `data` has for validation, its files to score, and how many were left out."""
    if not data.is_dir():
        raise BadBenchData(f"expected a folder of images, got {str(data)!r}")
    splits, strays = find_splits(data), {}
    labelled_test = splits.test if splits.test and any(splits.test.glob("[!.]*/")) else None
    folder = splits.val or labelled_test or splits.train
    classes = class_folders(folder, strays)
    name_skipped(strays)
    if not classes:
        raise BadBenchData(f"expected one subfolder of images for each class in {folder}, got none")
    digests = {path: file_digest(path) for path in files_of(classes)}
    conflicts((path, digests[path], label) for label, paths in classes.items() for path in paths)

    trained = _unless_all(trained_classes(data, digests, bundle, folder == splits.train), len(digests), bundle)
    return folder, [path for path in digests if path not in trained], len(trained)


def unseen_objects(data: Path, bundle: Bundle | None) -> tuple[Split, int]:
    """The split of `data` to score on, and how many of its images were left out."""
    split = validation_split(data)
    labelled_twice(split)
    trained = _unless_all(trained_objects(data, split, bundle), len(split.pictures), bundle)
    kept = [each for each in split.pictures if each.path not in trained]
    return replace(split, pictures=kept), len(split.pictures) - len(kept)


def trained_classes(data: Path, digests: Mapping[Path, str], bundle: Bundle | None, trainable: bool) -> set[Path]:
    """Those of these files of `data` that the model was trained on. A validation set is not `trainable`."""

    def by_default() -> Sequence[Path]:
        classes = class_folders(find_splits(data).train, {}, format1.images)
        return files_of(split_classes(classes, RunSettings(preset="", data=data))[0])

    return _trained_on(bundle, digests, by_default if trainable else None)


def trained_objects(data: Path, split: Split, bundle: Bundle | None) -> set[Path]:
    """Those of a split of `data` that the model was trained on."""

    def by_default() -> Sequence[Path]:
        return [each.path for each in split_items(split.pictures, RunSettings(preset="", data=data))[0]]

    held_out = role_of(Path(split.file.name) if data.is_file() else split.file.relative_to(data)) in ("val", "test")
    return _trained_on(bundle, {each.path: each.digest for each in split.pictures}, None if held_out else by_default)


def _trained_on(
    bundle: Bundle | None, digests: Mapping[Path, str], by_default: Callable[[], Sequence[Path]] | None
) -> set[Path]:
    """`by_default` gives what a run with default options trains on, unless the data is a validation set."""
    if bundle is None:
        return set()
    seen = load_seen(bundle.folder)
    if (
        seen is None
        and by_default
        and (count := re.search(r"(?:trained|tuned).* on (\d+) images", bundle.manifest.weights))
    ):
        files, unknown = by_default(), f"{bundle.name} has no record of its training images"
        if len(files) == int(count[1]):
            log.warning("%s; they are taken to be those of this data with --seed 0", unknown)
            seen = {digests[path] for path in files if path in digests}
        else:
            log.warning("%s; if any are among these, the figures are too high", unknown)
    return {path for path, own in digests.items() if own in (seen or ())}


def _unless_all(trained: set[Path], count: int, bundle: Bundle | None) -> set[Path]:
    if bundle and len(trained) == count:
        log.warning("%s was trained on every one of these images, so the figures say nothing of new ones", bundle.name)
        return set()
    return trained
