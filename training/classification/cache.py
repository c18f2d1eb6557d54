"""Keeps large photos and HEIC files decoded on disk during a run. Other images are decoded in each epoch."""

import contextlib
import hashlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from ...common.errors import ImageError
from ...common.files import atomic_file
from ...frontend.decoding import decode, served
from ...frontend.image import probe, read
from ...frontend.sources import encoded
from ...frontend.spec import InputSpec, whole_picture
from ...models.transform import pixel_size
from ..errors import BadData

RECIPE = 2  # raise it when the same file starts to give other pixels
_LARGE = 1_000_000  # pixels; ImageNet is nearly all below this, and would not fit a disk once decoded
_HEADROOM = 1.5  # a kept picture's short side over the input's, so that most random crops need no enlarging


class ImageCache:
    def __init__(self, folder: Path, spec: InputSpec) -> None:
        self.folder, self.spec = folder, spec
        self.short_side = math.ceil(_HEADROOM * max(pixel_size(spec)))
        folder.mkdir(exist_ok=True)

    def admit(self, path: Path, validation: bool) -> str | None:
        """Decode an image in full, and keep the result if that was dear. Gives the reason if it cannot be used."""
        try:
            data = encoded(path)
            header = probe(data)
            dear = header.kind in ("HEIC", "AVIF") or header.width * header.height > _LARGE
            if dear and self._kept(path, validation).exists():
                return None
            if validation:
                values = served(path, self.spec)
            else:
                if header.segments and header.segments.readable:  # libjpeg paints over a damaged scan
                    read(data, header, whole_picture(1, 1))
                values = np.asarray(decode(path, self.short_side)[0])
        except ImageError as error:
            return str(error).split(";")[0]  # the advice is for someone who sent a request
        if dear:
            with atomic_file(self._kept(path, validation)) as partial, partial.open("wb") as file:
                np.save(file, values)
        return None

    def picture(self, path: Path) -> Image.Image:
        kept = self._kept(path, validation=False)
        with _still_usable(path):
            return Image.fromarray(np.load(kept)) if kept.exists() else decode(path, self.short_side)[0]

    def coefficients(self, path: Path) -> np.ndarray:
        kept = self._kept(path, validation=True)
        with _still_usable(path):
            return np.load(kept) if kept.exists() else served(path, self.spec)

    def _kept(self, path: Path, validation: bool) -> Path:
        status = path.stat()
        key = os.fsencode(f"{RECIPE} {path.absolute()} {status.st_size} {status.st_mtime_ns} {validation}")
        return self.folder / f"{hashlib.sha256(key).hexdigest()}.npy"


@contextlib.contextmanager
def _still_usable(path: Path) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        raise BadData(f"{path} changed during the run ({error.code}); restore it, then pass --resume") from error
