"""The contracts that every backend keeps, and that every device in front of one keeps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from ..common.errors import BackendUnavailable
from .bundle.folder import Bundle
from .results import BackendInfo

Arrays = Mapping[str, np.ndarray]
Batch = Mapping[str, Sequence[np.ndarray]]  # one array an image, so that a backend stacks them where it needs them


class Backend(ABC):
    """A bundle's served graphs, loaded on a device.

    The constructor takes the bundle and a precision (None: the fastest accurate one here). It raises
    `BackendUnavailable`, with the reason, where it cannot run them.
    """

    info: BackendInfo
    gate_key: str | None = None  # which of `manifest.GATED` it runs in
    lanes: int  # how many calls of `run` may be under way at once
    max_batch: int = 1  # how many images the batcher should gather for one call
    wire_dtype: np.dtype | None = None  # a smaller type that `run` turns inputs into, and so also takes them in

    def __init__(self, bundle: Bundle, precision: str | None = None) -> None:
        self.bundle = bundle

    @abstractmethod
    def run(self, graph: str, inputs: Batch, threads: int = 1) -> Arrays:
        """Run up to `max_batch` images, on up to `threads` of the host's cores. Outputs have a batch axis first."""

    def warm_up(self) -> None:
        """Do now whatever the first requests would otherwise wait for."""
        for name, graph in self.bundle.manifest.served_graphs.items():
            blank = {port.name: [np.ones(graph.shapes[port.name], port.dtype)] for port in graph.inputs}
            for threads in {1, self.lanes}:
                self.run(name, blank, threads)

    def close(self) -> None:  # noqa: B027 (most backends hold nothing that outlives them)
        """Free the device."""


def pick_precision(asked: str | None, offered: Mapping[str, bool]) -> str:
    """`offered` lists a backend's precisions, fastest first, and says which suit this machine and bundle."""
    usable = [precision for precision, suits in offered.items() if suits]
    if asked is None and usable:
        return usable[0]
    if asked is None or asked not in usable:
        raise BackendUnavailable(f"expected a precision that works here ({', '.join(usable) or 'none'}), got {asked}")
    return asked


class Device(Protocol):
    info: BackendInfo
    depth: int  # how many images should wait here, beyond one for each core, to keep the device busy

    @property
    def failure(self) -> str | None:
        """Why it can answer no more."""
        ...

    def submit(self, graph: str, inputs: Arrays, threads: int = 1) -> Arrays:
        """Run one image and wait for it. Neither side has a batch axis. Raises `BackendFailed`."""
        ...

    def close(self) -> None: ...
