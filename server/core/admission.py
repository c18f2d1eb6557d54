"""How much work the service takes on at once, over all its processes."""

import math
import time

from ..errors import Overloaded
from .state import Ledger

UPLOAD_BUDGET = 256 << 20
UPLOAD_BUDGET_A_PROCESS = 64 << 20  # where that comes to more
USUAL_UPLOAD = 8 << 20
DETECTIONS_SHARE = 8  # they may take one place in this many
RETRY_GAP, MAX_RETRY_AFTER, MAX_HOLD = 0.01, 10, 0.9  # seconds


class Admission:
    """One process's door. Only its event loop may use it."""

    def __init__(self, max_images: int, ledger: Ledger, process: int) -> None:
        self.ledger = ledger
        self.process = process
        self.max_images = max_images
        self.max_detections = max(1, max_images // DETECTIONS_SHARE)
        self.max_bytes = max(UPLOAD_BUDGET, UPLOAD_BUDGET_A_PROCESS * ledger.processes)
        self._last_turn = 0.0

    def refusal(self, limit: str) -> Overloaded:
        """Refusals take the model's cores, so each client is given a later turn to come back than the one before.

        When the turns run out, clients are not heeding them, and their replies are held back instead.
        """
        now = time.monotonic()
        wait = min(max(self._last_turn - now, 0) + RETRY_GAP, MAX_RETRY_AFTER + MAX_HOLD)
        self._last_turn = now + wait
        return Overloaded(limit, min(math.ceil(wait), MAX_RETRY_AFTER), max(0, wait - MAX_RETRY_AFTER))


class Claim:
    """What one request holds. Bytes count as they arrive and images once they are whole, so a stall holds little."""

    def __init__(self, admission: Admission) -> None:
        self.detects = False
        self._admission = admission
        self._ledger, self._process = admission.ledger, admission.process
        self._images = self._bytes = self._expected = 0

    def expect(self, size: int) -> None:
        """Refuse now, before its upload, a request that would be refused after it."""
        self._expected = size
        self._check_images(1)
        self._check_bytes(size)

    def add_bytes(self, size: int) -> None:
        self._check_bytes(size)
        self._bytes += size
        self._ledger.uploaded[self._process] += size

    def add_images(self, count: int) -> None:
        limit = self._admission.max_detections if self.detects else self._admission.max_images
        count = min(count, limit)  # a batch over the limit runs alone
        self._check_images(count)
        self._count_images(count)

    def release(self) -> None:
        self._count_images(-self._images)
        self._ledger.uploaded[self._process] -= self._bytes
        self._bytes = 0

    def _count_images(self, count: int) -> None:
        self._images += count
        self._ledger.images[self._process] += count
        if self.detects:
            self._ledger.detections[self._process] += count

    def _check_images(self, count: int) -> None:
        if self.detects and sum(self._ledger.detections) + count > self._admission.max_detections:
            raise self._admission.refusal(f"{self._admission.max_detections} detections at a time")
        if sum(self._ledger.images) + count > self._admission.max_images:
            raise self._admission.refusal(f"{self._admission.max_images} images at a time")

    def _check_bytes(self, size: int) -> None:
        """The last quarter is kept for classifying files of usual size: large or slow work cannot take it."""
        limit = self._admission.max_bytes
        if self.detects or max(self._expected, self._bytes + size) > USUAL_UPLOAD:
            limit -= limit // 4
        if size and sum(self._ledger.uploaded) + size > limit:
            raise self._admission.refusal(f"{limit >> 20} MiB of uploads")
