"""A name or a path to a bundle."""

import hashlib
import logging
import os
import sys
from pathlib import Path

from ..common.child import Child
from ..common.files import cache_folder
from ..models.presets import DEFAULT, PRESETS, TUNING, AnyPreset, find_preset, weights_of
from ..runtime.bundle.folder import Bundle
from ..runtime.bundle.manifest import FORMAT_VERSION

log = logging.getLogger(__name__)
RECIPE = 3  # raise it when export starts to write something that cached presets should have too


def cached_folder(preset: AnyPreset) -> Path:
    """Where a preset's bundle is, or will be. Any change to the preset gives another folder."""
    tuning = (TUNING / preset.tuning).read_bytes() if preset.tuning else b""
    recipe = repr((FORMAT_VERSION, RECIPE, preset)).encode() + tuning
    return cache_folder() / "bundles" / hashlib.sha256(recipe).hexdigest()[:12] / preset.name


def resolve(model: str | os.PathLike[str] | None = None) -> Bundle:
    """Open a bundle's folder, or a preset, which is built on first use. A preset's name wins over a folder's."""
    model = DEFAULT if model is None else model
    if model not in PRESETS and (folder := Path(model).expanduser()).exists():
        return Bundle.open(folder)
    preset = find_preset(os.fspath(model))
    weights_of(preset)
    folder = cached_folder(preset)
    if not folder.exists():
        _build(preset, folder)
    return Bundle.open(folder)


def _build(preset: AnyPreset, folder: Path) -> None:
    log.warning("building %s into %s; this happens once, and takes about a minute", preset.name, folder.parent)
    report = None if sys.stderr.isatty() else lambda line: log.warning("%s", line)  # a terminal gets progress bars
    Child("dcformer.hub.build", preset.name, str(folder), report=report).wait(f"building {preset.name}")
