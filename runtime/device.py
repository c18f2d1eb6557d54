"""What a model hands its inputs to: a batcher in this process, or one in another."""

from typing import Protocol

from .backend import Arrays
from .results import BackendInfo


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
