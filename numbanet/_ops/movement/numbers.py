"""Arrays that a graph makes from its open sizes. They are constants once those are known."""

from typing import Any

import numpy as np

from ..._core.calls import call
from ..._core.dispatch import Key
from ..._core.operation import Reading, declare
from ..._core.options import read_shape
from ..._core.sizes import Shape
from ..._core.tensors import Form, Operand, Tensor


def _read_sequence(like: Form, *, first: int, shape: Shape, dtype: str) -> Reading:
    y = Form(read_shape("shape", shape), np.dtype(dtype))
    return Reading(y, first=first, result=y)


def _plan_sequence(key: Key, like: Operand, *, first: int, result: Form) -> Tensor:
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
