"""Builds one preset into the cache. It runs as its own process, so that a service never holds torch's memory."""

import contextlib
import warnings
from pathlib import Path

import huggingface_hub.utils.logging

from ..common.child import run_as_child


def main(name: str, folder: str) -> None:
    from ..common.errors import FolderInUse
    from ..export.run import export

    with contextlib.suppress(FolderInUse):  # another first start got there first
        export(name, Path(folder))


if __name__ == "__main__":
    huggingface_hub.utils.logging.set_verbosity_error()  # it would report each of its retries
    warnings.filterwarnings("ignore", module="huggingface_hub")  # and a full disk, which has its own error
    run_as_child(main)
