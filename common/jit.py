"""The decorators for every Numba kernel: no GIL, and machine code cached on disk."""

import ast
import contextlib
import functools
import hashlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, codegen, config, serialize
from numba.core.compiler import CompileResult

from .files import CacheUnwritable, find_in_cache, warn_once, write_atomically, write_in_cache
from .host import cpu_features

_SETTINGS: Any = vars(config)
_AFTER_AVXVNNI = ("+avx512", "+avx10", "+amx", "+evex")
_LATER_FEATURES = {"avxvnni": _AFTER_AVXVNNI, "avx2": (*_AFTER_AVXVNNI, "+avxvnni", "+gfni")}
_DIGEST_BYTES = hashlib.sha256().digest_size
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
    """Of the source and the settings that the machine code of a module's kernels depends on."""
    files = {source}
    while more := set().union(*map(_imports, files - {Path(__file__)})) - files:  # our own imports make no code
        files |= more
    settings = repr((_SETTINGS["BOUNDSCHECK"], _ISA)).encode()
    return hashlib.sha256(b"".join([*(file.read_bytes() for file in sorted(files)), settings])).hexdigest()[:16]


class _KernelCache(caching.NullCache):
    """One file for each signature and processor, which starts with the checksum of the rest.

    Numba's own cache misses a change in another file, needs a folder that it can write even to read, and fails on a
    damaged file. Its numbered files also let two processors that fill it at once swap their machine code.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = function.__name__
        self._source = function.__module__, function.__qualname__, fingerprint(Path(inspect.getfile(function)))

    def _file(self, signature: Any, target: Any) -> Path:
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
        key = self._source, str(signature), versions, target.magic_tuple(), sorted(cpu_features())
        return Path("kernels", f"{self._name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}")

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        for file in find_in_cache(self._file(sig, target_context.codegen())):
            with contextlib.suppress(OSError):
                content = file.read_bytes()
                if content[:_DIGEST_BYTES] == hashlib.sha256(code := content[_DIGEST_BYTES:]).digest():
                    return CompileResult._rebuild(target_context, *pickle.loads(code))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:
            return warn_once(f"{self._name} is compiled at every start, since it holds addresses of its process")
        file, code = self._file(sig, cres.codegen), serialize.dumps(cres._reduce())
        content = hashlib.sha256(code).digest() + code
        try:
            write_in_cache(lambda cache: write_atomically(cache / file, content, sole_writer=False))
        except CacheUnwritable as error:
            warn_once(f"kernels are compiled at every start: {error}")


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, and keep the machine code."""
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy")(function)
    dispatcher._cache = _KernelCache(function)
    return dispatcher


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel: inlined into its callers, and without the reference counts that would slow their loops.

    It cannot allocate, and Python cannot call it.
    """
    return numba.njit(forceinline=True, **_PART)(function)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """A `routine` that is too large to inline."""
    return numba.njit(**_PART)(function)
