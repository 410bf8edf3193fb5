"""Decides how many of Numba's threads a call may use, without ever tripping one of its threading layers."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar

import llvmlite.binding as llvm
import numba
import numpy as np

from .native import c_address

# The most threads that a call can get. Work may be split by this number wherever the split changes no sum's order.
CORES: int = numba.config.NUMBA_NUM_THREADS

# Below this many cycles of work, waking another thread costs more than it saves.
WORTH_THREADS = 25_000

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC in Linux's process flags


def _forked_before_import() -> bool:
    try:
        with open("/proc/self/stat", "rb") as status:
            return bool(int(status.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, ValueError, IndexError):
        return False


_forked = _forked_before_import()


# C functions of the threading layer: its launcher, its count of threads and, if the launcher is OpenMP's own, the
# number of the calling thread. While the first is 0, nothing is launched.
LAYER = np.zeros(3, np.int64)
PARALLEL_FOR, GET_NUM_THREADS, GET_THREAD_NUMBER = range(3)


def _note_fork() -> None:
    """GNU OpenMP kills or hangs a forked child that launches."""
    global _forked
    _forked, LAYER[PARALLEL_FOR] = True, 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


_confined = ContextVar("confined", default=False)


@contextlib.contextmanager
def calling_thread_only() -> Iterator[None]:
    """What is planned in this block never launches threads."""
    token = _confined.set(True)
    try:
        yield
    finally:
        _confined.reset(token)


def _openmp_functions() -> list[int] | None:
    """Those that Numba's OpenMP layer calls. Its own launcher adds a barrier and a system call to them."""
    if sys.platform != "linux" or numba.threading_layer() != "omp":
        return None
    for scope in None, sys.modules["numba.np.ufunc.omppool"].__file__:  # in the order of the dynamic linker
        with contextlib.suppress(OSError, AttributeError):
            return [c_address(ctypes.CDLL(scope)[name]) for name in ("GOMP_parallel", "omp_get_thread_num")]
    return None


@functools.cache
def _layer_functions() -> tuple[int, int, int]:
    numba.get_num_threads()
    # What `prange` calls. A Numba that has them under other names leaves all work on the calling thread.
    launcher, count = (llvm.address_of_symbol(name) for name in ("numba_parallel_for", "get_num_threads"))
    if not (launcher and count):
        return 0, 0, 0
    launcher, number = _openmp_functions() or (launcher, 0)
    return launcher, count, number


def start_threads() -> bool:
    """Start Numba's threading layer, if what is being planned may use it, and say whether it may."""
    if _forked or CORES == 1 or _confined.get():
        return False
    launcher, *others = _layer_functions()
    LAYER[PARALLEL_FOR + 1 :] = others  # first, since another thread may be launching
    LAYER[PARALLEL_FOR] = launcher
    return bool(launcher)


def launches_must_not_meet() -> bool:
    """Whether the layer, once started, aborts the process if two threads launch at once."""
    return bool(numba.threading_layer() == "workqueue")
