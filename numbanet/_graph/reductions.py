"""NumPy's reductions on stand-ins."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from .._core.arrays import FLOAT32, FLOAT64, is_float, is_half
from .._core.sizes import is_below, is_empty, larger_size
from .._ops.movement.numbers import sequence
from .._ops.reduction import reduce
from .functions import numpy_function

Axis = int | tuple[int, ...] | None


def _axes(a: Any, axis: Axis) -> tuple[int, ...]:
    if axis is None or (not a.ndim and axis in (0, -1)):  # as NumPy lets a scalar have that axis
        return tuple(range(a.ndim))
    return normalize_axis_tuple(axis, a.ndim)


def _total(mode: str, a: Any, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Any:
    y = reduce(a if dtype is None else a.astype(dtype), mode, _axes(a, axis), keepdims=keepdims)
    return y if dtype is None else y.astype(dtype)


def _extreme(mode: str, a: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    if is_empty(tuple(a.shape[each] for each in _axes(a, axis))):
        raise ValueError(f"an array of shape {a.shape} has no {mode} along an empty axis")
    return reduce(a, mode, _axes(a, axis), keepdims=keepdims)


def _position(mode: str, a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """Of the first extreme, or the first NaN."""
    if axis is None or not a.ndim:
        return _position(mode, a.reshape(-1), axis or 0).reshape((1,) * a.ndim * keepdims)
    size, after = a.shape[axis := normalize_axis_index(axis, a.ndim)], (1,) * (a.ndim - axis - 1)
    is_extreme = a == _extreme(mode, a, axis, keepdims=True)
    positions = sequence(a, 0, (size, *after), "int32" if is_below(size, 1 << 31) else "int64")
    found = np.where(is_extreme | np.isnan(a) if is_float(a.dtype) else is_extreme, positions, size)
    return reduce(found, "min", axis, keepdims=keepdims).astype(np.intp)


_BY_MODE: dict[tuple[str, ...], Callable[..., Any]] = {
    ("sum",): _total,
    ("prod",): _total,
    ("max", "amax"): _extreme,
    ("min", "amin"): _extreme,
}
for _names, _function in _BY_MODE.items():
    numpy_function(*_names)(functools.partial(_function, _names[0]))
for _mode in ("max", "min"):
    numpy_function(f"arg{_mode}")(functools.partial(_position, _mode))


@numpy_function("all")
def every(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return reduce(a.astype(bool), "all", _axes(a, axis), keepdims=keepdims)


@numpy_function("any")
def some(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return ~every(np.logical_not(a), axis, keepdims=keepdims)


def _in_floats(a: Any, dtype: DTypeLike | None) -> Any:
    return a.astype(dtype) if dtype is not None else a if is_float(a.dtype) else a.astype(FLOAT64)


@numpy_function()
def mean(a: Any, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Any:
    a = _in_floats(a, dtype)
    return reduce(a, "mean", _axes(a, axis), keepdims=keepdims).astype(a.dtype)


@numpy_function()
def var(a: Any, axis: Axis = None, dtype: DTypeLike | None = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    a, axes = _in_floats(a, dtype), _axes(a, axis)
    wide = a.astype(FLOAT32) if is_half(a.dtype) else a
    squares = reduce(wide - mean(wide, axes, keepdims=True), "sum_square", axes, keepdims=keepdims)
    return (squares / larger_size(math.prod(a.shape[each] for each in axes) - ddof, 0)).astype(a.dtype)


@numpy_function()
def std(a: Any, axis: Axis = None, dtype: DTypeLike | None = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(var(a, axis, dtype, ddof=ddof, keepdims=keepdims))
