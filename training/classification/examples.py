"""The usable images of a data folder, split for training and validation."""

import hashlib
import logging
from collections.abc import Callable, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...common.progress import progress_bar
from ..data import format1
from ..data.copies import conflicts, file_digest, without_trained
from ..data.folders import Classes, Listing, files_of, list_data, name_skipped, only
from ..data.splits import split_classes, split_copies_together
from ..distributed import Distributed
from ..errors import BadData
from ..settings import RunSettings
from .cache import ImageCache

log = logging.getLogger(__name__)

_THREADS = 16  # each may hold a whole decoded photo


class Example(NamedTuple):
    path: Path
    label: int


@dataclass(frozen=True)
class Examples:
    labels: list[str]
    train: list[Example]
    val: list[Example]
    fingerprint: str
    seen: set[str]  # the digests of the training images


class Inspection:
    """Has every image decoded before the first step, and names those that fail."""

    def __init__(self, listing: Listing, cache: ImageCache, distributed: Distributed) -> None:
        self.cache, self.distributed = cache, distributed
        self.broken: set[Path] = set()
        self._read: set[tuple[Path, bool]] = set()
        files = files_of(listing.train) + files_of(listing.val or {})
        self.digests = dict(zip(files, self._each(file_digest, files, "looking for copies"), strict=True))

    def usable(self, classes: Classes, validation: bool) -> Classes:
        files = [path for path in files_of(classes) if (path, validation) not in self._read]
        reasons = self._each(lambda path: self.cache.admit(path, validation), files, "reading images")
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
    settings: RunSettings, cache: ImageCache, distributed: Distributed, began_on: Callable[[str], bool] = lambda _: True
) -> Examples:
    """`began_on` says whether a fingerprint is that of the run's checkpoint."""
    listing = list_data(settings.data, format1.images) if settings.format1 else list_data(settings.data)
    name_skipped(listing.strays)
    if listing.val is not None:
        settings.refuse("val_share", by="data that has a val/ folder")
    inspection = Inspection(listing, cache, distributed)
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


def _examples(settings: RunSettings, inspection: Inspection, train: Classes, val: Classes) -> Examples:
    labels = list(train)
    splits = [
        [Example(path, index) for index, label in enumerate(labels) for path in sorted(split.get(label, []))]
        for split in (train, val)
    ]
    names = [[(path.relative_to(settings.data).as_posix(), path.stat().st_size) for path, _ in each] for each in splits]
    seen = {inspection.digests[path] for path in files_of(train)}
    return Examples(labels, splits[0], splits[1], hashlib.sha256(ascii(names).encode()).hexdigest(), seen)
