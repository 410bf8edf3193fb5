"""Python's way into the runner: a ctypes call, which finds its arrays' memory by the buffer protocol.

Asking Python for one array's address costs more than a small kernel does. All that is used here is in CPython's
stable ABI, which every interpreter of a platform shares.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np

from .._simd import Pointer, address_of, local_array, minimum, pointer_at, traced, when
from .._simd.calls import C_INT, call_address
from . import runner
from .jit import inline, kernel
from .native import c_address, entry_of
from .runner import (
    ARRAYS,
    HEADER_WORDS,
    INPUTS,
    LAUNCHER,
    NUMBERING,
    TEAM,
    THREADS,
    WORKER,
    borrow_memory,
    execute,
    return_memory,
)
from .threads import GET_NUM_THREADS, GET_THREAD_NUMBER, LAYER, PARALLEL_FOR

Run = Callable[[tuple[np.ndarray, ...]], int]

# Returned, with nothing run, unless each array is contiguous, aligned and large enough, and each result writable.
UNFIT = -2

# `Py_buffer`: its words, and the first three, `buf`, `obj` and `len`. Both requests are for C-contiguous memory.
_BUFFER_WORDS, _MEMORY, _LENGTH = 10, 0, 2
_SIMPLE, _WRITABLE = 0, 1

_FUNCTION_NAMES = (
    *("PyTuple_GetItem", "PyObject_GetBuffer", "PyBuffer_Release"),
    *("PyErr_Clear", "PyEval_SaveThread", "PyEval_RestoreThread"),
)
_FUNCTIONS = [c_address(ctypes.pythonapi[name]) for name in _FUNCTION_NAMES]

# A launcher's settings: those functions, these words, then each array's alignment.
_TUPLE_ITEM, _GET_BUFFER, _RELEASE_BUFFER, _CLEAR_ERROR, _RELEASE_GIL, _TAKE_GIL = range(6)
_TABLE, _WORKSPACE_BYTES, _IS_LENT, _KEEPS_GIL, _MOST_THREADS, _WORKER, _LAYER, _ALIGNMENTS = range(6, 14)


@traced
def _new_buffer() -> Pointer:
    return local_array(np.int64, _BUFFER_WORDS)


@inline
def _memory_of(settings: Pointer, objects: int, index: int, size: int, request: int) -> int:
    """The address of a tuple's array, or 0. It stays good for as long as the caller holds the tuple."""
    array, buffer = call_address(settings[_TUPLE_ITEM], objects, index), _new_buffer()
    if not array or call_address(settings[_GET_BUFFER], array, address_of(buffer), request) & C_INT:
        call_address(settings[_CLEAR_ERROR])
        return 0
    address = buffer[_MEMORY] if buffer[_LENGTH] >= size else 0
    call_address(settings[_RELEASE_BUFFER], address_of(buffer))
    return address


@inline
def _find_arrays(settings: Pointer, objects: int, arrays: Pointer) -> bool:
    table = pointer_at(settings[_TABLE])
    for index in range(table[ARRAYS]):
        size = table[HEADER_WORDS + index]
        arrays[index] = _memory_of(settings, objects, index, size, _SIMPLE if index < table[INPUTS] else _WRITABLE)
        if not arrays[index] or (size and arrays[index] & (settings[_ALIGNMENTS + index] - 1)):
            return False
    return True


@traced
def _launch_settings(settings: Pointer) -> Pointer:
    launch, layer = local_array(np.int64, NUMBERING + 1), pointer_at(settings[_LAYER])
    launch[THREADS] = 1
    with when((settings[_MOST_THREADS] > 1) & (layer[PARALLEL_FOR] != 0)):
        launch[TEAM] = call_address(layer[GET_NUM_THREADS]) & C_INT
        launch[THREADS] = minimum(launch[TEAM], settings[_MOST_THREADS])
        launch[LAUNCHER], launch[WORKER] = layer[PARALLEL_FOR], settings[_WORKER]
        launch[NUMBERING] = layer[GET_THREAD_NUMBER]
    return launch


@kernel
def run_table(settings_address: int, objects: int) -> int:
    settings = pointer_at(settings_address)
    table, size, is_lent = pointer_at(settings[_TABLE]), settings[_WORKSPACE_BYTES], settings[_IS_LENT]
    memory = _memory_of(settings, objects, table[ARRAYS], size, _WRITABLE) if is_lent else borrow_memory(size)
    status = UNFIT
    if memory and _find_arrays(settings, objects, pointer_at(memory)):
        thread_state = 0 if settings[_KEEPS_GIL] else call_address(settings[_RELEASE_GIL])
        status = execute(table, pointer_at(memory), memory + 8 * table[ARRAYS], _launch_settings(settings))
        if thread_state:
            call_address(settings[_TAKE_GIL], thread_state)
    return_memory(memory, 0 if is_lent else size)
    return status


@functools.cache
def _run_table() -> Callable[[ctypes.c_void_p, tuple[np.ndarray, ...]], int]:
    return ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)(entry_of(run_table))


def launcher(
    table: np.ndarray, dtypes: Sequence[np.dtype], workspace_bytes: int, is_lent: bool, keeps_gil: bool, threads: int
) -> Run:
    """A function of one tuple: the table's arrays and then, if it is lent, the workspace.

    The caller keeps the table alive, and answers for the arrays' shapes and dtypes.
    """
    launch = threads, entry_of(runner.worker) if threads > 1 else 0, LAYER.ctypes.data
    words = [*_FUNCTIONS, table.ctypes.data, workspace_bytes, is_lent, keeps_gil, *launch]
    settings = np.array([*words, *[dtype.alignment for dtype in dtypes]], np.int64)
    return functools.partial(_run_table(), settings.ctypes.data_as(ctypes.c_void_p))  # which keeps them alive
