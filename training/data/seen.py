"""The record of the images that a model was trained on, so that `dcformer eval` can leave them out."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from ...runtime.bundle.folder import TRAINING_IMAGES
from ..files import read_record, write_record

FORMAT_VERSION = 1


class Seen(BaseModel):
    format_version: int = FORMAT_VERSION
    digests: list[str]


def save_seen(run: Path, digests: Iterable[str]) -> None:
    write_record(run / TRAINING_IMAGES, Seen(digests=sorted(set(digests))))


def load_seen(folder: Path) -> set[str] | None:
    """From a run or a bundle, if it has the record."""
    if not (path := folder / TRAINING_IMAGES).exists():
        return None
    return set(read_record(path, Seen, FORMAT_VERSION, "a record of training images").digests)
