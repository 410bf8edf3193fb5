"""Memory for large results: an allocator for NumPy (NEP 49) that keeps the last few blocks that NumPy has freed.

The C library hands large blocks back to the system, and faulting their pages in again costs more than most kernels.
A result owns its data like any array. The allocator is machine code, since arrays are freed where Python cannot run.
"""

import contextvars
import ctypes
import functools
from collections.abc import Callable
from ctypes import c_char_p, c_int64, c_void_p, py_object

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from .._simd import Pointer, Variable, address_of, loop, minimum, pointer_at, repeat, when
from .._simd.calls import atomic_replace, atomic_write, call_address
from .._simd.values import Value
from .memory import permanent_memory
from .native import Plumbing, c_address

Empty = Callable[[tuple[int, ...], np.dtype], np.ndarray]

_KEPT_BLOCKS, _KEPT_BYTES = 16, 256 << 20
# A load waits for a recent store to the same place in another page, so a result must not start just after its input.
_PAGE = 4096

# The pool: NumPy's own allocator, which asks for huge pages, and the idle blocks, the oldest first.
# Nobody waits for its lock: a thread that finds it taken goes to NumPy's allocator.
_CONTEXT, _MALLOC, _FREE, _COPY, _LOCK, _BYTES, _COUNT, _BLOCKS = range(8)
# The two words before a block.
_ORIGIN, _SIZE = -2, -1
_SLACK = _PAGE + 16


def _dispose(pool: Pointer, block: Pointer) -> None:
    call_address(pool[_FREE], pool[_CONTEXT], block[_ORIGIN], block[_SIZE] + _SLACK)


def _take(pool: Pointer, index: Value | int) -> Pointer:
    blocks = pool + _BLOCKS
    block = pointer_at(blocks[index])
    pool[_COUNT] -= 1
    pool[_BYTES] -= block[_SIZE]
    for later in loop(index, pool[_COUNT]):
        blocks[later] = blocks[later + 1]
    return block


@Plumbing
def result_malloc(pool_address: Value, size: Value) -> Value:
    pool, block = pointer_at(pool_address), Variable(0)
    with when(atomic_replace(pool + _LOCK, 0, 1)):
        index = Variable(pool[_COUNT])
        for stop_if in repeat():
            index.value -= 1
            stop_if((index.value < 0) | (block.value != 0))
            excess = pointer_at(pool[_BLOCKS + index.value])[_SIZE] - size
            with when((excess >= 0) & (excess <= size // 4)):
                block.value = address_of(_take(pool, index.value))
        atomic_write(pool + _LOCK, 0)
    with when(block.value == 0):
        origin = call_address(pool[_MALLOC], pool[_CONTEXT], size + _SLACK)
        with when(origin != 0):
            block.value = (origin + _SLACK) & -_PAGE
            pointer_at(block.value)[_ORIGIN], pointer_at(block.value)[_SIZE] = origin, size
    return block.value


@Plumbing
def result_free(pool_address: Value, block: Value, _: Value) -> None:
    with when(block != 0):
        pool, size, is_kept = pointer_at(pool_address), pointer_at(block)[_SIZE], Variable(False)
        with when(size <= _KEPT_BYTES), when(atomic_replace(pool + _LOCK, 0, 1)):
            for stop_if in repeat():
                stop_if((pool[_COUNT] < _KEPT_BLOCKS) & (pool[_BYTES] + size <= _KEPT_BYTES))
                _dispose(pool, _take(pool, 0))
            pool[_BLOCKS + pool[_COUNT]], is_kept.value = block, True
            pool[_COUNT] += 1
            pool[_BYTES] += size
            atomic_write(pool + _LOCK, 0)
        with when(~is_kept.value):
            _dispose(pool, pointer_at(block))


@Plumbing
def result_calloc(pool: Value, count: Value, itemsize: Value) -> Value:
    block = result_malloc(pool, count * itemsize)
    with when(block != 0):
        for word in loop((count * itemsize + 7) // 8):
            pointer_at(block)[word] = 0
    return block


@Plumbing
def result_realloc(pool: Value, old: Value, size: Value) -> Value:
    block = result_malloc(pool, size)
    with when((block != 0) & (old != 0)):
        call_address(pointer_at(pool)[_COPY], block, old, minimum(size, pointer_at(old)[_SIZE]))
        result_free(pool, old, 0)
    return block


@Plumbing
def empty_pool(pool_address: Value) -> None:
    pool = pointer_at(pool_address)
    with when(atomic_replace(pool + _LOCK, 0, 1)):
        for _ in loop(pool[_COUNT]):
            _dispose(pool, _take(pool, 0))
        atomic_write(pool + _LOCK, 0)


class _Handler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`, version 1."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *[(name, c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free")],
    )


class _Allocator(ctypes.Structure):
    _fields_ = ("handler", _Handler), ("capsule_name", ctypes.c_char * 16), ("pool", c_int64 * (_BLOCKS + _KEPT_BLOCKS))


_CAPSULE_NAME = b"mem_handler"
_SET_HANDLER, _GET_HANDLER = 304, 305  # in the table of NumPy's C API, where a function keeps its place for ever

_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_void_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
_open_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_numpy_api = ctypes.cast(_open_capsule(_multiarray_umath._ARRAY_API, None), ctypes.POINTER(c_void_p))
_set_handler = ctypes.PYFUNCTYPE(py_object, py_object)(_numpy_api[_SET_HANDLER])
_get_handler = ctypes.PYFUNCTYPE(py_object)(_numpy_api[_GET_HANDLER])

_allocator = _Allocator.from_address(permanent_memory(ctypes.sizeof(_Allocator)))
_default = _Handler.from_address(_open_capsule(contextvars.Context().run(_get_handler), _CAPSULE_NAME))
_allocator.pool[:_LOCK] = _default.context or 0, _default.malloc, _default.free, c_address(ctypes.memmove)
_allocator.capsule_name = _CAPSULE_NAME


@functools.cache
def recycler() -> Empty:
    """`np.empty` at the start of a page."""
    address = ctypes.addressof(_allocator)
    functions = [each.code.entry for each in (result_malloc, result_calloc, result_realloc, result_free)]
    _allocator.handler = _Handler(b"numbanet", 1, ctypes.addressof(_allocator.pool), *functions)
    # NumPy's choice of allocator is a context variable, so the caller's own arrays never get this one.
    context = contextvars.Context()
    context.run(_set_handler, _new_capsule(address, address + _Allocator.capsule_name.offset, None))
    return lambda shape, dtype: context.copy().run(np.empty, shape, dtype)


def forget_blocks() -> None:
    ctypes.CFUNCTYPE(None, c_void_p)(empty_pool.code.entry)(_allocator.pool)
