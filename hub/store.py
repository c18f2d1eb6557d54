"""A name or a path to a bundle.

A preset is first converted to a bare bundle, which takes seconds and needs no torch. Its ONNX graphs are exported,
into a second bundle, when a backend first asks for them.
"""

import contextlib
import hashlib
import logging
import os
import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from ..common.child import Child
from ..common.errors import BadBundle
from ..common.extras import require
from ..common.files import cache_folder, find_in_cache, write_in_cache
from ..models.presets import DEFAULT, PRESETS, TUNING, AnyPreset, find_preset, weights_of
from ..runtime.bundle.folder import Bundle, LazyGraphs
from ..runtime.bundle.manifest import FORMAT_VERSION
from .precompile import compiling_meanwhile

log = logging.getLogger(__name__)
RECIPE = 3  # raise it when export starts to write something that cached presets should have too
BundleForm = Literal["bare", "graphs"]


def cached_folder(preset: AnyPreset, form: BundleForm = "bare") -> Path:
    """Where a preset's bundle is, or will be."""
    name = _cache_name(preset, form)
    return next(find_in_cache(name), cache_folder() / name)


def resolve(model: str | os.PathLike[str] | None = None) -> Bundle:
    """Open a bundle's folder, or a preset, which is built on first use. A preset's name wins over a folder's."""
    model = DEFAULT if model is None else model
    if model not in PRESETS and (folder := Path(model).expanduser()).exists():
        return _with_lazy_graphs(Bundle.open(folder))
    preset = find_preset(os.fspath(model))
    weights_of(preset)
    return _with_lazy_graphs(_find_or_build(preset, "bare"))


def _with_lazy_graphs(bundle: Bundle) -> Bundle:
    """A preset's folder in the cache is that preset, however it was named."""
    preset = PRESETS.get(bundle.name)
    if not preset or bundle.folder not in map(Path.absolute, find_in_cache(_cache_name(preset, "bare"))):
        return bundle
    graphs = LazyGraphs(partial(_find, preset, "graphs"), partial(_find_or_build, preset, "graphs"))
    return replace(bundle, lazy_graphs=graphs)


def _cache_name(preset: AnyPreset, form: BundleForm) -> Path:
    """Any change to the preset gives another."""
    tuning = (TUNING / preset.tuning).read_bytes() if preset.tuning else b""
    recipe = repr((FORMAT_VERSION, RECIPE, preset, form)).encode() + tuning
    return Path("bundles", hashlib.sha256(recipe).hexdigest()[:12], preset.name)


def _if_whole(folder: Path) -> Bundle | None:
    with contextlib.suppress(BadBundle):
        bundle = Bundle.open(folder)
        for name in bundle.manifest.checksums:
            bundle.file(name)
        return bundle
    return None


def _find(preset: AnyPreset, form: BundleForm) -> Bundle | None:
    return next(filter(None, map(_if_whole, find_in_cache(_cache_name(preset, form)))), None)


def _find_or_build(preset: AnyPreset, form: BundleForm) -> Bundle:
    if found := _find(preset, form):
        return found
    if form == "graphs":
        require(f"exporting the ONNX graphs of {preset.name}", "export")
    return write_in_cache(partial(_build, preset, form))


def _build(preset: AnyPreset, form: BundleForm, cache: Path) -> Bundle:
    folder = cache / _cache_name(preset, form)
    folder.parent.mkdir(parents=True, exist_ok=True)
    if folder.exists() and not _if_whole(folder):
        log.warning("%s is damaged", folder)
        with contextlib.suppress(FileNotFoundError):  # another replica removes it too
            shutil.rmtree(folder)
    slow = ", and takes about a minute for the ONNX graphs" * (form == "graphs")
    log.warning("building %s into %s; this happens once%s", preset.name, folder.parent, slow)
    report = None if sys.stderr.isatty() else lambda line: log.warning("%s", line)  # a terminal gets progress bars
    with compiling_meanwhile() if form == "bare" else contextlib.nullcontext():
        Child("dcformer.hub.build", preset.name, str(folder), form, report=report).wait(f"building {preset.name}")
    return Bundle.open(folder)
