"""Operators that make an array of numbers and sizes alone."""

import math
from typing import Any

import numpy as np

from ..._core.arrays import FLOAT32, is_half, require_numeric
from ..._core.sizes import is_open
from ..._core.windows import ceil_div
from .._arguments import known_number, known_shape, known_sizes, only
from .._assumptions import fixed, is_at_least
from .._operators import operator
from .._reading.files import dtype_of
from .._values import Value, count_up, expanded, in_dtype, integer


@operator("Constant")
def constant(**attributes: Any) -> np.ndarray:
    if len(attributes) != 1:
        raise ValueError(f"a constant has exactly one value, not {len(attributes)}")
    ((name, value),) = attributes.items()
    array = np.asarray(value, np.float32 if "float" in name else np.int64 if "int" in name else None)
    require_numeric(name, array.dtype)
    return array


@operator("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: np.ndarray | None = None) -> Value:
    value = np.zeros((), np.float32) if value is None else value.reshape(())
    return expanded(value, known_shape("shape", shape, value.itemsize))


@operator("Range")
def range_of(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    dtype, step = start.dtype, known_number(delta)
    bounds = [only(known_sizes(start)), only(known_sizes(limit)), step]
    if not step:
        raise ValueError("delta must not be 0")
    if all(is_open(number) or float(number).is_integer() for number in bounds):
        first, end, step = (number if is_open(number) else int(number) for number in bounds)
        count = ceil_div(end - first, step)
    else:
        first, end, step = map(fixed, bounds)
        count = math.ceil((end - first) / step)
    shape = known_shape("the length", [count if is_at_least(count, 0) else 0], 8)
    if step == 1 and not isinstance(first, float):
        return in_dtype(count_up(shape, first, FLOAT32 if is_half(dtype) else dtype), dtype)
    return in_dtype(count_up(shape) * step + (integer(first) if is_open(first) else first), dtype)


@operator("EyeLike")
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    rows, columns = x.shape
    return in_dtype(count_up((rows, 1), k) == count_up((columns,)), dtype_of("the result", dtype) if dtype else x.dtype)
