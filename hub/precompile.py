"""Compiles the kernels into the cache on other cores, while a first start downloads and converts its model.

Numba compiles one function at a time in a process, so the front end and the numba backend get a process each.
"""

import contextlib
import importlib
import logging
from collections.abc import Iterator

from ..common.child import BuildFailed, Child, run_as_child
from ..common.host import core_count

log = logging.getLogger("dcformer.hub")
MODULES = ("dcformer.frontend.image", "dcformer.runtime.backends.numba.kernels.dispatch")  # each has a `warm_up`


@contextlib.contextmanager
def compiling_meanwhile() -> Iterator[None]:
    modules = MODULES if core_count() > 1 else ()
    children = [Child("dcformer.hub.precompile", name, report=lambda line: log.debug("%s", line)) for name in modules]
    try:
        yield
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
