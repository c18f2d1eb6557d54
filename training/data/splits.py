"""Holds out images for validation where the data has no such set. Each function gives the training set first."""

import hashlib
import os
import random
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from pathlib import Path

from ..settings import RunSettings
from .folders import Classes, files_of, only


def split_classes(
    classes: Classes, settings: RunSettings, usable: Callable[[Classes], Classes] = lambda drawn: drawn
) -> tuple[Classes, Classes]:
    """The same share of each class, and at least one image of any class that has two."""

    def rank(path: Path) -> bytes:  # by its own name alone, so that adding images moves few others across
        return hashlib.sha256(os.fsencode(f"{settings.seed} {settings.name_of(path).as_posix()}")).digest()

    rest = {label: sorted(paths, key=rank) for label, paths in classes.items()}
    held: Classes = {label: [] for label in classes}
    while True:  # a broken image gives its place to the next
        drawn: Classes = {}
        for label, paths in rest.items():
            wanted = max(round(settings.val_share * len(classes[label])), 1) - len(held[label])
            count = min(wanted, max(len(paths) - 1, 0))
            drawn[label], rest[label] = paths[:count], paths[count:]
        if not any(drawn.values()):
            return rest, held
        for label, paths in usable(drawn).items():
            held[label] += paths


def split_copies_together(
    classes: Classes,
    settings: RunSettings,
    digests: Mapping[Path, str],
    never: Set[str],
    usable: Callable[[Classes], Classes],
) -> tuple[Classes, Classes]:
    """A file and its copies count as one image. Those whose digest is in `never` are not held out."""
    first = set({digests[path]: path for path in reversed(files_of(classes)) if digests[path] not in never}.values())
    _, held = split_classes(only(classes, first.__contains__), settings, usable)
    chosen = {digests[path] for path in files_of(held)}
    return only(classes, lambda path: digests[path] not in chosen), only(classes, lambda path: digests[path] in chosen)


def split_items[Item](
    items: Sequence[Item],
    settings: RunSettings,
    group: Callable[[Item], Hashable] = id,
    never: Set[Hashable] = frozenset(),
) -> tuple[list[Item], list[Item]]:
    """A share of the groups, each one whole, and none of those in `never`. At least one group is left."""
    shuffled = random.Random(settings.seed).sample(items, len(items))
    groups = dict.fromkeys(map(group, shuffled))
    count = min(max(round(settings.val_share * len(groups)), 1), len(groups) - 1)
    held = set([key for key in groups if key not in never][:count])
    return [each for each in shuffled if group(each) not in held], [each for each in shuffled if group(each) in held]
