"""Builds, checks and runs a model once, in a process of its own, before a live service loads it.

The service then finds its kernels and engines in the cache, where compiling them would have held its GIL. A bundle
that is damaged, or that crashes its backend, ends only this process.
"""

import io
import logging

from PIL import Image

from ..common.child import run_as_child
from ..runtime.backends.table import unbuilt_backends
from .load import load
from .store import resolve

log = logging.getLogger("dcformer.hub")


def main(model: str, backend: str, precision: str, engines: str) -> None:
    """`engines` is "build", or "later" where a backend that needs none will do."""
    logging.getLogger("dcformer.runtime.backends.table").setLevel(logging.ERROR)  # the service will say the same
    bundle = resolve(model)
    for name in bundle.manifest.checksums:
        bundle.file(name)
    log.info("compiling %s for this machine", bundle.name)
    file = io.BytesIO()
    Image.radial_gradient("L").convert("RGB").save(file, "JPEG")
    last = unbuilt_backends(bundle, backend, precision or None) if engines == "later" else ()
    with load(bundle.folder, backend=backend, precision=precision or None, last=last) as loaded:
        loaded.starter(loaded.task)(file.getvalue()).result()


if __name__ == "__main__":
    run_as_child(main)
