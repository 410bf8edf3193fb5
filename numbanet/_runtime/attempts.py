"""The usual call of a table, in machine code: allocate the result, and run on arrays that need no cleaning.

Large kernels push the interpreter out of the cache, and the same few lines of Python then cost several microseconds.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._simd import Pointer, address_of, pointer_at
from .._simd.calls import call_address
from . import cpython as py
from .cpython import bound_words, builtin, call_object, held
from .jit import inline, kernel
from .results import Empty
from .runner import borrow_memory, return_memory

Attempt = Callable[[Sequence[Any], Any], Any]

_RUN, _EMPTY, _SHAPE, _DTYPE, _SUCCESS = range(5)


@inline
def _status(bound: Pointer, inputs: int, result: int) -> int:
    """What `run(*inputs, result)` returns, without the inputs that are None; None if there is no memory for that."""
    count = call_address(bound[py.LENGTH], inputs)
    memory = borrow_memory(8 * (count + 1))
    if not memory:
        return held(bound, bound[py.NONE])
    arrays, given = pointer_at(memory), 0
    for index in range(count):
        arrays[given] = call_address(bound[py.TUPLE_ITEM], inputs, index)
        given += arrays[given] != bound[py.NONE]
    arrays[given] = result
    status = call_address(bound[py.CALL], bound[_RUN], address_of(arrays), given + 1, 0)
    return_memory(memory, 8 * (count + 1))
    return status


@kernel
def attempt(self: int, arguments: int, count: int) -> int:
    """Null stands for an exception, and dropping a reference to it does nothing."""
    bound, out = bound_words(self), pointer_at(arguments)[1]
    if out == bound[py.NONE]:
        result = call_object(bound, bound[_EMPTY], bound[_SHAPE], bound[_DTYPE])
    else:
        result = held(bound, out)
    # A tuple keeps the inputs alive, whatever another thread does to a list of them.
    inputs = call_address(bound[py.AS_TUPLE], pointer_at(arguments)[0]) if result else 0
    status = _status(bound, inputs, result) if inputs else 0
    call_address(bound[py.DROP_REFERENCE], inputs)
    call_address(bound[py.DROP_REFERENCE], status)
    if status == bound[_SUCCESS]:
        return result
    call_address(bound[py.DROP_REFERENCE], result)
    return held(bound, bound[py.NONE]) if status else 0


def builtin_attempt(run: Callable[..., int], empty: Empty, shape: tuple[int, ...], dtype: np.dtype) -> Attempt:
    """A function of the inputs and `out` that returns the result, or None unless `run` gives 0.

    The caller keeps these four alive.
    """
    return builtin(attempt, map(id, (run, empty, shape, dtype, 0)))
