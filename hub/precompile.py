"""Compiles the kernels into the cache on other cores, while a first start downloads and converts its model.

Numba compiles one function at a time in a process. The front end takes longest, so it has a core to itself, and the
numba backend takes the one that the conversion leaves.
"""

import contextlib
import importlib
import logging
from collections.abc import Iterator

from ..common.child import BuildFailed, Child, run_as_child
from ..common.host import core_count

log = logging.getLogger("dcformer.hub")
FRONT_END, NUMBA_BACKEND = "dcformer.frontend.image", "dcformer.runtime.backends.numba.kernels.dispatch"


def _start(module: str) -> Child:
    """`module` has a `warm_up`."""
    return Child("dcformer.hub.precompile", module, report=lambda line: log.debug("%s", line))


@contextlib.contextmanager
def compiling_meanwhile() -> Iterator[None]:
    children = [_start(FRONT_END)] if core_count() > 1 else []
    try:
        yield
        if any(child.is_running for child in children):
            children.append(_start(NUMBA_BACKEND))
    except BaseException:
        for child in children:
            child.kill()
        raise
    finally:
        for child in children:
            with contextlib.suppress(BuildFailed):  # whoever needs the kernels compiles them, or meets the same error
                child.wait("compiling")


if __name__ == "__main__":
    run_as_child(lambda module: importlib.import_module(module).warm_up())
