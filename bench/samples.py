"""Images to time and to calibrate on: an even sample of some files, or a generated picture."""

import io
from collections.abc import Sequence
from pathlib import Path

from ..export.samples import dead_leaves

WEB_SIZE = 500, 375


def spread(files: Sequence[Path], count: int) -> list[Path]:
    """At most `count` of them, evenly spaced."""
    count = min(count, len(files))
    return [files[n * len(files) // count] for n in range(count)]


def made_up_jpeg(seed: int) -> bytes:
    dead_leaves(*WEB_SIZE, seed).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()
