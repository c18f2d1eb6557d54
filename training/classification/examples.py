"""The usable images of a data folder, split for training and validation."""

import hashlib
import logging
from collections.abc import Callable, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from ...common.progress import progress_bar
from ..data import format1
from ..data.copies import conflicts, file_digest, without_trained
from ..data.folders import Classes, Listing, files_of, list_data, name_skipped, only
from ..data.label_file import LabelFile
from ..data.splits import split_classes, split_copies_together, split_items
from ..distributed import Distributed
from ..errors import BadData
from ..settings import RunSettings

log = logging.getLogger(__name__)

_THREADS = 16  # each may hold a whole decoded photo


class Reader(Protocol):
    def admit(self, path: Path, validation: bool) -> str | None:
        """Read an image in full. Gives the reason if it cannot be used."""
        ...


class Example[Label](NamedTuple):
    path: Path
    label: Label  # a class's position, or in multi-label data whether it has each label


@dataclass(frozen=True)
class Examples[Label]:
    labels: list[str]
    train: list[Example[Label]]
    val: list[Example[Label]]
    fingerprint: str
    seen: set[str]  # the digests of the training images


class Inspection:
    """Has every image decoded before the first step, and names those that fail."""

    def __init__(self, listing: Listing, reader: Reader, distributed: Distributed) -> None:
        self.reader, self.distributed = reader, distributed
        self.broken: set[Path] = set()
        self._read: set[tuple[Path, bool]] = set()
        files = files_of(listing.train) + files_of(listing.val or {})
        self.digests = dict(zip(files, self._each(file_digest, files, "looking for copies"), strict=True))

    def usable(self, classes: Classes, validation: bool) -> Classes:
        files = [path for path in files_of(classes) if (path, validation) not in self._read]
        reasons = self._each(lambda path: self.reader.admit(path, validation), files, "reading images")
        broken = {path: reason for path, reason in zip(files, reasons, strict=True) if reason}
        name_skipped(broken)
        self.broken.update(broken)
        self._read.update((path, validation) for path in files)
        return only(classes, lambda path: path not in self.broken)

    def _each[Result](self, work: Callable[[Path], Result], files: Sequence[Path], title: str) -> list[Result]:
        mine = self.distributed.share(files)
        with (
            ThreadPoolExecutor(min(self.distributed.cores, _THREADS)) as pool,
            progress_bar(self.distributed.first) as bar,
        ):
            results = list(bar.track(pool.map(work, mine), len(mine), description=title))
        return self.distributed.gather(results)


def gather_examples(
    settings: RunSettings,
    reader: Reader,
    distributed: Distributed,
    began_on: Callable[[str], bool] = lambda _: True,
    listing: Listing | None = None,
) -> Examples[int]:
    """`began_on` says whether a fingerprint is that of the run's checkpoint."""
    listing = listing or list_data(settings.data, format1.images if settings.format1 else None)
    name_skipped(listing.strays)
    if listing.val is not None:
        settings.refuse("val_share", by=f"data that has a {'val split' if settings.data.is_file() else 'val/ folder'}")
    inspection = Inspection(listing, reader, distributed)
    if settings.format1:
        examples = format1.as_begun(
            inspection.digests,
            lambda refused: _examples(settings, inspection, *_format1_split(settings, listing, inspection, refused)),
            lambda examples: began_on(examples.fingerprint),
        )
    else:
        train, val = _split(settings, listing, inspection)
        _check_losses(listing, train, inspection.broken)
        examples = _examples(settings, inspection, train, val)
    return _announced(settings, examples)


def gather_multi_label(
    settings: RunSettings, file: LabelFile, reader: Reader, distributed: Distributed
) -> Examples[np.ndarray]:
    log.info("training a multi-label model, since %s", file.why_multi_label)
    name_skipped(file.strays)
    if file.val:
        settings.refuse("val_share", by="data that has a val split")
    listed = {"train": sorted(file.train), "val": sorted(file.val)}
    inspection = Inspection(Listing(listed), reader, distributed)
    digests, (train, val) = inspection.digests, inspection.usable(listed, validation=False).values()
    if 10 * len(inspection.broken) > len(digests) or not train:
        raise BadData(f"{len(inspection.broken)} of {len(digests)} images cannot be used; repair or remove those named")
    labels = sorted(set[str]().union(*(file.train[path] for path in train)))
    if val:
        val = without_trained([(path, path, digests[path]) for path in val], {digests[path] for path in train})
    else:  # a label's first image is always trained on
        firsts = {label: digests[path] for path in reversed(train) for label in file.train[path]}
        train, val = split_items(train, settings, digests.__getitem__, set(firsts.values()))
    splits = (
        [Example(path, np.array([label in own[path] for label in labels])) for path in sorted(paths)]
        for paths, own in ((train, file.train), (val, file.train | file.val))
    )
    return _announced(settings, _fingerprinted(settings, inspection, labels, *splits))


def _announced[Label](settings: RunSettings, examples: Examples[Label]) -> Examples[Label]:
    if not examples.val:
        raise BadData(f"{settings.data} leaves no image to validate on; give each class at least two different ones")
    log.info(
        "%d classes; %d images to train on and %d to validate on",
        *map(len, (examples.labels, examples.train, examples.val)),
    )
    return examples


def _split(settings: RunSettings, listing: Listing, inspection: Inspection) -> tuple[Classes, Classes]:
    digests, sides = inspection.digests, (listing.train, listing.val or {})
    disputed = conflicts((path, digests[path], label) for side in sides for label in side for path in side[label])
    if listing.val is None:
        train, val = split_copies_together(
            listing.train, settings, digests, disputed, lambda drawn: inspection.usable(drawn, validation=True)
        )
        return inspection.usable(train, validation=False), inspection.usable(val, validation=True)
    train, val = inspection.usable(listing.train, validation=False), inspection.usable(listing.val, validation=True)
    listed = [(path, path, digests[path]) for path in files_of(val)]
    unseen = set(without_trained(listed, {digests[path] for path in files_of(train)}))
    return train, only(val, unseen.__contains__)


def _format1_split(
    settings: RunSettings, listing: Listing, inspection: Inspection, refused: Set[Path]
) -> tuple[Classes, Classes]:
    def usable(classes: Classes, validation: bool = True) -> Classes:
        return inspection.usable(only(classes, lambda path: path not in refused), validation)

    train, val = (listing.train, listing.val) if listing.val else split_classes(listing.train, settings, usable)
    return usable(train, validation=False), usable(val)


def _check_losses(listing: Listing, train: Classes, broken: Set[Path]) -> None:
    for label, paths in listing.train.items():
        listed = paths + (listing.val or {}).get(label, [])
        lost = sum(path in broken for path in listed)
        if 10 * lost > len(listed) or not train[label]:
            raise BadData(
                f"the class {label!r} loses {lost} of its {len(listed)} images, which is "
                f"{'over a tenth' if 10 * lost > len(listed) else 'all that it has to train on'}; "
                "repair or remove the files named above"
            )


def _examples(settings: RunSettings, inspection: Inspection, train: Classes, val: Classes) -> Examples[int]:
    labels = list(train)
    splits = [
        [Example(path, index) for index, label in enumerate(labels) for path in sorted(split.get(label, []))]
        for split in (train, val)
    ]
    return _fingerprinted(settings, inspection, labels, *splits)


def _fingerprinted[Label](
    settings: RunSettings, inspection: Inspection, labels: list[str], *splits: list[Example[Label]]
) -> Examples[Label]:
    names: list[object] = [
        [(settings.name_of(path).as_posix(), path.stat().st_size) for path, _ in each] for each in splits
    ]
    if settings.data.is_file():  # where a path does not say its class
        names += [labels, [np.asarray(label).tolist() for each in splits for _, label in each]]
    seen = {inspection.digests[path] for path, _ in splits[0]}
    return Examples(labels, splits[0], splits[1], hashlib.sha256(ascii(names).encode()).hexdigest(), seen)
