"""The numbers that all of a service's processes share, in one block of shared memory.

Each number has one writer, so nothing is locked across processes. prometheus-client's own mode for several processes
needs a writable folder, and locks twice for each observation.
"""

import mmap
import os
import threading
import time
from collections.abc import Iterator

from ...runtime.tasks.table import TASKS

Key = tuple[str, ...]
CELLS = 24
_KEY_BYTES = 512  # a model's name is a folder's, so at most 255
_ROW_BYTES = _KEY_BYTES + 8 * CELLS
_METRICS_BYTES = 4 << 20  # only the pages that are written take memory
_STATUS_BYTES = 1024


class SharedState:
    """Over `file` for several HTTP processes. Each counter has one entry for each of them."""

    def __init__(self, processes: int = 1, file: int = -1) -> None:
        self.processes = processes
        columns = len(TASKS) + 3
        size = _METRICS_BYTES * (processes + 1) + _STATUS_BYTES * len(TASKS) + 8 * (columns * processes + 4)
        if file >= 0:
            os.ftruncate(file, size)
        rest = memoryview(mmap.mmap(file, size))

        def take(count: int) -> memoryview:
            nonlocal rest
            part, rest = rest[:count], rest[count:]
            return part

        self.metrics = [take(_METRICS_BYTES) for _ in range(processes + 1)]  # the last is the loader's
        self.preparations = {task: Preparation(take(_STATUS_BYTES)) for task in TASKS}
        self._counters = [take(8 * processes).cast("q") for _ in range(columns)]
        self.uploaded, self.stuck, self.closed_connections, *images = self._counters
        self.images = dict(zip(TASKS, images, strict=True))  # accepted and not yet answered
        self.memory_plan = rest.cast("q")

    @property
    def total_images(self) -> int:
        return sum(map(sum, self.images.values()))

    def clear(self, process: int) -> None:
        """Forget what a dead process held. Its metrics stay, for its successor to add to."""
        for counter in self._counters:
            counter[process] = 0


class MetricRows(dict[Key, "memoryview[float]"]):
    """One process's metrics. `rows[key]` is a row of `CELLS` floats, made on first use."""

    def __init__(self, memory: memoryview) -> None:
        super().__init__(read_rows(memory))  # those of a process that died in this place
        self._memory = memory
        self._lock = threading.Lock()

    def __missing__(self, key: Key) -> "memoryview[float]":
        with self._lock:
            if key not in self:
                start = 8 + len(self) * _ROW_BYTES
                row = self._memory[start : start + _ROW_BYTES]
                if len(row) < _ROW_BYTES:  # thousands of rows: lose a figure, not a request
                    return memoryview(bytearray(8 * CELLS)).cast("d")
                row[:_KEY_BYTES] = "\0".join(key).encode(errors="replace")[:_KEY_BYTES].ljust(_KEY_BYTES, b"\xff")
                self[key] = row[_KEY_BYTES:].cast("d")
                self._memory[:8].cast("q")[0] = len(self)  # last, so that no reader sees half a key
            return self[key]


def read_rows(memory: memoryview) -> Iterator[tuple[Key, "memoryview[float]"]]:
    for number in range(memory[:8].cast("q")[0]):
        row = memory[8 + number * _ROW_BYTES :][:_ROW_BYTES]
        key = row[:_KEY_BYTES].tobytes().rstrip(b"\xff").decode(errors="replace")
        yield tuple(key.split("\0")), row[_KEY_BYTES:].cast("d")


class Preparation:
    """The progress of a model that is prepared on first use. Any process may ask for it, and the loader prepares it."""

    def __init__(self, memory: memoryview) -> None:
        self._since, self._flags, self._text = memory[:8].cast("d"), memory[8:10], memory[10:]

    @property
    def wanted(self) -> bool:
        return bool(self._flags[0])

    @property
    def failed(self) -> bool:
        return bool(self._flags[1])

    @property
    def text(self) -> str:
        return self._text.tobytes().partition(b"\0")[0].decode(errors="replace")

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._since[0] if self._since[0] else 0

    def ask(self) -> None:
        self._flags[0] = 1

    def begin(self) -> None:
        self._since[0] = time.monotonic()
        self._flags[1] = 0
        self.say("")

    def say(self, text: str) -> None:
        self._text[:] = text.encode(errors="replace")[: len(self._text)].ljust(len(self._text), b"\0")

    def fail(self, reason: str) -> None:
        self.say(reason)
        self._flags[:] = b"\0\1"
