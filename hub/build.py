"""Builds one model into the cache. It runs as its own process, so that a service never holds the memory for it."""

import contextlib
import logging
import warnings
from pathlib import Path

import huggingface_hub.utils.logging

from ..common.child import run_as_child
from ..common.errors import ExportFailed, FolderInUse
from ..common.files import atomic_folder
from ..models.presets import PRESETS, weights_of
from .sources import BundleForm, Source

log = logging.getLogger("dcformer.hub")


def main(folder: str, form: BundleForm) -> None:
    """`form` is "bare", or "graphs" for a bundle that holds ONNX graphs too."""
    out = Path(folder)
    source = Source.of_folder(out)
    if source is None or source.cache_name(form).parts != out.parts[-3:]:
        raise ExportFailed(f"the files of {out.name} changed while it was being built; try again")
    with contextlib.suppress(FolderInUse):  # another first start got there first
        if form == "graphs":
            from ..export.run import export, export_repository

            return export_repository(source.repository, out) if source.repository else export(source.name, out)
        from ..export.imported import write_bare_repository
        from ..export.presets import write_bare_preset

        with atomic_folder(out) as partial:
            if source.repository:
                return write_bare_repository(source.repository, partial)
            log.info("converting %s", weights_of(PRESETS[source.name]).repository)
            write_bare_preset(PRESETS[source.name], partial)


if __name__ == "__main__":
    huggingface_hub.utils.logging.set_verbosity_error()  # it would report each of its retries
    warnings.filterwarnings("ignore", module="huggingface_hub")  # and a full disk, which has its own error
    run_as_child(main)
