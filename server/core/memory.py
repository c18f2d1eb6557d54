"""Divides the memory that the service may use, which in a container is the container's limit."""

import contextlib
import gc
import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import psutil

from ...common.host import core_count, memory_limit, reuse_memory, share_one_heap
from ...runtime.scheduling.workers import MEMORY_BUDGET
from ...runtime.tasks.task import Task
from .state import SharedState

MIB = 1 << 20
ACTIVATIONS = 10 * MIB  # of one running image, for each unit of its task's cost
HEADROOM = 128 * MIB  # the libraries' code, connections, and what the allocator keeps
LOADING = 512 * MIB  # set aside while a model is prepared and loaded
PHOTOS = 64 * MIB  # but this much stays, for images up to a 12 MP photo
SMALL_LIMIT = 4096 * MIB
MIN_UPLOADS, MIN_IMAGES = 48 * MIB, 24 * MIB  # enough for the largest file, and for a small photo


class MemoryPlan(NamedTuple):
    """In bytes, for all processes together. Where memory is plentiful, the usual budgets are lower than these."""

    uploads: int  # request bodies
    each_task: int  # images of usual size, while they are decoded
    large: int  # larger images of any task
    largest: int  # `large`, once no model is being loaded

    @classmethod
    def of(cls, spare: int, tasks: int, loading: bool = False) -> Self:
        uploads = max(spare // 5, MIN_UPLOADS)
        steady = max(spare - uploads, 0)
        images = max(steady - LOADING * loading, min(steady, PHOTOS))
        largest = max(steady * 3 // 4, MIN_IMAGES)
        return cls(uploads, max(images // 4 // tasks, MIN_IMAGES), images * 3 // 4 if loading else largest, largest)

    @classmethod
    def read(cls, state: SharedState) -> Self:
        return cls(*state.memory_plan)

    def publish(self, state: SharedState) -> None:
        for number, size in enumerate(self):
            state.memory_plan[number] = size


def spare_memory(tasks: Sequence[Task[Any, Any]], state: SharedState) -> int:
    """What is left for uploads and images beside the loaded models, whose tasks these are."""
    own, resident = psutil.Process(), 0
    for process in (own, *own.children()):
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            resident += memory.rss - getattr(memory, "shared", 0)  # Linux can drop the pages of mapped files
    running = sum(ACTIVATIONS * task.cost * min(core_count(), thread_limit(task) + 2) for task in tasks)
    return memory_limit() - (resident - sum(state.uploaded)) - running - HEADROOM


def thread_limit(task: Task[Any, Any]) -> int:
    """How many images of a model may run at once. A small container on a large host has more cores than it can feed."""
    return min(core_count(), max(2, (memory_limit() - 768 * MIB) // (3 * ACTIVATIONS * task.cost)))


def usual_upload_budget(processes: int) -> int:
    return max(256 * MIB, 64 * MIB * processes)


def usual_image_budget(task: Task[Any, Any], processes: int) -> int:
    """For one process. Detection's comes to a 12 MP photo for each core."""
    return max(MEMORY_BUDGET // processes, 128 * MIB, 32 * MIB * task.cost * math.ceil(core_count() / processes))


def configure_allocator() -> None:
    """Call it before any thread starts. With a heap of its own, each thread keeps up to 64 MiB that it has freed."""
    if memory_limit() < SMALL_LIMIT:
        share_one_heap()


def collect_garbage() -> None:
    """Call it when the models have changed."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()  # or each full collection walks every loaded module, for tens of milliseconds
    reuse_memory(largest=16 * MIB, spare=64 * MIB)


def wait_until_freed(freed: threading.Event) -> None:
    """For an object's end. A cycle, such as an error's traceback, can put that off until a collection."""
    while not freed.wait(1):
        collect_garbage()
