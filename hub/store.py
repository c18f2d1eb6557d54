"""A name or a path to a bundle.

A preset, or a Swin or a ViT of transformers', is first converted to a bare bundle, which takes seconds and needs no
torch. Its ONNX graphs are exported, into a second bundle, when a backend first asks for them.
"""

import contextlib
import logging
import os
import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..common.child import Child
from ..common.errors import BadBundle
from ..common.extras import require
from ..common.files import cache_folder, find_in_cache, write_in_cache
from ..models.presets import DEFAULT, PRESETS, AnyPreset, find_preset, weights_of
from ..models.weights.repository import HUB, Repository
from ..runtime.bundle.folder import Bundle, LazyGraphs
from .precompile import compiling_meanwhile
from .sources import BundleForm, Source

log = logging.getLogger(__name__)


def cached_folder(preset: AnyPreset, form: BundleForm = "bare") -> Path:
    """Where a preset's bundle is, or will be."""
    name = Source.of_preset(preset).cache_name(form)
    return next(find_in_cache(name), cache_folder() / name)


def is_name(model: str) -> bool:
    """Whether it names the same model in every working directory."""
    return model in PRESETS or model.startswith(HUB)


def resolve(model: str | os.PathLike[str] | None = None) -> Bundle:
    """Open a bundle's folder, or what is built on first use. A preset's name wins over a folder's."""
    model = DEFAULT if model is None else model
    if model not in PRESETS and (repository := Repository.find(os.fspath(model))):
        source = Source.of_repository(repository)
    elif model not in PRESETS and (folder := Path(model).expanduser()).exists():
        bundle = Bundle.open(folder)
        return _with_lazy_graphs(bundle, Source.of_folder(bundle.folder))
    else:
        weights_of(preset := find_preset(os.fspath(model)))
        source = Source.of_preset(preset)
    return _with_lazy_graphs(_find_or_build(source, source.first_form), source)


def _with_lazy_graphs(bundle: Bundle, source: Source | None) -> Bundle:
    """A bare bundle in the cache is its source, however it was named."""
    if not source or bundle.folder not in map(Path.absolute, find_in_cache(source.cache_name("bare"))):
        return bundle
    graphs = LazyGraphs(partial(_find, source, "graphs"), partial(_find_or_build, source, "graphs"))
    return replace(bundle, lazy_graphs=graphs)


def _if_whole(folder: Path) -> Bundle | None:
    with contextlib.suppress(BadBundle):
        bundle = Bundle.open(folder)
        for name in bundle.manifest.checksums:
            bundle.file(name)
        return bundle
    return None


def _find(source: Source, form: BundleForm) -> Bundle | None:
    return next(filter(None, map(_if_whole, find_in_cache(source.cache_name(form)))), None)


def _find_or_build(source: Source, form: BundleForm) -> Bundle:
    if found := _find(source, form):
        return found
    if form == "graphs":
        require(f"exporting the ONNX graphs of {source.name}", "export")
    return write_in_cache(partial(_build, source, form))


def _build(source: Source, form: BundleForm, cache: Path) -> Bundle:
    folder = cache / source.cache_name(form)
    folder.parent.mkdir(parents=True, exist_ok=True)
    if folder.exists() and not _if_whole(folder):
        log.warning("%s is damaged", folder)
        with contextlib.suppress(FileNotFoundError):  # another replica removes it too
            shutil.rmtree(folder)
    source.record(folder)
    slow = ", and takes about a minute for the ONNX graphs" * (form == "graphs")
    log.warning("building %s into %s; this happens once%s", source.name, folder.parent, slow)
    report = None if sys.stderr.isatty() else lambda line: log.warning("%s", line)  # a terminal gets progress bars
    with compiling_meanwhile() if form == "bare" else contextlib.nullcontext():
        Child("dcformer.hub.build", str(folder), form, report=report).wait(f"building {source.name}")
    return Bundle.open(folder)
