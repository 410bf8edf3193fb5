"""Decides how many of Numba's threads a call may use, without ever tripping one of its threading layers."""

import contextlib
import os
import threading
from collections.abc import Iterator
from contextvars import ContextVar

import llvmlite.binding as llvm
import numba

# The most threads that a call can get. Work may be split by this number wherever the split changes no sum's order.
CORES: int = numba.config.NUMBA_NUM_THREADS

# Below this many cycles of work, waking another thread costs more than it saves.
WORTH_THREADS = 40_000

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC in Linux's process flags


def _forked_before_import() -> bool:
    try:
        with open("/proc/self/stat", "rb") as status:
            return bool(int(status.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, ValueError, IndexError):
        return False


_forked = _forked_before_import()


def _note_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


_confined = ContextVar("confined", default=False)


@contextlib.contextmanager
def calling_thread_only() -> Iterator[None]:
    token = _confined.set(True)
    try:
        yield
    finally:
        _confined.reset(token)


def usable_threads() -> int:
    # GNU OpenMP kills or hangs a forked child that launches, and workqueue aborts if two threads launch at once.
    if _forked or CORES == 1 or _confined.get():
        return 1
    threads = numba.get_num_threads()
    if numba.threading_layer() == "workqueue" and threading.active_count() > 1:
        return 1
    return int(threads)


def parallel_for_address() -> int:
    """The threading layer's launcher, which `prange` also calls; 0 if this Numba has none under that name."""
    return llvm.address_of_symbol("numba_parallel_for") or 0
