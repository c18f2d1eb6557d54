"""Finds an engine in the bundle or the cache, or has it built."""

import hashlib
import json
import logging
import re
import subprocess
import sys
import time
from collections.abc import Generator, Sequence
from pathlib import Path

from filelock import FileLock

from .....common.errors import BackendUnavailable
from .....common.files import find_in_cache, writable_cache_folder, write_atomically
from ....bundle.folder import Bundle
from ....bundle.manifest import Graph
from ..batch_sizes import BATCH_SIZES, batch_sizes
from ..devices import Gpu
from .libraries import Library

log = logging.getLogger(__name__)
RECIPE = 2  # raise it when the builder starts to make other engines from the same file
RETRY_HOURS = 24
SOURCES = {"float16": "float32", "int8": "int8"}  # the ONNX file that each precision is made from


def profiles(largest: int) -> tuple[tuple[int, int, int], ...]:
    """The least, the usual and the largest batch of each. A lone image has its own."""
    return (1, 1, 1), (2, max(largest // 2, 2), largest)


def maker(library: Library, gpu: Gpu | None) -> str:
    """All that an engine or a timing cache is tied to, as part of a file's name."""
    parts = [library.name, library.load().__version__]
    if not library.portable:
        assert gpu is not None
        parts += [gpu.name, "sm{}{}".format(*gpu.capability)]
    return re.sub(r"[^a-z0-9.]+", "-", "-".join(parts).lower())


def engine_name(library: Library, gpu: Gpu | None, graph: str, precision: str, source_checksum: str) -> str:
    digest = hashlib.sha256(repr((RECIPE, BATCH_SIZES, source_checksum)).encode()).hexdigest()[:12]
    return f"{graph}.{precision}.{maker(library, gpu)}.{digest}.engine"


def _places(bundle: Bundle, library: Library, gpu: Gpu, graph: str, precision: str) -> tuple[str, Path]:
    """An engine's source in the bundle, and its own place in the cache. The bundle may hold one of the same name."""
    source = bundle.manifest.graphs[graph].files[SOURCES[precision]]
    name = engine_name(library, gpu, graph, precision, bundle.manifest.checksums.get(source, ""))
    return source, writable_cache_folder("engines") / name


def _copies(engine: Path) -> list[Path]:
    return list(find_in_cache(Path("engines", engine.name)))


def _recent_failure(engine: Path) -> Path | None:
    """A failure is kept for a while only, since its cause may have been a full GPU or a full disk."""
    note = engine.with_suffix(".failed")
    return note if note.exists() and time.time() - note.stat().st_mtime < RETRY_HOURS * 3600 else None


def needs_build(bundle: Bundle, library: Library, gpus: Sequence[Gpu], precision: str) -> bool:
    """Whether a load would have to wait for the builder."""
    graphs = bundle.manifest.trunks or bundle.manifest.served_graphs
    engines = [_places(bundle, library, gpu, graph, precision)[1] for gpu in gpus for graph in graphs]
    missing = [engine for engine in engines if engine.name not in bundle.manifest.checksums and not _copies(engine)]
    return bool(missing) and not any(map(_recent_failure, missing))


def engine_files(bundle: Bundle, library: Library, gpu: Gpu, graph: str, precision: str) -> Generator[Path, None, None]:
    """Engines to try in turn, until one loads: the bundle's, the cache's, and then a new one. Then it raises."""
    source, cached = _places(bundle, library, gpu, graph, precision)
    if cached.name in bundle.manifest.checksums:
        yield bundle.file(cached.name)
    yield from (file for file in _copies(cached) if file != cached)
    cached.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(cached.with_suffix(".lock")):  # of two first starts, one builds
        if cached.exists():
            yield cached
        if note := _recent_failure(cached):
            raise BackendUnavailable(
                f"{note.read_text(encoding='utf-8')} (this is tried again after {RETRY_HOURS} hours, "
                f"or once you delete {note})"
            )
        try:
            build_engine(library, gpu, bundle.manifest.graphs[graph], bundle.file(source), cached)
            yield cached
            raise BackendUnavailable(f"{library.name} cannot load the engine that it built for {graph}")
        except BackendUnavailable as error:
            write_atomically(cached.with_suffix(".failed"), str(error).encode(), sole_writer=False)
            raise


def build_engine(library: Library, gpu: Gpu | None, graph: Graph, source: Path, engine: Path) -> None:
    log.warning("building %s; this happens once, and can take minutes", engine.name)
    timings = writable_cache_folder("engines") / f"{maker(library, gpu)}.timings"
    sizes = json.dumps([batch_sizes(graph)[-1], graph.shapes])
    arguments = [
        library.name,
        "" if gpu is None or library.portable else str(gpu.index),
        sizes,
        source,
        engine,
        timings,
    ]
    command = [sys.executable, "-P", "-m", f"{__package__}.builder", *arguments]
    built = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    log.debug("%s", built.stdout)
    if built.returncode:
        cause = "; ".join(built.stdout.strip().splitlines()[-2:]) or f"it ended with status {built.returncode}"
        raise BackendUnavailable(f"{library.name} cannot build an engine from {source.name}: {cause}")
    if "not self-consistent" in built.stdout:  # only a warning to TensorRT, but the engine would fail on a batch
        engine.unlink()
        raise BackendUnavailable(f"{source.name} has a batch size baked in; export it with a dynamic batch axis")
