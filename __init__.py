"""Labels, boxes and masks from a JPEG's own DCT coefficients."""

import os
from typing import TYPE_CHECKING

from .common.errors import DCFormerError, ImageError
from .runtime.results import Classification, Detection, Detections, Embedding, Mask, Prediction

if TYPE_CHECKING:
    from .runtime.model import Model

__version__ = "0.2.0"
__all__ = [
    "Classification",
    "DCFormerError",
    "Detection",
    "Detections",
    "Embedding",
    "ImageError",
    "Mask",
    "Prediction",
    "load",
]

# These libraries read their switch when they are imported, which is always after this line.
for _switch in ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ.setdefault(_switch, "1")
# The hub's client overflows on a timeout of over 24 days, which is how some set "never".
for _timeout in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
    if os.environ.get(_timeout, "").isdecimal():
        os.environ[_timeout] = str(min(int(os.environ[_timeout]), 24 * 60 * 60))


def load(
    model: str | os.PathLike[str] | None = None, *, backend: str = "auto", precision: str | None = None
) -> "Model":
    """Load a preset, a bundle's folder, a `save_pretrained` folder or hf:OWNER/NAME; by default, a classifier.

    All but a bundle are converted on first use, and then kept in the cache.
    """
    from .hub.load import load

    return load(model, backend=backend, precision=precision)
