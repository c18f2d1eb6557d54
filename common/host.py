"""What this machine's processor offers, how much memory there is, and how the C library hands it out."""

import contextlib
import ctypes
import functools
import mmap
import os
import platform
import sys
from pathlib import Path

import joblib
import llvmlite.binding as llvm
import psutil

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # glibc's malloc.h
_MFD_CLOEXEC = 1
_MACOS_OPEN_MAX = 10240  # it refuses a higher soft limit, although it calls the hard one infinite
_LIMIT_FILES = {"": ("sys/fs/cgroup", "memory.max"), "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes")}
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20  # Linux's auxvec.h and arm64's hwcap.h


@functools.cache
def core_count() -> int:
    """The cores that this process may use, given its affinity and its container's CPU quota."""
    return joblib.cpu_count()


@functools.cache
def cpu_features() -> frozenset[str]:
    """LLVM's names for the instruction sets that the processor has and the system has switched on."""
    if platform.machine() in ("aarch64", "arm64"):  # LLVM does not look for the dot product, which all Apple's have
        has_dot = sys.platform == "darwin" or ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_ASIMDDP
        return frozenset({"neon", "dotprod"} if has_dot else {"neon"})
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


def has_vnni() -> bool:
    """Without VNNI, x86 sums pairs of 8-bit products in 16 bits, where they can saturate."""
    return bool({"avx512vnni", "avxvnni"} & cpu_features())


def cpu_name() -> str:
    return f"cpu ({llvm.get_host_cpu_name()}, {core_count()} cores)"


def memory_limit(root: Path = Path("/")) -> int:
    """The bytes that this process may use: the machine's memory, or the lowest limit of a control group above it."""
    limits = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError):  # only Linux has control groups
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in _LIMIT_FILES:
                folder, name = _LIMIT_FILES[controllers]
                group = Path(path.lstrip("/"))
                for level in (group, *group.parents):  # a container may see its own group as the top one
                    with contextlib.suppress(OSError, ValueError):  # with no limit, the file says "max"
                        limits.append(int((root / folder / level / name).read_text()))
    return min(limits)


def can_allocate(size: int) -> bool:
    try:
        mmap.mmap(-1, max(size, 1)).close()
    except (OSError, MemoryError):
        return False
    return True


def raise_open_file_limit() -> None:
    """Each connection is an open file. macOS starts a process with 256 of them, and Linux with 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = min(hard, _MACOS_OPEN_MAX) if sys.platform == "darwin" else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))


def release_memory() -> None:
    """Give back what is free now, which glibc would keep."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def reuse_memory(largest: int, spare: int) -> None:
    """Give back what is free now. From then on keep freed buffers of up to `largest` bytes, and `spare` bytes of them.

    By default each large buffer goes back to the system when freed, and the next one faults its pages in again.
    """
    release_memory()
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for size in min(largest, 32 << 20), largest:  # older versions refuse more than the first
            libc.mallopt(_M_MMAP_THRESHOLD, size)
        libc.mallopt(_M_TRIM_THRESHOLD, spare)


def share_one_heap() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def memory_file(name: str) -> int:
    """`os.memfd_create`, which portable builds of Python lack. Linux only."""
    file = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if file < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return file
