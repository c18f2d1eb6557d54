"""A name or a path to a loaded model."""

import os
from collections.abc import Collection

from ..frontend.image import warm_up
from ..runtime.backends.table import check_backend, open_backend
from ..runtime.model import Model
from ..runtime.scheduling.batcher import Batcher
from .store import resolve


def load(
    model: str | os.PathLike[str] | None = None,
    *,
    backend: str = "auto",
    precision: str | None = None,
    last: Collection[str] = (),
) -> Model:
    check_backend(backend)
    opened = open_backend(resolve(model), backend, precision, last)
    device = Batcher(opened)
    warm_up()
    return Model(opened.bundle, device)
