"""Arrays that a graph makes from its open sizes. They are constants once those are known."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.calls import call
from ..._core.dispatch import Key
from ..._core.operation import Reading, declare
from ..._core.options import read_shape
from ..._core.sizes import Shape
from ..._core.tensors import Form, Operand, Tensor
from ..._primitives.map.views import broadcast
from ..._runtime.memory import require_memory
from .views import read_broadcast


def _read_sequence(like: Form, *, first: int, shape: Shape, dtype: str) -> Reading:
    y = Form(read_shape("shape", shape), np.dtype(dtype))
    return Reading(y, first=first, result=y)


def _plan_sequence(key: Key, like: Operand, *, first: int, result: Form) -> Tensor:
    require_memory(8 * result.size, f"an array of shape {result.shape}")
    numbers = np.arange(first, first + result.size).reshape(result.shape)
    if result.dtype.kind in "iu" and not np.array_equal(numbers, numbers.astype(result.dtype)):
        raise ValueError(f"a size of {first + result.size - 1} does not fit the dtype {result.dtype}")
    return like.program.constant(numbers, result.dtype)


@declare("like", _read_sequence, _plan_sequence, takes_deferred=True)
def sequence(like: Any, first: int, shape: Shape, dtype: str) -> Any:
    """The integers from `first` on. `like` only says which graph they belong to."""
    while getattr(like, "node", None):  # an input serves, and is in memory anyway
        like = like.node.sources[0]
    return call(sequence, (like,), {"first": first, "shape": shape, "dtype": dtype})


def _read_numbers(like: Form, *, values: Sequence[int], shape: Shape, dtype: str) -> Reading:
    y = Form(shape, np.dtype(dtype))
    return Reading(y, values=values, result=y)


def _plan_numbers(key: Key, like: Operand, *, values: Sequence[int], result: Form) -> Tensor:
    wrapped = [(value + (1 << 63)) % (1 << 64) - (1 << 63) for value in values]
    return like.program.constant(np.array(wrapped, np.int64).reshape(result.shape), result.dtype)


@declare("like", _read_numbers, _plan_numbers, takes_deferred=True)
def numbers(like: Any, values: Sequence[int], shape: Shape, dtype: str) -> Any:
    """An array of these integers, which may be open sizes. `like` is an input of the graph."""
    return call(numbers, (like,), {"values": values, "shape": shape, "dtype": dtype})


def _read_spread(like: Form, x: Form, *, shape: Shape) -> Reading:
    return read_broadcast(x, shape=shape)


@declare("like x", _read_spread, lambda key, like, x, shape: broadcast(x, shape), takes_deferred=True)
def spread(like: Any, x: np.ndarray, shape: Shape) -> Any:
    """`broadcast_to` for a constant, and a shape that may be open. `like` is an input of the graph."""
    return call(spread, (like, x), {"shape": shape})
