"""The Reduce operators and their kin. Integers never pass through floats, which hold only 53 of their bits."""

import functools
import math
from collections.abc import Callable

import numpy as np

import numbanet as nn

from ..._core.options import read_axis
from ..._ops.accumulation import accumulate
from ..._ops.elementwise.arithmetic import divide, subtract
from .._arguments import known, known_axes, known_number
from .._assumptions import fixed, is_at_least
from .._operators import OPERATORS, Between
from .._values import Value, in_dtype, sliced, widened
from .activations import absolute, clip

Axes = tuple[int, ...]


def _sum(x: Value, axes: Axes) -> Value:
    return nn.reduce(x, "sum", axes, keepdims=True)


def _quotient_and_rest(x: Value, count: int) -> tuple[Value, Value]:
    quotient = divide(x, count)
    return quotient, subtract(x, nn.multiply(quotient, count))


def _mean(x: Value, axes: Axes) -> Value:
    """Rounded toward zero."""
    count = fixed(math.prod(x.shape[axis] for axis in axes))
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


def _in_python(function: Callable[[list[int]], float], axes: Axes, keepdims: int, x: np.ndarray) -> np.ndarray:
    """For reductions whose intermediates fit no dtype. Results beyond the dtype's range stop at its ends."""
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes]
    cells, limits = np.moveaxis(x, axes, range(-len(axes), 0)), np.iinfo(x.dtype)
    rows = cells.reshape(math.prod(shape), math.prod(x.shape[axis] for axis in axes)).tolist()
    return np.array([min(max(function(row), limits.min), limits.max) for row in rows], x.dtype).reshape(shape)


_ON_INTEGERS: dict[str, Callable[[Value, Axes], Value]] = {
    "mean": _mean,
    "l1": lambda x, axes: _sum(absolute(x), axes),
    "sum_square": lambda x, axes: _sum(nn.multiply(x, x), axes),
}
_IN_PYTHON: dict[str, Callable[[list[int]], float]] = {"l2": _l2, "log_sum": _log_sum, "log_sum_exp": _log_sum_exp}


def _reduce(
    mode: str, x: Value, axes: Value | list[int] | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    reduced = tuple(known_axes(axes if known(axes) else [] if noop_with_empty_axes else None, x.ndim))
    if x.dtype.kind in "iu" and mode in _IN_PYTHON:
        return Between(functools.partial(_in_python, _IN_PYTHON[mode], reduced, keepdims), [x], "Python")
    if x.dtype.kind not in "iu" or mode not in _ON_INTEGERS:
        return in_dtype(nn.reduce(x, mode, reduced, keepdims=bool(keepdims)), x.dtype)
    y = in_dtype(_ON_INTEGERS[mode](x, reduced), x.dtype)
    return y if keepdims else y.reshape([size for axis, size in enumerate(x.shape) if axis not in reduced])


for _mode in ("mean", "max", "min", "prod", "sum", "sum_square", "l1", "l2", "log_sum", "log_sum_exp"):
    OPERATORS["Reduce" + _mode.title().replace("_", "")] = functools.partial(_reduce, _mode)


def position_of(
    find: Callable[..., Value], x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axis, x = read_axis("axis", axis, x.ndim), widened(x)
    if not is_at_least(x.shape[axis], 1):
        raise ValueError(f"axis {axis} is empty, so it has no extreme")
    found = find(np.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
    return in_dtype(x.shape[axis] - 1 - found if select_last_index else found, np.dtype(np.int64))


def _running(mode: str, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    along = read_axis("axis", known_number(axis), x.ndim)
    x = np.flip(x, along) if reverse else x
    if exclusive:
        widths = [(int(each == along), 0) for each in range(x.ndim)]
        x = sliced(nn.pad(x, widths, value=int(mode == "prod")), {along: (0, x.shape[along], 1)})
    return np.flip(accumulate(x, mode, along), along) if reverse else accumulate(x, mode, along)


OPERATORS["ArgMax"], OPERATORS["ArgMin"] = (functools.partial(position_of, find) for find in (np.argmax, np.argmin))
OPERATORS["CumSum"], OPERATORS["CumProd"] = (functools.partial(_running, mode) for mode in ("sum", "prod"))
