"""The images of one race: a user's folder, or made-up pictures."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops

from ...export.samples import dead_leaves
from ...frontend.sources import images_under
from ...runtime.bundle.folder import Bundle
from ...training.data.copies import file_digest
from ...training.detection.coco import Split, validation_split
from ...training.detection.layouts import is_coco
from ..errors import BadBenchData
from ..evaluation.classes import images_in, true_classes
from ..evaluation.unseen import trained_classes, trained_objects
from ..samples import WEB_SIZE, spread

TIMED_FILES, TIMED_BYTES = 250, 128 << 20  # so that a run's length does not grow with the folder
TIMED_SCENES = 24  # for detectors, which take some 30 times as long
MADE_UP: dict[str, tuple[tuple[int, int], int]] = {
    "web": (WEB_SIZE, 24),
    "1080p": ((1920, 1080), 8),
    "12mp": ((4032, 3024), 4),
}


@dataclass(frozen=True)
class Workload:
    name: str
    files: Sequence[Path]
    truths: Mapping[Path, int] = field(default_factory=dict)
    spare: Sequence[Path] = ()  # the folder's other files
    note: str | None = None
    made_up: bool = False
    split: Split | None = None  # a COCO data set that holds the files
    most_timed: int = TIMED_FILES


def timed_sample(files: Sequence[Path], most: int = TIMED_FILES) -> list[Path]:
    size = sum(file.stat().st_size for file in files)
    return spread(files, min(most, math.ceil(len(files) * TIMED_BYTES / size)))


def from_folder(folder: Path, limit: int, set_aside: int, bundles: Sequence[Bundle]) -> Workload:
    """Subfolders name the first bundle's classes. Files that any bundle was trained on are raced, but not scored."""
    found, labels = images_in(folder), bundles[0].manifest.labels
    files = _raced(found, limit, set_aside)
    truths, notes = {}, _share_raced(files, found)
    if len(labels) > 1 and any(file.parent != folder for file in files):
        try:
            truths = true_classes(folder, files, labels)
        except BadBenchData as error:
            notes.append(f"No accuracy is given, since {error}.")
    digests = {file: file_digest(file) for file in truths}
    trained = {file for bundle in bundles if truths for file in trained_classes(folder, digests, bundle, True)}
    truths = {file: truth for file, truth in truths.items() if file not in trained}
    notes += _left_out(trained, files)
    return Workload(folder.resolve().name, files, truths, sorted({*found} - {*files}), " ".join(notes) or None)


def from_objects(folder: Path, limit: int, set_aside: int, bundles: Sequence[Bundle]) -> Workload:
    """A COCO data set's validation images, or any folder of photos. The data set's other images are spare."""
    split = validation_split(folder) if is_coco(folder) else None
    found = [picture.path for picture in split.pictures] if split else images_in(folder)
    files = _raced(found, limit, 0 if split else set_aside)
    notes = _share_raced(files, found)
    if split:
        trained = {file for bundle in bundles for file in trained_objects(folder, split, bundle)}
        split = replace(split, pictures=[each for each in split.pictures if each.path not in trained])
        notes += _left_out(trained, files)
    spare = sorted({*found, *(images_under(folder) if split and folder.is_dir() else ())} - {*files})
    note = " ".join(notes) or None
    return Workload(folder.resolve().name, files, spare=spare, note=note, split=split, most_timed=TIMED_SCENES)


def _raced(found: Sequence[Path], limit: int, set_aside: int) -> list[Path]:
    """At least `set_aside` files are left spare, where they are no more than a third of those found."""
    return spread(found, min(limit, len(found) - set_aside * (len(found) >= 3 * set_aside)))


def _share_raced(files: Sequence[Path], found: Sequence[Path]) -> list[str]:
    return [f"{len(files)} of its {len(found)} images were raced."] if len(files) < len(found) else []


def _left_out(trained: set[Path], files: Sequence[Path]) -> list[str]:
    count = len(trained.intersection(files))
    return [f"Every row's accuracy leaves out the {count} that one of our models was trained on."] if count else []


def made_up(folder: Path) -> list[Workload]:
    """Pictures in three sizes, with grain for a photo's bit rate. One in four is progressive."""
    workloads = []
    for name, (size, count) in MADE_UP.items():
        noise = np.random.default_rng(0).standard_normal(size[::-1], np.float32) * 6 + 128
        grain = Image.fromarray(noise.astype(np.uint8)).convert("RGB")
        files = [folder / f"{name}-{seed:02}.jpg" for seed in range(count)]
        for seed, file in enumerate(files):
            picture = ImageChops.add(dead_leaves(*size, seed), grain, offset=-128)
            picture.save(file, quality=90, progressive=seed % 4 == 3)
        workloads.append(Workload(name, files, made_up=True))
    return workloads
