"""The memory of the pool of threads, and how many of them a call may use.

The pool has a seat for each core. Its memory is never freed and its workers are unknown to Python, so they neither
delay the end of the process nor notice it.
"""

import ctypes
import os

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from .._simd import CACHE_LINE, Pointer, Variable, minimum, when
from .._simd.calls import C_INT, atomic_add, atomic_read, call_address, words_named
from .._simd.values import Value
from .memory import permanent_memory

SEAT_BITS = 12

# The most threads that a call can get. Work may be split by this number wherever the split changes no sum's order.
CORES: int = min(numba.config.NUMBA_NUM_THREADS, (1 << SEAT_BITS) - 1)

# Below this many cycles of work, waking another thread costs more than it saves.
WORTH_THREADS = 25_000

_APART = 2 * CACHE_LINE // 8  # words that different threads write; a CPU fetches lines in pairs

# Users' cached `prange` loops count themselves in the first word of this symbol, so neither ever changes.
_SYMBOL = "numbanet_pool"
_LOOPS, _GET_NUM_THREADS, SEATS, WORKER = range(4)
# The calls under way that may use threads, and the number of equal parts that the seats are in until some time.
CALLERS, PARTS, PARTED_UNTIL = range(_APART, _APART + 3)
_FIRST_SEAT = 2 * _APART

# A seat: whether a team has it; its share of the team's tasks; the locks on which its worker and a caller sleep; and,
# if it is the caller's own seat, the team's job.
IS_TAKEN = 0
CLAIM, STOP = range(_APART, _APART + 2)
HAS_WORKER, IS_ASLEEP, WORKER_BELL, CALLER_BELL = range(2 * _APART, 2 * _APART + 4)
UNFINISHED, RAISED, ENTRY, WORDS, BASES, BASES_STEP = range(3 * _APART, 3 * _APART + 6)
_SEAT_WORDS = 4 * _APART

_POOL_WORDS = _FIRST_SEAT + CORES * _SEAT_WORDS
_words = np.ctypeslib.as_array((ctypes.c_int64 * _POOL_WORDS).from_address(permanent_memory(8 * _POOL_WORDS)))
_seats = _words[_FIRST_SEAT:].reshape(CORES, _SEAT_WORDS)
llvm.add_symbol(_SYMBOL, _words.ctypes.data)


def pool() -> Pointer:
    return words_named(_SYMBOL)


def seat_at(number: Value) -> Pointer:
    return pool() + (_FIRST_SEAT + number * _SEAT_WORDS)


def count_loops(change: int) -> None:
    """While a `prange` loop that calls numbanet is under way, the cores are busy already."""
    atomic_add(pool() + _LOOPS, change)


def allowed_threads(most: Value) -> Value:
    threads = Variable(1)
    with when(most > 1), when(atomic_read(pool() + _LOOPS) <= 0):
        threads.value = minimum(most, call_address(pool()[_GET_NUM_THREADS]) & C_INT)
    return threads.value


_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))


def _new_bell() -> int:
    """A lock that is held: one thread sleeps by acquiring it, and another wakes it by releasing it."""
    if not (lock := _new_lock()):
        raise MemoryError
    _acquire(lock, 0)
    return lock


def _hang_bells() -> None:
    for seat in _seats:
        seat[WORKER_BELL], seat[CALLER_BELL] = _new_bell(), _new_bell()


def furnish(worker: int) -> None:
    """Make the pool ready for its first team, whose workers are to run the C function at this address."""
    numba.get_num_threads()  # registers the symbol
    with global_compiler_lock:  # which a fork waits for, too
        if not _words[WORKER]:
            _hang_bells()
            _words[[_GET_NUM_THREADS, SEATS, WORKER]] = llvm.address_of_symbol("get_num_threads"), CORES, worker


def _forget_threads() -> None:
    """A forked child has none of its parent's workers and callers. It starts its own when it needs them."""
    _words[_LOOPS] = _words[CALLERS:] = 0
    if _words[WORKER]:
        _hang_bells()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
