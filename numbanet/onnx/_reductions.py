"""The Reduce operators. Integers never pass through floats, which hold only 53 of their bits."""

import functools
import math
from collections.abc import Callable

import numpy as np

import numbanet as nn

from .._ops.elementwise.arithmetic import divide, subtract
from ._arithmetic import absolute, clip
from ._operators import OPERATORS, Value, in_dtype, known, known_axes

Axes = tuple[int, ...]


def _sum(x: Value, axes: Axes) -> Value:
    return nn.reduce(x, "sum", axes, keepdims=True)


def _quotient_and_rest(x: Value, count: int) -> tuple[Value, Value]:
    quotient = divide(x, count)
    return quotient, subtract(x, nn.multiply(quotient, count))


def _mean(x: Value, axes: Axes) -> Value:
    """Rounded toward zero."""
    count = math.prod(x.shape[axis] for axis in axes)
    if x.dtype.itemsize < 8:
        return divide(_sum(x, axes), count)
    quotients, rests = _quotient_and_rest(x, count)  # whose sums fit where that of x does not
    carry, rest = _quotient_and_rest(_sum(rests, axes), count)
    whole = nn.add(_sum(quotients, axes), carry)
    sign = clip(whole, -1 if x.dtype.kind == "i" else 0, 1)  # lends the rest a unit, since its sign may be the other
    return nn.add(subtract(whole, sign), divide(nn.add(rest, nn.multiply(sign, count)), count))


def _l2(row: list[int]) -> int:
    return math.isqrt(sum(cell * cell for cell in row))


def _log_sum(row: list[int]) -> float:
    return int(math.log(total)) if (total := sum(row)) > 0 else -math.inf


def _log_sum_exp(row: list[int]) -> float:
    if len(row) < 2:
        return row[0] if row else -math.inf
    largest = max(row)
    below = largest + int(math.log(math.fsum(math.exp(cell - largest) for cell in row)))
    return below + (below < 0)  # toward zero: the result lies above `below`, however slightly


def _in_python(function: Callable[[list[int]], float], x: Value, axes: Axes) -> np.ndarray:
    """For reductions whose intermediates fit no dtype. Results beyond the dtype's range stop at its ends."""
    shape, limits = [1 if axis in axes else size for axis, size in enumerate(x.shape)], np.iinfo(x.dtype)
    cells = np.moveaxis(np.array(known(x), x.dtype).reshape(x.shape), axes, range(-len(axes), 0))
    rows = cells.reshape(math.prod(shape), math.prod(x.shape[axis] for axis in axes)).tolist()
    return np.array([min(max(function(row), limits.min), limits.max) for row in rows], x.dtype).reshape(shape)


_ON_INTEGERS: dict[str, Callable[[Value, Axes], Value]] = {
    "mean": _mean,
    "l1": lambda x, axes: _sum(absolute(x), axes),
    "sum_square": lambda x, axes: _sum(nn.multiply(x, x), axes),
    "l2": functools.partial(_in_python, _l2),
    "log_sum": functools.partial(_in_python, _log_sum),
    "log_sum_exp": functools.partial(_in_python, _log_sum_exp),
}


def _reduce(
    mode: str, x: Value, axes: Value | list[int] | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    reduced = tuple(known_axes(axes if known(axes) else [] if noop_with_empty_axes else None, x.ndim))
    if x.dtype.kind not in "iu" or mode not in _ON_INTEGERS:
        return in_dtype(nn.reduce(x, mode, reduced, keepdims=bool(keepdims)), x.dtype)
    y = in_dtype(_ON_INTEGERS[mode](x, reduced), x.dtype)
    return y if keepdims else y.reshape([size for axis, size in enumerate(x.shape) if axis not in reduced])


for _mode in ("mean", "max", "min", "prod", "sum", "sum_square", "l1", "l2", "log_sum", "log_sum_exp"):
    OPERATORS["Reduce" + _mode.title().replace("_", "")] = functools.partial(_reduce, _mode)
