"""What machine code needs of CPython and NumPy: the words of their objects, their C functions, and a way to be called.

Asking Python for one array's shape, flags and address costs more than a small kernel does, and so does ctypes.
"""

import ctypes
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._simd import Pointer, address_of, local_array, pointer_at, traced
from .._simd.calls import call_address
from .native import entry_of

# The words of an object, which the C interfaces fix. Every object has a type, and a float its value after that.
TYPE = object.__basicsize__ // 8 - 1
HAS_GIL = TYPE == 1  # then the first word counts the references, and no other thread can change it
FLOAT_VALUE = TYPE + 1
DATA, NDIM, SHAPE, _, _, DTYPE, FLAGS = range(TYPE + 1, TYPE + 8)
DTYPE_CODES = TYPE + 2  # a dtype's kind, letter, byte order and number

C_INT = 0xFFFFFFFF  # the bits of a word that hold an `int`

# Before a built-in function's own words lie the addresses of these objects, and then of these functions.
_OBJECTS = None, np.ndarray, int, float, str, tuple, list
NONE, NDARRAY, INT, FLOAT, STR, TUPLE, LIST = range(-23, -16)
_FUNCTIONS = (
    *("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_Clear", "PyLong_FromLongLong", "PyBytes_FromStringAndSize"),
    *("PyLong_AsLongLongAndOverflow", "PyUnicode_AsUTF8AndSize", "PySequence_Size"),
    *("PyTuple_GetItem", "PyList_GetItem", "PyDict_Next"),
    *("Py_IncRef", "Py_DecRef", "PySequence_Tuple", "PyObject_RichCompareBool", "PyObject_Vectorcall"),
)
RELEASE_GIL, TAKE_GIL, CLEAR_ERROR, NEW_INT, NEW_BYTES = range(-16, -11)
READ_INT, READ_STR, LENGTH, TUPLE_ITEM, LIST_ITEM, NEXT_IN_DICT = range(-11, -5)
ADD_REFERENCE, DROP_REFERENCE, AS_TUPLE, COMPARE, CALL = range(-5, 0)
EQUAL = 2  # for COMPARE

_FASTCALL = 0x80


def c_address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


_addresses = [*map(id, _OBJECTS), *[c_address(ctypes.pythonapi[name]) for name in _FUNCTIONS]]
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


@functools.cache
def _definition(kernel: Any) -> int:
    """The address of a PyMethodDef, with its name after it. It is never freed, since CPython does not own it."""
    words = np.zeros(8, np.int64)
    words[:3] = words[4:].ctypes.data, entry_of(kernel), _FASTCALL
    words[4:].view("S32")[0] = kernel.__name__
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(words))
    return int(words.ctypes.data)


def builtin(kernel: Any, words: Iterable[int]) -> Callable[..., Any]:
    """`kernel(self, arguments, count)` as a built-in function. It finds `words` at `bound_words(self)`."""
    bound: Any = np.array([*_addresses, *words], np.int64)
    return _new_function(_definition(kernel), bound, None)


@traced
def data_of(array: int) -> Pointer:
    return pointer_at(pointer_at(array)[DATA])


@traced
def bound_words(self: int) -> Pointer:
    return data_of(self) + len(_addresses)


@traced
def held(bound: Pointer, value: int) -> int:
    """The object, with one more reference, as a function must return it."""
    call_address(bound[ADD_REFERENCE], value)
    return value


@traced
def call_object(bound: Pointer, function: int, *arguments: int) -> int:
    """A new reference to what a Python callable returns, or 0 if it raised."""
    words = local_array(np.int64, len(arguments))
    for index, argument in enumerate(arguments):
        words[index] = argument
    return call_address(bound[CALL], function, address_of(words), len(arguments), 0)
