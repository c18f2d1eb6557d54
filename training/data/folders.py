"""A data folder's layout: class folders alone, or under `train/` and `val/`. A CSV may stand in for it."""

import functools
import logging
import mimetypes
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ...frontend.sources import Skipped, images_under
from ..errors import BadData
from ..files import RECORD
from .label_file import LabelFile, Labelled, read_label_file

log = logging.getLogger(__name__)

_VALIDATION = ("val", "valid", "validation")
_A_RUN = "a run's folder"  # its charts are images too
_NOT_CLASSES = ("__MACOSX", "@eaDir", "__pycache__")

Classes = dict[str, list[Path]]
Strays = dict[Path, str]  # what is passed over, with the reason
Finder = Callable[[Path, Strays], list[Path]]


@dataclass
class Listing:
    train: Classes = field(default_factory=dict)
    val: Classes | None = None
    strays: Strays = field(default_factory=dict)


class Splits(NamedTuple):
    train: Path  # the data folder itself, if it has no train/
    val: Path | None = None
    test: Path | None = None


def find_splits(folder: Path) -> Splits:
    named = {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_dir()}
    val = next((named[name] for name in _VALIDATION if name in named), None)
    if "train" in named and _is_split(named["train"], alone=not val and "test" not in named):
        return Splits(named["train"], val, named.get("test"))
    return Splits(folder)


def list_data(folder: Path, images: Finder | None = None) -> Listing:
    if folder.is_file():
        return as_listing(read_label_file(folder))
    if not folder.is_dir():
        raise BadData(
            f"expected --data to be a folder with one subfolder for each class, or a CSV, got {str(folder)!r}"
        )
    listing, (train, val, _) = Listing(), find_splits(folder)
    listing.train = class_folders(train, listing.strays, images)
    listing.val = class_folders(val, listing.strays, images) if val else None
    if train != folder:
        listing.strays |= dict.fromkeys(sorted(set(folder.iterdir()) - {train, val}), "outside train/ and val/")
    if len(listing.train) < 2 or {"train", "val"} <= set(listing.train):
        raise BadData(
            f"expected at least two class folders with images in {folder}, got {list(listing.train) or 'none'}; "
            "lay it out as CLASS/image.jpg, or as train/CLASS/image.jpg and val/CLASS/image.jpg"
        )
    if listing.val == {}:
        raise BadData(f"{val} has no class folder with images; fill it, or remove it to hold out a part of train/")
    if unknown := sorted(set(listing.val or ()) - set(listing.train)):
        raise BadData(f"{val} has the class {unknown[0]!r}, which train/ lacks; give both the same folder names")
    return listing


def as_listing(file: LabelFile) -> Listing:
    if file.why_multi_label:
        raise BadData(
            f"the data is multi-label, since {file.why_multi_label}; "
            "train dcformer-dinov2-s on it, or another preset with --recipe head"
        )
    unlabelled = {path: "it has no label" for path, labels in (file.train | file.val).items() if not labels}
    return Listing(_by_class(file.train), _by_class(file.val) or None, file.strays | unlabelled)


def _by_class(images: Labelled) -> Classes:
    classes: Classes = defaultdict(list)
    for path in sorted(images):
        for label in images[path]:
            classes[label].append(path)
    return dict(sorted(classes.items()))


def _is_split(train: Path, alone: bool) -> bool:
    """Whether a folder named `train` holds classes, rather than pictures of trains."""
    folders = sum(path.is_dir() and not is_hidden(path) for path in train.iterdir())
    own = takewhile(lambda path: path.parent == train, images_under(train))  # they come before its subfolders'
    return folders > (len(list(own)) if alone and folders else 0)


def class_folders(folder: Path, strays: Strays, images: Finder | None = None) -> Classes:
    classes: Classes = defaultdict(list)
    for path in sorted(folder.iterdir()):
        if not path.is_dir() or is_hidden(path):
            strays[path] = "not a class folder"
        elif not os.access(path, os.R_OK | os.X_OK):
            strays[path] = "a folder that cannot be read"
        elif (path / RECORD).exists():
            strays[path] = _A_RUN
        elif files := (images or _images)(path, strays):
            classes[_label(path)] += files
        else:
            strays[path] = "a folder with no images"
    return dict(sorted(classes.items()))


def _label(folder: Path) -> str:
    if any(unicodedata.category(letter) == "Cs" for letter in folder.name):
        raise BadData(f"expected a class's name in UTF-8, got {os.fsencode(folder)!r}; rename the folder")
    return unicodedata.normalize("NFC", folder.name)  # macOS stores accents apart from their letters


def _images(folder: Path, strays: Strays) -> list[Path]:
    """Those of one class. Formats that cannot be read count too: they are images that their class loses."""
    skipped: dict[Path, Skipped] = {}
    found = set(images_under(folder, skipped.__setitem__))
    holders = {parent for path in {path.parent for path in found} for parent in (path, *path.parents)}

    @functools.cache
    def is_passed_over(subfolder: Path) -> bool:
        """Only the outermost is named."""
        if folder not in subfolder.parents:
            return False
        if is_passed_over(subfolder.parent):
            return True
        if is_hidden(subfolder):
            strays[subfolder] = Skipped.HIDDEN
        elif subfolder not in holders:
            strays[subfolder] = "a folder with no images of its own"
        elif (subfolder / RECORD).exists():
            strays[subfolder] = _A_RUN
        elif subfolder.is_symlink() and _leads_to_other_classes(subfolder, folder):
            strays[subfolder] = "a link to other classes"
        return subfolder in strays

    images = []
    for path in sorted(path for path in (*found, *skipped) if not is_passed_over(path.parent)):
        if path in found or (not is_hidden(path) and named_as_image(path) and path.is_file()):
            images.append(path)
        else:
            strays[path] = skipped[path]
    return images


def _leads_to_other_classes(link: Path, own: Path) -> bool:
    target, classes = link.resolve(), own.parent.resolve()
    return classes.is_relative_to(target) or (
        target.is_relative_to(classes) and not target.is_relative_to(own.resolve())
    )


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name in _NOT_CLASSES


def named_as_image(path: Path) -> bool:
    return (mimetypes.guess_type("name" + path.suffix.lower())[0] or "").startswith("image/")


def name_skipped(files: Mapping[Path, str]) -> None:
    for path, reason in files.items():
        log.warning("skipped %r: %s", str(path), reason)


def files_of(classes: Classes) -> list[Path]:
    return [path for paths in classes.values() for path in paths]


def only(classes: Classes, kept: Callable[[Path], bool]) -> Classes:
    return {label: list(filter(kept, paths)) for label, paths in classes.items()}
