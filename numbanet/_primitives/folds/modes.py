"""What each `ReduceMode` computes, and its gradient. Sums and products of floats are kept in float64."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import FLOAT64, is_half
from ..._core.casts import cast, float_dtypes
from ..._core.enums import ReduceMode
from ..._core.expression import Formula
from ..._core.tensors import Tensor
from ..._simd import Vector, convert, isnan, maximum, minimum, reinterpret, sqrt, where
from ..._simd.elementary import exp, log
from ..map.cells import same
from ..map.operators import larger, smaller
from .kernels import Fold
from .passes import folded, plain

Axes = tuple[int, ...]


def _square(x: Vector, scale: Vector | None, dtype: Any) -> Vector:
    x = convert(x if scale is None else x * scale, dtype)
    return x * x


def _magnitude(x: Vector, shift: None, dtype: Any) -> Vector:
    return convert(abs(x), dtype)


def _is_true(x: Vector, shift: None, dtype: Any) -> Vector:
    return convert(x != 0, dtype)


def _exponential(x: Vector, shift: Vector, dtype: Any) -> Vector:
    return convert(exp(x - shift), dtype)


def _mean(total: Vector, shift: None, count: Any) -> Vector:
    return total / count


def _root(total: Vector, scale: Vector | None, count: Any) -> Vector:
    return sqrt(total) if scale is None else sqrt(total) / scale


def _logarithm(total: Vector, shift: Vector | None, count: Any) -> Vector:
    return log(total) if shift is None else log(total) + shift


def _if_finite(largest: Vector, shift: None, count: Any) -> Vector:
    return where(abs(largest) < np.inf, largest, 0)


def _inverse_power_of_two(largest: Vector, shift: None, count: Any) -> Vector:
    power = reinterpret(reinterpret(largest, np.int64) & 0x7FF << 52, FLOAT64)
    return 1 / minimum(maximum(power, 2.0**-1022), 2.0**1022)


def identity_of(combine: Formula, dtype: np.dtype) -> Any:
    """Where the running total of data of `dtype` starts, in the dtype that it is kept in."""
    if combine in (operator.add, operator.mul):
        return {"f": np.float64, "u": np.uint64}.get(dtype.kind, np.int64)(combine is operator.mul)
    if dtype.kind == "b":
        return np.uint8(combine is smaller)
    least, most = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(least if combine is larger else most)


def _folded(
    x: Tensor, axes: Axes, term: Formula, combine: Formula, finish: Formula = same, shifts: Any = None
) -> Tensor:
    identity = identity_of(combine, x.dtype)
    return folded(x, axes, Fold(term, combine, finish), identity, identity.dtype, shifts)


def _no_shift(x: Tensor, axes: Axes) -> None:
    return None


def _maximum_shift(x: Tensor, axes: Axes) -> Tensor:
    return _folded(x, axes, plain, larger, _if_finite)


def _norm_scale(x: Tensor, axes: Axes) -> Tensor | None:
    """An exact factor that brings the largest element near 1. Squares of float32 need none."""
    return _folded(x, axes, _magnitude, larger, _inverse_power_of_two) if x.dtype == FLOAT64 else None


# A gradient is a formula of dy and of tensors that broadcast to the shape of x; a `Slope` makes those tensors.
Slope = Callable[[Tensor, Axes], tuple[Formula, list[Tensor]]]


def _constant_slope(x: Tensor, axes: Axes) -> tuple[Formula, list[Tensor]]:
    return same, []


def _zero(dy: Vector) -> Vector:
    return where(dy == 0, dy, 0)


def _no_slope(x: Tensor, axes: Axes) -> tuple[Formula, list[Tensor]]:
    return _zero, []


def _twice(dy: Vector, x: Vector) -> Vector:
    return 2 * dy * x


def _square_slope(x: Tensor, axes: Axes) -> tuple[Formula, list[Tensor]]:
    return _twice, [x]


def _signed(dy: Vector, x: Vector) -> Vector:
    return where(x > 0, dy, where(x < 0, -dy, x * dy))


def _magnitude_slope(x: Tensor, axes: Axes) -> tuple[Formula, list[Tensor]]:
    return _signed, [x]


def _is_tied(x: Vector, extreme: Vector, dtype: Any) -> Vector:
    return convert((x == extreme) | isnan(x), dtype)


def _share(dy: Vector, x: Vector, extreme: Vector, ties: Vector) -> Vector:
    return where(_is_tied(x, extreme, bool), dy / convert(ties, dy), 0)


def _extreme_slope(combine: Formula) -> Slope:
    def slope(x: Tensor, axes: Axes) -> tuple[Formula, list[Tensor]]:
        extreme = _folded(x, axes, plain, combine)
        return _share, [x, extreme, _folded(x, axes, _is_tied, operator.add, shifts=extreme)]

    return slope


def _unless_zero(x: Vector, shift: None, dtype: Any) -> Vector:
    return convert(where(x == 0, 1, x), dtype)


def _is_zero(x: Vector, shift: None, dtype: Any) -> Vector:
    return convert(x == 0, dtype)


def _others(dy: Vector, x: Vector, nonzero_product: Vector, zeros: Vector) -> Vector:
    others = nonzero_product / _unless_zero(x, None, FLOAT64)
    return convert(dy, FLOAT64) * where(zeros == _is_zero(x, None, FLOAT64), others, 0 * others)


def _product_slope(x: Tensor, axes: Axes) -> tuple[Formula, list[Tensor]]:
    return _others, [x, _folded(x, axes, _unless_zero, operator.mul), _folded(x, axes, _is_zero, operator.add)]


def _direction(dy: Vector, x: Vector, norm: Vector) -> Vector:
    return dy * convert(where(norm == 0, 0, convert(x, norm) / norm), dy)


def _norm_slope(x: Tensor, axes: Axes) -> tuple[Formula, list[Tensor]]:
    return _direction, [x, _folded(x, axes, _square, operator.add, _root, _norm_scale(x, axes))]


def _over(dy: Vector, total: Vector) -> Vector:
    return convert(dy, total) / total


def _log_slope(x: Tensor, axes: Axes) -> tuple[Formula, list[Tensor]]:
    return _over, [_folded(x, axes, plain, operator.add)]


def _softmax(dy: Vector, x: Vector, shift: Vector, total: Vector) -> Vector:
    return dy * exp(x - shift) / convert(total, dy)


def _log_exp_slope(x: Tensor, axes: Axes) -> tuple[Formula, list[Tensor]]:
    shift = _maximum_shift(x, axes)
    return _softmax, [x, shift, _folded(x, axes, _exponential, operator.add, shifts=shift)]


class Reducer(NamedTuple):
    fold: Fold
    slope: Slope
    shift: Callable[[Tensor, Axes], Tensor | None] = _no_shift


REDUCERS = {
    ReduceMode.MEAN: Reducer(Fold(plain, operator.add, _mean, widen_late=True), _constant_slope),
    ReduceMode.MAX: Reducer(Fold(plain, larger, same), _extreme_slope(larger)),
    ReduceMode.MIN: Reducer(Fold(plain, smaller, same), _extreme_slope(smaller)),
    ReduceMode.PROD: Reducer(Fold(plain, operator.mul, same), _product_slope),
    ReduceMode.SUM: Reducer(Fold(plain, operator.add, same, widen_late=True), _constant_slope),
    ReduceMode.SUM_SQUARE: Reducer(Fold(_square, operator.add, same), _square_slope),
    ReduceMode.ASUM: Reducer(Fold(_magnitude, operator.add, same, widen_late=True), _magnitude_slope),
    ReduceMode.ALL: Reducer(Fold(_is_true, smaller, same), _no_slope),
    ReduceMode.L2: Reducer(Fold(_square, operator.add, _root), _norm_slope, _norm_scale),
    ReduceMode.L1: Reducer(Fold(_magnitude, operator.add, same, widen_late=True), _magnitude_slope),
    ReduceMode.LOG_SUM: Reducer(Fold(plain, operator.add, _logarithm), _log_slope),
    ReduceMode.LOG_SUM_EXP: Reducer(Fold(_exponential, operator.add, _logarithm), _log_exp_slope, _maximum_shift),
}


_EXACT_ON_INTEGERS = {ReduceMode.SUM, ReduceMode.PROD, ReduceMode.MAX, ReduceMode.MIN, ReduceMode.ALL}


def reduction_dtypes(mode: ReduceMode, given: np.dtype) -> tuple[np.dtype, np.dtype]:
    """The dtype in which data is read, and that of the result."""
    is_exact = given.kind in "biu" and mode in _EXACT_ON_INTEGERS
    read, result = (given, given) if is_exact else float_dtypes("x", given)
    if is_exact and mode in (ReduceMode.SUM, ReduceMode.PROD):
        result = identity_of(operator.add, given).dtype
    return read, np.dtype(bool) if mode is ReduceMode.ALL else result


def reduced(x: Tensor, mode: ReduceMode, axes: Axes, factor: float = 1) -> Tensor:
    """Reduce `axes` to size 1. Only a result of floats takes a `factor`."""
    reducer, (read, dtype) = REDUCERS[mode], reduction_dtypes(mode, x.dtype)
    x, is_one_each = cast(x, read), all(x.shape[axis] == 1 for axis in axes)
    if is_one_each and reducer.fold.term is plain and mode is not ReduceMode.LOG_SUM and factor == 1:
        return cast(x, dtype)
    identity = identity_of(reducer.fold.combine, dtype if mode is ReduceMode.ALL else read)
    computed, shifts = read if is_half(dtype) else dtype, reducer.shift(x, axes)
    return cast(folded(x, axes, reducer.fold, identity, computed, shifts, None if factor == 1 else factor), dtype)
