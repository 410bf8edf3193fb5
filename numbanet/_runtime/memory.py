"""Aligned arrays, each thread's reusable workspace, and the limit on what may be asked for."""

import ctypes
import functools
import math
import os
import sys
import threading

import numpy as np

from .._simd import CACHE_LINE
from . import cgroups

# A thread keeps its workspace between calls, since fresh pages cost more than most kernels; but not a huge one.
_KEPT_BYTES = 256 << 20


def _installed_bytes() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX, which begins with its own size
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@functools.cache
def _machine_bytes() -> int:
    return min([_installed_bytes(), *cgroups.memory_limits()])


def memory_limit() -> int:
    """The least of the machine's memory, its control groups' limits, and the cap on this process's address space."""
    if sys.platform == "win32":
        return _machine_bytes()
    import resource

    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    return _machine_bytes() if cap == resource.RLIM_INFINITY else min(cap, _machine_bytes())


def require_memory(size: int, purpose: str) -> None:
    if size > 1 << 20 and size > (limit := memory_limit()):
        raise ValueError(f"{purpose} needs {size:,} bytes, but this process can have at most {limit:,}")


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`np.empty` on a cache-line boundary, so that no vector straddles two lines."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)


def permanent_memory(size: int) -> int:
    """The address of zeros that are never freed, for machine code that may outlive the interpreter."""
    calloc = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t, ctypes.c_size_t)(("PyMem_RawCalloc", ctypes.pythonapi))
    address = calloc(1, size + CACHE_LINE)
    if not address:
        raise MemoryError
    return address + -address % CACHE_LINE


class _Kept(threading.local):
    workspace = np.empty(0, np.uint8)


_kept = _Kept()


def workspace(size: int) -> np.ndarray:
    memory = _kept.workspace
    if len(memory) < size:
        memory = np.empty(size, np.uint8)
        if size <= _KEPT_BYTES:
            _kept.workspace = memory
    return memory
