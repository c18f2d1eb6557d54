"""Finds duplicate images by a hash of their bytes, so that none is both trained and validated on."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ...common.errors import ImageError
from ...frontend.image import Encoded
from ...frontend.sources import encoded

log = logging.getLogger(__name__)


def digest(data: Encoded) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """A file that is empty or cannot be read is a copy of no other."""
    try:
        return digest(encoded(path) or bytes(path))
    except ImageError:
        return digest(bytes(path))


def conflicts(files: Iterable[tuple[Path, str, str]]) -> set[str]:
    """Given each file's path, digest and label, names the copies whose labels differ, and gives their digests."""
    groups: defaultdict[str, dict[str, Path]] = defaultdict(dict)
    for path, own, label in files:
        groups[own].setdefault(label, path)
    found = {own: labels for own, labels in groups.items() if len(labels) > 1}
    for labels in found.values():
        places = " and ".join(f"{str(path)!r} ({label!r})" for label, path in labels.items())
        log.warning("conflict: the same file has different labels as %s; keep the right one", places)
    return set(found)


def without_trained[Item](validation: list[tuple[Item, Path, str]], trained: set[str]) -> list[Item]:
    """Given each example of a user's own validation set with its path and digest, those that are not trained on.

    If none would be left, the user means to validate on the training images.
    """
    if all(own in trained for *_, own in validation):
        log.warning("every validation image is also a training image, so the figures say nothing of new images")
        return [example for example, *_ in validation]
    for _, path, own in validation:
        if own in trained:
            log.warning("not validating on %r: it is a copy of a training image", str(path))
    return [example for example, _, own in validation if own not in trained]
