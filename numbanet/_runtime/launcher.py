"""Python's way into the runner: a built-in function, which finds its arrays' memory by the buffer protocol.

Asking Python for one array's address costs more than a small kernel does. All that is used here is in CPython's
stable ABI, which every interpreter of a platform shares.
"""

import ctypes
import functools
from array import array
from collections.abc import Callable, Sequence

import numpy as np

from .._simd import Pointer, Variable, address_of, either, local_array, loop, pointer_at, when, where
from .._simd.calls import C_INT
from .._simd.values import Value
from .memory import permanent_memory
from .native import Plumbing, python_function
from .runner import ARRAYS, HEADER_WORDS, INPUTS, borrow_memory, execute, return_memory, threads_for

Run = Callable[[tuple[np.ndarray, ...]], int]

# Returned, with nothing run, unless each array is contiguous, aligned and large enough, and each result writable.
UNFIT = -2

# `Py_buffer`: its words, and the first three, `buf`, `obj` and `len`. Both requests are for C-contiguous memory.
_BUFFER_WORDS, _MEMORY, _LENGTH = 10, 0, 2
_SIMPLE, _WRITABLE = 0, 1

_tuple_item, _clear_error = map(python_function, ("PyTuple_GetItem", "PyErr_Clear"))
_get_buffer, _release_buffer = map(python_function, ("PyObject_GetBuffer", "PyBuffer_Release"))
_release_gil, _take_gil = map(python_function, ("PyEval_SaveThread", "PyEval_RestoreThread"))
_bytes_of, _new_integer = map(python_function, ("PyBytes_AsString", "PyLong_FromSsize_t"))
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_ONE_ARGUMENT = 8  # METH_O

# A launcher's settings, a `bytes` object: these words, then each array's alignment.
_TABLE, _WORKSPACE_BYTES, _IS_LENT, _KEEPS_GIL, _ALIGNMENTS = range(5)


def _memory_of(objects: Value, index: Value, size: Value, request: Value | int) -> Value:
    """The address of a tuple's array, or 0. It stays good for as long as the caller holds the tuple."""
    item, buffer, address = _tuple_item(objects, index), local_array(np.int64, _BUFFER_WORDS), Variable(0)
    with when(item != 0), when(_get_buffer(item, address_of(buffer), request) & C_INT == 0):
        address.value = where(buffer[_LENGTH] >= size, buffer[_MEMORY], 0)
        _release_buffer(address_of(buffer))
    with when(address.value == 0):
        _clear_error()
    return address.value


def _find_arrays(settings: Pointer, objects: Value, arrays: Pointer) -> Value:
    table, all_fit = pointer_at(settings[_TABLE]), Variable(True)
    for index in loop(table[ARRAYS]):
        size = table[HEADER_WORDS + index]
        arrays[index] = address = _memory_of(objects, index, size, where(index < table[INPUTS], _SIMPLE, _WRITABLE))
        all_fit.value &= (address != 0) & ((size == 0) | (address & (settings[_ALIGNMENTS + index] - 1) == 0))
    return all_fit.value


@Plumbing
def run_table(settings_object: Value, objects: Value) -> Value:
    settings, memory, status = pointer_at(_bytes_of(settings_object)), Variable(0), Variable(UNFIT)
    table, size, is_lent = pointer_at(settings[_TABLE]), settings[_WORKSPACE_BYTES], settings[_IS_LENT] != 0
    for lent in either(is_lent):
        memory.value = _memory_of(objects, table[ARRAYS], size, _WRITABLE) if lent else borrow_memory(size)
    with when(memory.value != 0), when(_find_arrays(settings, objects, pointer_at(memory.value))):
        thread_state = Variable(0)
        with when(settings[_KEEPS_GIL] == 0):
            thread_state.value = _release_gil()
        status.value = execute(table, memory.value, memory.value + 8 * table[ARRAYS], threads_for(table))
        with when(thread_state.value != 0):
            _take_gil(thread_state.value)
    return_memory(memory.value, where(is_lent, 0, size))
    return _new_integer(status.value)


class _Method(ctypes.Structure):
    """CPython's `PyMethodDef`, and room for the name that it points to."""

    _fields_ = (
        ("name", ctypes.c_void_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_void_p),
        ("text", ctypes.c_char * 16),
    )


@functools.cache
def _method() -> int:
    """Calling `run_table` through ctypes would add a third to the time of a tiny call."""
    address = permanent_memory(ctypes.sizeof(_Method))
    method = _Method.from_address(address)
    method.text, method.name = b"run_table", address + _Method.text.offset
    method.function, method.flags = run_table.code.entry, _ONE_ARGUMENT
    return address


def launcher(
    table: np.ndarray, dtypes: Sequence[np.dtype], workspace_bytes: int, is_lent: bool, keeps_gil: bool
) -> Run:
    """A function of one tuple: the table's arrays and then, if it is lent, the workspace.

    The caller keeps the table alive, and answers for the arrays' shapes and dtypes.
    """
    words = [table.ctypes.data, workspace_bytes, is_lent, keeps_gil]
    return _new_builtin(_method(), array("q", words + [dtype.alignment for dtype in dtypes]).tobytes(), None)
