"""How much work the service takes on at once, over all its processes."""

import math
import time
from typing import Any

from ...runtime.tasks.task import Task
from ..errors import Overloaded, UploadTooLarge
from .memory import MIB, MemoryPlan, usual_upload_budget
from .state import SharedState

MAX_IMAGES = 4096  # only bounds what connections cost; the measured wait refuses sooner
USUAL_UPLOAD = 8 * MIB
RETRY_GAP, MAX_RETRY_AFTER, MAX_HOLD = 0.01, 10, 0.9  # seconds


class Admission:
    """The limits, as one process applies them. Only its event loop may use it."""

    def __init__(self, max_images: int | None, state: SharedState, process: int) -> None:
        self.state = state
        self.process = process
        self.max_images = max_images or MAX_IMAGES
        self._usual_bytes = usual_upload_budget(state.processes)
        self._last_turn = 0.0

    @property
    def max_bytes(self) -> int:
        return min(self._usual_bytes, MemoryPlan.read(self.state).uploads)

    def refusal(self, limit: str) -> Overloaded:
        """Refusals take the model's cores, so each client is given a later turn to come back than the one before.

        When the turns run out, clients are not heeding them, and their replies are held back instead.
        """
        now = time.monotonic()
        wait = min(max(self._last_turn - now, 0) + RETRY_GAP, MAX_RETRY_AFTER + MAX_HOLD)
        self._last_turn = now + wait
        return Overloaded(limit, min(math.ceil(wait), MAX_RETRY_AFTER), max(0, wait - MAX_RETRY_AFTER))


class Reservation:
    """What one request holds. Bytes count as they arrive and images once they are whole, so a stall holds little."""

    def __init__(self, admission: Admission, task: Task[Any, Any]) -> None:
        self.task = task  # it may change until there are images
        self._admission = admission
        self._state, self._process = admission.state, admission.process
        self._max_bytes = admission.max_bytes
        self._images = self._bytes = self._expected = 0

    def expect(self, size: int) -> None:
        """Refuse now, before its upload, a request that would be refused after it."""
        self._expected = size
        self._check_images(1)
        self._check_bytes(size)

    def add_bytes(self, size: int) -> None:
        self._check_bytes(size)
        self._bytes += size
        self._state.uploaded[self._process] += size

    def add_images(self, count: int) -> None:
        count = min(count, self._task_limit)  # a batch over the limit runs alone
        self._check_images(count)
        self._images += count
        self._state.images[self.task.name][self._process] += count

    def release(self) -> None:
        self._state.images[self.task.name][self._process] -= self._images
        self._state.uploaded[self._process] -= self._bytes
        self._images = self._bytes = 0

    @property
    def _task_limit(self) -> int:
        return max(1, self._admission.max_images // self.task.cost)

    def _check_images(self, count: int) -> None:
        admission = self._admission
        if self._state.total_images + count > admission.max_images:
            raise admission.refusal(f"{admission.max_images} images at a time")
        if sum(self._state.images[self.task.name]) + count > self._task_limit:
            raise admission.refusal(f"{self._task_limit} images to {self.task.name} at a time")

    def _check_bytes(self, size: int) -> None:
        """The last quarter is kept for cheap tasks and files of usual size: large or slow work cannot take it."""
        limit, own = self._max_bytes, max(self._expected, self._bytes + size)
        if self.task.cost > 1 or own > USUAL_UPLOAD:
            limit -= limit // 4
        if own > limit:  # no retry would help
            raise UploadTooLarge(f"the request needs over the {limit // MIB} MiB that the service has; send less")
        if size and sum(self._state.uploaded) + size > limit:
            raise self._admission.refusal(f"{limit // MIB} MiB of uploads")
