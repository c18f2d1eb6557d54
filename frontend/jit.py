"""The decorator for every Numba kernel: no GIL, and machine code cached on disk."""

import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import config

from .cache import cache_folder


@functools.cache
def _fingerprint(folder: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(sources + repr(vars(config)["BOUNDSCHECK"]).encode()).hexdigest()[:16]


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, and keep the machine code.

    Numba's own cache key misses a change to a callee in another file, and `NUMBA_BOUNDSCHECK`. So each state of
    the kernel's folder gets a cache of its own: keep a kernel and all that it calls in one folder.
    """
    settings: Any = vars(config)
    usual = settings["CACHE_DIR"]
    settings["CACHE_DIR"] = str(cache_folder() / "kernels" / _fingerprint(Path(inspect.getfile(function)).parent))
    try:
        return numba.njit(nogil=True, cache=True, error_model="numpy")(function)
    finally:
        settings["CACHE_DIR"] = usual


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel: inlined into its callers, and without the reference counts that would slow their loops.

    It cannot allocate, and Python cannot call it.
    """
    options: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(forceinline=True, error_model="numpy", **options)(function)
