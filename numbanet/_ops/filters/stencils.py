"""Filters whose weights span all their axes at once: correlation, convolution and the Laplacian."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.arrays import FLOAT64, is_float
from ..._core.calls import call
from ..._core.casts import CHUNK, cast, copy
from ..._core.dispatch import Key, offer, offer_helpers, perform
from ..._core.operation import Reading, declare
from ..._core.options import read_flag
from ..._core.sizes import are_equal, is_empty
from ..._core.tensors import Form, Tensor
from ..._core.windows import ceil_div
from ..._primitives.filtering.passes import FILTER
from ..._primitives.filtering.problems import Filter, Fold, Stencil, Window
from ..._runtime.jit import In, kernel
from ..._simd import Pointer, Variable, Vector, any_lane, isnan, lanes, load, spans, splat, traced
from .reading import filter_reading, for_each, read_axes, read_windows, require_real

_MOST_AXES = 3
_TRANSFORM_SLACK = 2.0**-10  # far above the error of a float64 transform on sums of up to 2⁴⁰


def _require_few(name: str, windows: tuple[Window, ...]) -> tuple[Window, ...]:
    if (count := sum(not are_equal(window.kernel, 1) for window in windows)) > _MOST_AXES:
        raise ValueError(f"{name} over {count} axes is not supported: name at most {_MOST_AXES} in axes")
    return windows


def read_stencil(
    x: Form, name: str, weights: Form, *, origin: Any, axes: Any, mode: Any, is_reversed: bool = False
) -> tuple[Window, ...]:
    """As in SciPy, the weights' axes are in the array's order, and so are the origins if all axes are filtered."""
    axes = read_axes(axes, x.ndim)
    require_real(name, weights.dtype)
    if weights.ndim != len(axes) or is_empty(weights.shape):
        raise ValueError(f"{name} has shape {weights.shape}, but needs cells along each of {len(axes)} filtered axes")
    kernels, origins = dict(zip(sorted(axes), weights.shape)), for_each("origin", origin, axes)
    origins = [origins[axis] for axis in axes] if len(axes) == x.ndim else origins
    windows = read_windows(x, axes, [kernels[axis] for axis in axes], mode, origins, is_reversed)
    return _require_few(f"a filter with {name}", tuple(sorted(windows, key=lambda window: window.axis)))


def _is_zero(cells: Vector) -> Vector:
    return cells == 0


def _is_not_finite(cells: Vector) -> Vector:
    return isnan(cells - cells)


@traced
def _any_in_span(x: Pointer, count: Any, test: Callable[[Vector], Vector]) -> Any:
    found = Variable(_is_zero(splat(1, x)))
    for i, live in spans(count, lanes(x)):
        found.value |= test(load(x + i, live, 1))
    return any_lane(found.value)


@kernel
def find_cell(task: int, x: In, size: int, test: Callable[[Vector], Vector]) -> bool:
    return _any_in_span(x + task * CHUNK, min(CHUNK, size - task * CHUNK), test)


offer("correlate", FILTER)
offer("laplace", FILTER)
offer_helpers("find_cell", find_cell)


def _flag_for(x: Tensor, test: Callable[[Vector], Vector]) -> int:
    flag = x.program.new_flag()
    x.program.step(find_cell, ceil_div(x.size, CHUNK), x, x.size, test, cycles=x.nbytes / 16, flag=flag)
    return flag


def _read_correlate(
    x: Form, weights: Form, sums: Form | None, *, is_reversed: Any, skips_zeros: Any, cval: Any, dtype: Any, **rest: Any
) -> Reading:
    flags = read_flag("is_reversed", is_reversed), read_flag("skips_zeros", skips_zeros)
    windows = read_stencil(x, "weights", weights, is_reversed=flags[0], **rest)
    return filter_reading(x, windows, Fold.SUM, cval, dtype, flags=flags)


def _plan_correlate(
    key: Key, x: Tensor, weights: Tensor, sums: Tensor | None, *, flags: tuple[bool, bool], **details: Any
) -> Tensor:
    stencil = Stencil(weights, *flags)
    problem = Filter(x, stencil=stencil, **details)
    if sums is None:
        return perform(key, problem)
    y = perform(key, Filter(sums, (), Fold.SUM, 0, problem.dtype, slack=0 if is_float(x.dtype) else _TRANSFORM_SLACK))
    if stencil.skips_zeros and (is_float(x.dtype) or not np.isfinite(problem.fill)):
        with x.program.only_if(_flag_for(cast(weights, FLOAT64), _is_zero)):
            is_spoiled = _flag_for(sums, _is_not_finite)
        with x.program.only_if(is_spoiled):
            copy(perform(key, problem), y)
    return y


@declare("x weights sums", _read_correlate, _plan_correlate)
def correlate(
    x: Any,
    weights: Any,
    is_reversed: bool,
    skips_zeros: bool,
    origin: Any,
    axes: Any,
    mode: Any,
    cval: Any,
    dtype: Any,
    sums: Any = None,
    out: Any = None,
) -> Any:
    """`sums` is the result as `conv` gave it, and is only converted, unless a weight of 0 may have spread a NaN."""
    options = {
        "is_reversed": is_reversed,
        "skips_zeros": skips_zeros,
        "origin": origin,
        "axes": axes,
        "mode": mode,
        "cval": cval,
        "dtype": dtype,
    }
    return call(correlate, (x, weights, sums), options, out)


def _read_laplace(x: Form, *, axes: Any, mode: Any, cval: Any, dtype: Any) -> Reading:
    axes = read_axes(axes, x.ndim)
    return filter_reading(
        x, _require_few("laplace", read_windows(x, axes, [3] * len(axes), mode)), Fold.SUM, cval, dtype
    )


def _plan_laplace(key: Key, x: Tensor, *, windows: tuple[Window, ...], **details: Any) -> Tensor:
    distance = abs(np.indices((3,) * len(windows)) - 1).sum(axis=0)
    weights = np.where(distance == 0, -2 * len(windows) if windows else 1, distance == 1)
    return perform(key, Filter(x, windows, stencil=Stencil(x.program.constant(weights)), **details))


@declare("x", _read_laplace, _plan_laplace)
def laplace(x: Any, axes: Any, mode: Any, cval: Any, dtype: Any, out: Any = None) -> Any:
    return call(laplace, (x,), {"axes": axes, "mode": mode, "cval": cval, "dtype": dtype}, out)
