"""A name or a path to a bundle.

A preset is first converted to a bare bundle, which takes seconds and needs no torch. Its ONNX graphs are exported,
into a second bundle, when a backend first asks for them.
"""

import hashlib
import logging
import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..common.child import Child
from ..common.extras import require
from ..common.files import cache_folder
from ..models.presets import DEFAULT, PRESETS, TUNING, AnyPreset, find_preset, weights_of
from ..runtime.bundle.folder import Bundle, LazyGraphs
from ..runtime.bundle.manifest import FORMAT_VERSION

log = logging.getLogger(__name__)
RECIPE = 3  # raise it when export starts to write something that cached presets should have too


def cached_folder(preset: AnyPreset, form: str = "bare") -> Path:
    """Where a preset's bundle is, or will be, in a form that `build.py` knows. A changed preset has another folder."""
    tuning = (TUNING / preset.tuning).read_bytes() if preset.tuning else b""
    recipe = repr((FORMAT_VERSION, RECIPE, preset, form)).encode() + tuning
    return cache_folder() / "bundles" / hashlib.sha256(recipe).hexdigest()[:12] / preset.name


def resolve(model: str | os.PathLike[str] | None = None) -> Bundle:
    """Open a bundle's folder, or a preset, which is built on first use. A preset's name wins over a folder's."""
    model = DEFAULT if model is None else model
    if model not in PRESETS and (folder := Path(model).expanduser()).exists():
        return _open(folder)
    preset = find_preset(os.fspath(model))
    weights_of(preset)
    folder = cached_folder(preset)
    if not folder.exists():
        log.warning("building %s into %s; this happens once", preset.name, folder.parent)
        _build(preset.name, folder, "bare")
    return _open(folder)


def _open(folder: Path) -> Bundle:
    """A preset's folder in the cache is that preset, however it was named."""
    bundle = Bundle.open(folder)
    preset = PRESETS.get(bundle.name)
    if not (preset and bundle.manifest.is_bare and bundle.folder == cached_folder(preset).absolute()):
        return bundle
    graphs = cached_folder(preset, "graphs").absolute()
    return replace(bundle, lazy_graphs=LazyGraphs(graphs, partial(_export_graphs, preset.name, graphs)))


def _export_graphs(name: str, folder: Path) -> None:
    require(f"exporting the ONNX graphs of {name}", "export")
    log.warning("exporting %s to ONNX in %s; this happens once, and takes about a minute", name, folder.parent)
    _build(name, folder, "graphs")


def _build(name: str, folder: Path, form: str) -> None:
    report = None if sys.stderr.isatty() else lambda line: log.warning("%s", line)  # a terminal gets progress bars
    Child("dcformer.hub.build", name, str(folder), form, report=report).wait(f"building {name}")
