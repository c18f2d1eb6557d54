"""The decorators for every Numba kernel: no GIL, and machine code cached on disk."""

import ast
import functools
import hashlib
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import codegen, config

from .files import cache_folder

_SETTINGS: Any = vars(config)
_AFTER_AVXVNNI = ("+avx512", "+avx10", "+amx", "+evex")
_LATER_FEATURES = {"avxvnni": _AFTER_AVXVNNI, "avx2": (*_AFTER_AVXVNNI, "+avxvnni", "+gfni")}
_PART: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}


def target_features() -> str:
    """The processor's features that Numba compiles for, as LLVM lists them."""
    return codegen.get_host_cpu_features() if _SETTINGS["CPU_FEATURES"] is None else _SETTINGS["CPU_FEATURES"]


def _hold_to(isa: str) -> None:
    """Keep the compiler, too, from instructions that came after those of `DCFORMER_ISA`."""
    if isa == "plain":
        _SETTINGS.update(CPU_NAME="generic", CPU_FEATURES="")
    elif later := _LATER_FEATURES.get(isa):
        features = target_features().split(",")
        _SETTINGS["CPU_FEATURES"] = ",".join(f"-{name[1:]}" if name.startswith(later) else name for name in features)


_ISA = os.environ.get("DCFORMER_ISA", "")
_hold_to(_ISA)


@functools.cache
def _imports(source: Path) -> set[Path]:
    """The files of this package that a module imports at its top."""
    modules = []
    for node in ast.parse(source.read_bytes()).body:
        if isinstance(node, ast.ImportFrom) and node.level:
            module = source.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            modules += [module, *(module / alias.name for alias in node.names)]
    return {file for each in modules for file in (each.with_suffix(".py"), each / "__init__.py") if file.is_file()}


@functools.cache
def fingerprint(source: Path) -> str:
    """Of all that the machine code of a module's kernels depends on, but for what Numba looks at itself."""
    files = {source}
    while more := set().union(*map(_imports, files)) - files:
        files |= more
    settings = repr((_SETTINGS["BOUNDSCHECK"], _ISA)).encode()
    return hashlib.sha256(b"".join([*(file.read_bytes() for file in sorted(files)), settings])).hexdigest()[:16]


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, and keep the machine code.

    Numba's own cache key holds the processor's features, but misses a change in another file, and our settings.
    So each fingerprint gets a cache of its own.
    """
    usual = _SETTINGS["CACHE_DIR"]
    _SETTINGS["CACHE_DIR"] = str(cache_folder() / "kernels" / fingerprint(Path(inspect.getfile(function))))
    try:
        return numba.njit(nogil=True, cache=True, error_model="numpy")(function)
    finally:
        _SETTINGS["CACHE_DIR"] = usual


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel: inlined into its callers, and without the reference counts that would slow their loops.

    It cannot allocate, and Python cannot call it.
    """
    return numba.njit(forceinline=True, **_PART)(function)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """A `routine` that is too large to inline."""
    return numba.njit(**_PART)(function)
