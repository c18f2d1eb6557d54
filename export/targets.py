"""What `dcformer export --to` adds to a bundle. Listing the targets imports no library."""

from collections.abc import Sequence

from ..common.errors import BackendUnavailable, BadOption
from ..runtime.backends.cuda.devices import find_gpus
from ..runtime.backends.cuda.tensorrt.libraries import LIBRARIES

TARGETS = ("onnx", "openvino", *LIBRARIES)


def check_targets(targets: Sequence[str]) -> None:
    """Refuse now what would fail at the end of a long export."""
    for target in targets:
        if target not in TARGETS:
            raise BadOption(f"expected one of the targets {', '.join(TARGETS)}, got {target!r}")
        if library := LIBRARIES.get(target):
            try:
                if not library.portable:
                    find_gpus()
            except BackendUnavailable as error:
                raise BackendUnavailable(
                    f"{target} builds engines only on the GPU that will run them, and {error}; "
                    "export there, or copy a bundle there, whose engines are then built at its first start"
                ) from error
            library.load()
