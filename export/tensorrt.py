"""TensorRT engines in a bundle, so that its first start builds none."""

import logging
from pathlib import Path

from ..common.files import checksum
from ..runtime.backends.cuda.devices import find_gpus, has_gpu
from ..runtime.backends.cuda.tensorrt.libraries import Library
from ..runtime.backends.cuda.tensorrt.store import SOURCES, build_engine, engine_name
from ..runtime.backends.table import open_backend
from ..runtime.bundle.folder import Bundle
from ..runtime.bundle.manifest import Manifest, Pass

log = logging.getLogger(__name__)


def add_engines(folder: Path, manifest: Manifest, library: Library) -> Manifest:
    """Build every graph in every precision that it has, and run the engines against their source if there is a GPU."""
    gpus = find_gpus() if has_gpu() else (None,)
    can_run = has_gpu() and all(map(library.supports, find_gpus()))
    graphs = {name: manifest.graphs[name] for name in manifest.trunks or manifest.graphs}
    for precision, source_precision in SOURCES.items():
        sources = {name: g.files[source_precision] for name, g in graphs.items() if source_precision in g.files}
        engines = {
            folder / engine_name(library, gpu, graph, precision, manifest.checksums[source]): (gpu, graph)
            for graph, source in sources.items()
            for gpu in gpus
        }
        for engine, (gpu, graph) in engines.items():
            build_engine(library, gpu, manifest.graphs[graph], folder / sources[graph], engine)
        checksums = manifest.checksums | {engine.name: checksum(engine) for engine in engines}
        manifest = manifest.model_copy(update={"checksums": checksums})
        if engines and can_run:
            passes = tuple(Pass(graph=graph) for graph in sources) if manifest.passes else ()
            every_entry = manifest.model_copy(update={"passes": passes})
            open_backend(Bundle(folder, every_entry), library.name, precision).close()
    if not can_run:
        log.warning("no GPU here can run the engines; they are checked at each start, where they are served")
    return manifest
