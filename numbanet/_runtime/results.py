"""Memory for large results. That of the last few is used again, once nothing refers to it any more.

The C library hands large blocks back to the system, and faulting their pages in again costs more than most kernels.
"""

import math
from sys import getrefcount
from typing import NamedTuple

import numpy as np

from .launcher import Form

_KEPT_BLOCKS, _KEPT_BYTES = 16, 256 << 20
# A load waits for a recent store to the same place in another page, so a result must not start just after its input.
_PAGE = 4096


class _Block(NamedTuple):
    memory: np.ndarray  # every array and buffer that shows any of it holds a reference to this one
    form: Form
    array: np.ndarray  # of that form. Results are views of it, which are quick to make.


# The newest first. It is replaced, never changed, so threads need no lock.
_blocks: tuple[_Block, ...] = ()


def _unused_references() -> int:
    """What is counted below on memory that only its block has. It depends on the version of Python."""
    memory = np.empty(1)
    block = _Block(memory, ((1,), memory.dtype), memory[...])
    memory, _, _ = block
    return getrefcount(memory)


_UNUSED = _unused_references()


def forget_blocks() -> None:
    global _blocks
    _blocks = ()


def _unused_memory(size: int) -> np.ndarray | None:
    for memory, _, _ in _blocks:
        if size <= len(memory) <= size + size // 4 and getrefcount(memory) == _UNUSED:
            return memory
    return None


def _new_block(form: Form) -> _Block:
    global _blocks
    shape, dtype = form
    size = math.prod(shape) * dtype.itemsize + _PAGE
    memory = _unused_memory(size)
    if memory is None:
        memory = np.empty(size, np.uint8)
    block = _Block(memory, form, np.ndarray(shape, dtype, memory, -memory.ctypes.data % _PAGE))
    if size <= _KEPT_BYTES:
        kept = [block, *[other for other in _blocks if other.memory is not memory]][:_KEPT_BLOCKS]
        while sum(len(each.memory) for each in kept) > _KEPT_BYTES:
            kept.pop()
        _blocks = tuple(kept)
    return block


def recycled_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`np.empty` at the start of a page."""
    wanted = shape, dtype
    for block in _blocks:
        if block.form == wanted:
            memory = block.memory  # referred to before it is counted, so two threads cannot both find it unused
            if getrefcount(memory) == _UNUSED:
                return block.array[...]
    return _new_block(wanted).array[...]
