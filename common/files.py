"""Where models and compiled kernels are kept between runs."""

import hashlib
import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("DCFORMER_CACHE") or platformdirs.user_cache_dir("dcformer")).expanduser()


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
