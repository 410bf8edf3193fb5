"""Memory for large results: an allocator for NumPy (NEP 49) that keeps the last few blocks that NumPy has freed.

The C library hands large blocks back to the system, and faulting their pages in again costs more than most kernels.
A result owns its data like any array. The allocator is machine code, since arrays are freed where Python cannot run.
"""

import contextvars
import ctypes
import functools
from collections.abc import Callable
from ctypes import c_char_p, c_int64, c_size_t, c_void_p, py_object

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from .._simd import Pointer, pointer_at
from .._simd.calls import atomic_add, atomic_replace, call_address
from .jit import inline, kernel
from .native import c_address, entry_of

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


@inline
def _dispose(pool: Pointer, block: Pointer) -> None:
    call_address(pool[_FREE], pool[_CONTEXT], block[_ORIGIN], block[_SIZE] + _SLACK)


@inline
def _take(pool: Pointer, index: int) -> int:
    blocks = pool + _BLOCKS
    block = blocks[index]
    pool[_COUNT] -= 1
    pool[_BYTES] -= pointer_at(block)[_SIZE]
    for later in range(index, pool[_COUNT]):
        blocks[later] = blocks[later + 1]
    return block


@inline
def _allocate(pool: Pointer, size: int) -> int:
    block = 0
    if atomic_replace(pool + _LOCK, 0, 1):
        for index in range(pool[_COUNT] - 1, -1, -1):
            if 0 <= pointer_at(pool[_BLOCKS + index])[_SIZE] - size <= size // 4:
                block = _take(pool, index)
                break
        atomic_add(pool + _LOCK, -1)
    origin = 0 if block else call_address(pool[_MALLOC], pool[_CONTEXT], size + _SLACK)
    if origin:
        block = (origin + _SLACK) & -_PAGE
        pointer_at(block)[_ORIGIN], pointer_at(block)[_SIZE] = origin, size
    return block


@inline
def _free(pool: Pointer, block: int) -> None:
    size = pointer_at(block)[_SIZE]
    if size > _KEPT_BYTES or not atomic_replace(pool + _LOCK, 0, 1):
        _dispose(pool, pointer_at(block))
        return
    while pool[_COUNT] == _KEPT_BLOCKS or pool[_BYTES] + size > _KEPT_BYTES:
        _dispose(pool, pointer_at(_take(pool, 0)))
    pool[_BLOCKS + pool[_COUNT]] = block
    pool[_COUNT] += 1
    pool[_BYTES] += size
    atomic_add(pool + _LOCK, -1)


@kernel
def result_malloc(pool: int, size: int) -> int:
    return _allocate(pointer_at(pool), size)


@kernel
def result_free(pool: int, block: int, size: int) -> None:
    if block:
        _free(pointer_at(pool), block)


@kernel
def result_calloc(pool: int, count: int, itemsize: int) -> int:
    block = _allocate(pointer_at(pool), count * itemsize)
    for word in range((count * itemsize + 7) // 8 if block else 0):
        pointer_at(block)[word] = 0
    return block


@kernel
def result_realloc(pool_address: int, old: int, size: int) -> int:
    pool = pointer_at(pool_address)
    block = _allocate(pool, size)
    if block and old:
        call_address(pool[_COPY], block, old, min(size, pointer_at(old)[_SIZE]))
        _free(pool, old)
    return block


@kernel
def empty_pool(pool_address: int) -> None:
    pool = pointer_at(pool_address)
    if atomic_replace(pool + _LOCK, 0, 1):
        while pool[_COUNT]:
            _dispose(pool, pointer_at(_take(pool, 0)))
        atomic_add(pool + _LOCK, -1)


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

_raw_calloc = ctypes.PYFUNCTYPE(c_void_p, c_size_t, c_size_t)(("PyMem_RawCalloc", ctypes.pythonapi))
_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_void_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
_open_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_numpy_api = ctypes.cast(_open_capsule(_multiarray_umath._ARRAY_API, None), ctypes.POINTER(c_void_p))
_set_handler = ctypes.PYFUNCTYPE(py_object, py_object)(_numpy_api[_SET_HANDLER])
_get_handler = ctypes.PYFUNCTYPE(py_object)(_numpy_api[_GET_HANDLER])

# Never freed, since results may outlive this module.
_allocator = _Allocator.from_address(_raw_calloc(1, ctypes.sizeof(_Allocator)))
_default = _Handler.from_address(_open_capsule(contextvars.Context().run(_get_handler), _CAPSULE_NAME))
_allocator.pool[:_LOCK] = _default.context or 0, _default.malloc, _default.free, c_address(ctypes.memmove)
_allocator.capsule_name = _CAPSULE_NAME


@functools.cache
def recycler() -> Empty:
    """`np.empty` at the start of a page."""
    address = ctypes.addressof(_allocator)
    functions = map(entry_of, (result_malloc, result_calloc, result_realloc, result_free))
    _allocator.handler = _Handler(b"numbanet", 1, ctypes.addressof(_allocator.pool), *functions)
    # NumPy's choice of allocator is a context variable, so the caller's own arrays never get this one.
    context = contextvars.Context()
    context.run(_set_handler, _new_capsule(address, address + _Allocator.capsule_name.offset, None))
    return lambda shape, dtype: context.copy().run(np.empty, shape, dtype)


def forget_blocks() -> None:
    ctypes.CFUNCTYPE(None, c_void_p)(entry_of(empty_pool))(_allocator.pool)
