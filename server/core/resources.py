"""One HTTP process's part of the service's cores and memory.

Each model has threads of its own and each task a memory budget of its own, so no image ever queues behind one of
another task. The system's scheduler shares out the cores.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...common.host import core_count
from ...runtime.scheduling.workers import MEMORY_BUDGET, Budget, Shrink, Workers
from .state import Ledger

MIN_MEMORY = 128 << 20
DETECTION_MEMORY = 192 << 20  # a core; it holds a 12 MP photo


class Resources:
    def __init__(self, ledger: Ledger, process: int = 0, lock_files: Mapping[str, int] | None = None) -> None:
        """Several processes share a lock file for each task."""
        self.ledger = ledger
        self.process = process
        part, cores = MEMORY_BUDGET // ledger.processes, math.ceil(core_count() / ledger.processes)
        sizes: dict[str, int] = {"classify": max(part, MIN_MEMORY), "detect": max(part, DETECTION_MEMORY * cores)}
        self._budgets = {
            task: _BudgetPart(size, lock_files[task]) if lock_files else Budget(size) for task, size in sizes.items()
        }

    def workers(self, task: str, depth: int) -> Workers:
        threads = core_count() + depth if self.ledger.processes == 1 else depth  # there, one for each slot of its link
        return _ServiceWorkers(threads, self._budgets[task], self.ledger)


class _ServiceWorkers(Workers):
    def __init__(self, threads: int, budget: Budget, ledger: Ledger) -> None:
        super().__init__(threads, budget=budget)
        self._images = ledger.images

    def share(self) -> int:
        return max(1, core_count() // max(1, sum(self._images)))


class _BudgetPart(Budget):
    """Images too large for one process's part take turns over all processes, under a lock that dies with it."""

    def __init__(self, size: int, lock_file: int) -> None:
        super().__init__(size)
        self._lock_file = lock_file

    @contextlib.contextmanager
    def reserve(self, size: int) -> Iterator[Shrink]:
        with super().reserve(size) as shrink:
            if size <= self.size:
                yield shrink
                return
            import fcntl  # Windows lacks it, and has one process

            with Path(f"/proc/self/fd/{self._lock_file}").open("rb") as opening:  # a lock belongs to one opening
                fcntl.flock(opening, fcntl.LOCK_EX)

                def shrink_and_unlock(size: int) -> None:
                    shrink(size)
                    if size <= self.size:
                        fcntl.flock(opening, fcntl.LOCK_UN)

                yield shrink_and_unlock
