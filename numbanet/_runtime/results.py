"""Memory for large results. That of the last few is used again, once nothing refers to it any more.

The C library hands large blocks back to the system, and faulting their pages in again costs more than most kernels.
"""

import functools
import math
from collections.abc import Callable
from sys import getrefcount
from typing import NamedTuple

import numpy as np

from .._simd import Pointer, pointer_at
from .._simd.calls import call_address
from . import cpython as py
from .cpython import bound_words, builtin, call_object
from .jit import inline, kernel

Empty = Callable[[tuple[int, ...], np.dtype], np.ndarray]

_KEPT_BLOCKS, _KEPT_BYTES = 16, 256 << 20
# A load waits for a recent store to the same place in another page, so a result must not start just after its input.
_PAGE = 4096


class _Block(NamedTuple):
    memory: np.ndarray  # every array and buffer that shows any of it holds a reference to this one
    shape: tuple[int, ...]
    dtype: np.dtype
    array: np.ndarray  # of that form. Results are views of it, which are quick to make.


_MEMORY, _SHAPE, _DTYPE, _ARRAY = range(4)

# Holds one tuple of blocks, the newest first. That is replaced, never changed, so threads need no lock.
_kept: list[tuple[_Block, ...]] = [()]


def _unused_references() -> int:
    """What is counted below on memory that only its block has. It depends on the version of Python."""
    memory = np.empty(1)
    block = _Block(memory, (1,), memory.dtype, memory[...])
    memory, _, _, _ = block
    return getrefcount(memory)


_UNUSED = _unused_references()


def forget_blocks() -> None:
    _kept[0] = ()


def _unused_memory(size: int) -> np.ndarray | None:
    for memory, _, _, _ in _kept[0]:  # referred to before it is counted, so two threads cannot both take it
        if size <= len(memory) <= size + size // 4 and getrefcount(memory) == _UNUSED:
            return memory
    return None


def _in_new_block(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize + _PAGE
    memory = _unused_memory(size)
    if memory is None:
        memory = np.empty(size, np.uint8)
    block = _Block(memory, shape, dtype, np.ndarray(shape, dtype, memory, -memory.ctypes.data % _PAGE))
    if size <= _KEPT_BYTES:
        kept = [block, *[other for other in _kept[0] if other.memory is not memory]][:_KEPT_BLOCKS]
        while sum(len(each.memory) for each in kept) > _KEPT_BYTES:
            kept.pop()
        _kept[0] = tuple(kept)
    return block.array.view()


_BOUND = _kept, np.ndarray.view, _in_new_block
_KEPT, _VIEW, _IN_NEW_BLOCK = range(3)


@inline
def _is_free_for(bound: Pointer, block: int, shape: int, dtype: int) -> bool:
    # Its tuple and its array refer to the memory.
    if pointer_at(call_address(bound[py.TUPLE_ITEM], block, _MEMORY))[0] & py.C_INT != 2:
        return False
    if call_address(bound[py.TUPLE_ITEM], block, _DTYPE) != dtype:
        return False
    own_shape = call_address(bound[py.TUPLE_ITEM], block, _SHAPE)
    return call_address(bound[py.COMPARE], own_shape, shape, py.EQUAL) & py.C_INT == 1


@kernel
def recycled_empty(self: int, arguments: int, count: int) -> int:
    bound, shape, dtype = bound_words(self), pointer_at(arguments)[0], pointer_at(arguments)[1]
    blocks = call_address(bound[py.LIST_ITEM], bound[_KEPT], 0)
    for index in range(call_address(bound[py.LENGTH], blocks) if py.HAS_GIL else 0):
        block = call_address(bound[py.TUPLE_ITEM], blocks, index)
        if _is_free_for(bound, block, shape, dtype):
            return call_object(bound, bound[_VIEW], call_address(bound[py.TUPLE_ITEM], block, _ARRAY))
    return call_object(bound, bound[_IN_NEW_BLOCK], shape, dtype)


@functools.cache
def recycler() -> Empty:
    """`np.empty` at the start of a page."""
    return builtin(recycled_empty, map(id, _BOUND))
