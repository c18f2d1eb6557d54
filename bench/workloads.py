"""The images of one race: a user's folder, or made-up pictures."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops

from ..export.samples import dead_leaves
from ..training.detection.coco import Split, validation_split
from ..training.detection.layouts import is_coco
from .classes import images_in, true_classes
from .errors import BadData

TIMED_FILES, TIMED_BYTES = 250, 128 << 20  # so that a run's length does not grow with the folder
TIMED_SCENES = 24  # for detectors, which take some 30 times as long
MADE_UP = {"web": ((500, 375), 24), "1080p": ((1920, 1080), 8), "12mp": ((4032, 3024), 4)}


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


def spread(files: Sequence[Path], count: int) -> list[Path]:
    """At most `count` of them, evenly spaced."""
    count = min(count, len(files))
    return [files[n * len(files) // count] for n in range(count)]


def timed_sample(files: Sequence[Path], most: int = TIMED_FILES) -> list[Path]:
    size = sum(file.stat().st_size for file in files)
    return spread(files, min(most, math.ceil(len(files) * TIMED_BYTES / size)))


def from_folder(folder: Path, labels: Sequence[str], limit: int, set_aside: int = 0) -> Workload:
    """At least `set_aside` files are left spare, where they are no more than a third of the folder."""
    found = images_in(folder)
    files = spread(found, min(limit, len(found) - set_aside * (len(found) >= 3 * set_aside)))
    spare = sorted({*found} - {*files})
    notes = [f"{len(files)} of its {len(found)} images were raced."] if spare else []
    truths = {}
    if len(labels) > 1 and any(file.parent != folder for file in files):
        try:
            truths = true_classes(folder, files, labels)
        except BadData as error:
            notes.append(f"No accuracy is given, since {error}.")
    return Workload(folder.resolve().name, files, truths, spare, " ".join(notes) or None)


def from_objects(folder: Path, limit: int) -> Workload:
    """A COCO data set's validation images, or any folder of photos."""
    split = validation_split(folder) if is_coco(folder) else None
    found = [picture.path for picture in split.pictures] if split else images_in(folder)
    note = f"{limit} of its {len(found)} images were raced." if len(found) > limit else None
    return Workload(folder.resolve().name, spread(found, limit), note=note, split=split, most_timed=TIMED_SCENES)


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
