"""Builds one preset into the cache. It runs as its own process, so that a service never holds the memory for it."""

import contextlib
import logging
import warnings
from pathlib import Path

import huggingface_hub.utils.logging

from ..common.child import run_as_child
from ..common.errors import FolderInUse
from ..common.files import atomic_folder
from ..models.presets import PRESETS, weights_of

log = logging.getLogger("dcformer.hub")


def main(name: str, folder: str, form: str) -> None:
    """`form` is "bare", or "graphs" for a bundle that holds ONNX graphs too."""
    with contextlib.suppress(FolderInUse):  # another first start got there first
        if form == "graphs":
            from ..export.run import export

            return export(name, Path(folder))
        from ..export.presets import write_bare_preset

        with atomic_folder(Path(folder)) as partial:
            log.info("converting %s", weights_of(PRESETS[name]).repository)
            write_bare_preset(PRESETS[name], partial)


if __name__ == "__main__":
    huggingface_hub.utils.logging.set_verbosity_error()  # it would report each of its retries
    warnings.filterwarnings("ignore", module="huggingface_hub")  # and a full disk, which has its own error
    run_as_child(main)
