"""How a serving process treats its memory."""

import gc
import threading

from ...common.host import reuse_memory


def tidy() -> None:
    """Call it when the models have changed."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()  # or each full collection walks every loaded module, for tens of milliseconds
    reuse_memory(largest=16 << 20, spare=64 << 20)


def wait_until_freed(freed: threading.Event) -> None:
    """For an object's end. A cycle, such as an error's traceback, can put that off until a collection."""
    while not freed.wait(1):
        tidy()
