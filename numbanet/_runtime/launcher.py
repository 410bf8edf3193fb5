"""Python's way into the runner: a built-in function that checks its NumPy arrays in machine code.

Asking Python for one array's shape, flags and address costs more than a small kernel does, and so does ctypes.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._simd import Pointer, address_of, pointer_at
from .._simd.calls import call_address
from . import runner
from .jit import inline, kernel
from .native import entry_of
from .runner import ARRAYS, INPUTS, borrow_memory, execute, execute_alone, return_memory
from .threads import parallel_for_address

Form = tuple[tuple[int, ...], np.dtype]  # an array's shape and dtype

ONE_THREAD = np.array([1, 0, 0, 1], np.int64)

# Returned, with nothing run, unless each array is a plain, clean ndarray of the planned shape and the very same dtype.
UNFIT = -2

# Bits of an array's flags.
READABLE = 0x101  # C-contiguous and aligned
WRITABLE = READABLE | 0x400

# The words of an array object, which CPython's and NumPy's C interfaces fix.
_TYPE, _DATA, _NDIM, _SHAPE, _, _, _DTYPE, _FLAGS = range(object.__basicsize__ // 8 - 1, object.__basicsize__ // 8 + 7)
_FASTCALL = 0x80

# What a built-in function is bound to: these words, then each array's dtype, number of axes and sizes.
_TABLE, _OWN_BYTES, _KEEPS_GIL, _NDARRAY, _MAKE_INTEGER, _RELEASE_GIL, _TAKE_GIL, _FORMS = range(8)
_PYTHON_FUNCTIONS = "PyLong_FromLongLong", "PyEval_SaveThread", "PyEval_RestoreThread"


@inline
def _data_of(array: int) -> Pointer:
    return pointer_at(pointer_at(array)[_DATA])


@inline
def _all_fit(bound: Pointer, objects: Pointer) -> bool:
    table, form = pointer_at(bound[_TABLE]), bound + _FORMS
    for index in range(table[ARRAYS]):
        array, flags = pointer_at(objects[index]), READABLE if index < table[INPUTS] else WRITABLE
        if array[_TYPE] != bound[_NDARRAY] or array[_DTYPE] != form[0] or array[_FLAGS] & flags != flags:
            return False
        if array[_NDIM] & 0xFFFFFFFF != form[1]:
            return False
        for axis in range(form[1]):
            if pointer_at(array[_SHAPE])[axis] != form[2 + axis]:
                return False
        form += 2 + form[1]
    return True


@kernel
def call_from_python(bound_array: int, arguments: int, count: int) -> int:
    """Takes the arrays; before them, unless it finds its own workspace, the launch settings and a workspace."""
    bound = _data_of(bound_array)
    table, own_bytes = pointer_at(bound[_TABLE]), bound[_OWN_BYTES]
    lent, first = pointer_at(arguments), 0 if own_bytes else 2
    if count != first + table[ARRAYS] or not _all_fit(bound, lent + first):
        return call_address(bound[_MAKE_INTEGER], UNFIT)
    memory = borrow_memory(own_bytes) if own_bytes else address_of(_data_of(lent[1]))
    if not memory:
        return call_address(bound[_MAKE_INTEGER], UNFIT)
    arrays, workspace = pointer_at(memory), memory + 8 * table[ARRAYS]
    for index in range(table[ARRAYS]):
        arrays[index] = address_of(_data_of(lent[first + index]))
    thread_state = 0 if bound[_KEEPS_GIL] else call_address(bound[_RELEASE_GIL])
    if own_bytes:
        status = execute_alone(table, arrays, workspace)
    else:
        status = execute(table, arrays, workspace, _data_of(lent[0]))
    if thread_state:
        call_address(bound[_TAKE_GIL], thread_state)
    return_memory(memory, own_bytes)
    return call_address(bound[_MAKE_INTEGER], status)


def c_address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


_make_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_python_words = [id(np.ndarray), *[c_address(ctypes.pythonapi[name]) for name in _PYTHON_FUNCTIONS]]


@functools.cache
def _definition() -> int:
    """The address of a PyMethodDef, with its name after it. It is never freed, since CPython does not own it."""
    words = np.zeros(5, np.int64)
    words[:3] = words[4:].ctypes.data, entry_of(call_from_python), _FASTCALL
    words[4:].view("S8")[0] = b"run"
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(words))
    return int(words.ctypes.data)


def builtin_runner(table: np.ndarray, forms: Sequence[Form], own_bytes: int, keeps_gil: bool) -> Callable[..., int]:
    """`call_from_python` for one table. The caller keeps the table and the dtypes alive."""
    expected = [word for shape, dtype in forms for word in (id(dtype), len(shape), *shape)]
    bound: Any = np.array([table.ctypes.data, own_bytes, keeps_gil, *_python_words, *expected], np.int64)
    return _make_builtin(_definition(), bound, None)


@functools.cache
def launch_settings(threads: int, team: int) -> np.ndarray:
    if threads == 1 or not parallel_for_address():
        return ONE_THREAD
    return np.array([threads, parallel_for_address(), entry_of(runner.worker), team], np.int64)
