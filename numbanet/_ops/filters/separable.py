"""Filters that apply along one axis after another: Gaussians, means, extremes and Sobel's derivative."""

import math
from typing import Any

import numpy as np

from ..._core.calls import call
from ..._core.dispatch import Key, offer, perform
from ..._core.operation import Reading, declare
from ..._core.options import LARGEST_SIZE, read_axis, read_flag, read_integer, read_number
from ..._core.tensors import Form, Tensor
from ..._primitives.filtering.passes import FILTER, require_window
from ..._primitives.filtering.problems import Filter, Fold, Stencil
from .reading import filter_reading, for_each, read_axes, read_windows
from .stencils import read_stencil

_LEAST_SIGMA = 1e-15  # SciPy leaves an axis with no more than this as it is
_HIGHEST_ORDER = 100

for _name in "gaussian_filter", "uniform_filter", "extreme_filter", "sobel":
    offer(_name, FILTER)


def _plan(key: Key, x: Tensor, footprint: Tensor | None = None, **details: Any) -> Tensor:
    return perform(key, Filter(x, stencil=None if footprint is None else Stencil(footprint), **details))


def _read_extent(name: str, value: Any) -> float:
    number = read_number(name, value)
    if not 0 <= number <= LARGEST_SIZE:
        raise ValueError(f"{name} must be from 0 to 2**48, not {value!r}")
    return number


def _gaussian(sigma: float, order: int, radius: int) -> np.ndarray:
    """Samples of a derivative of the bell curve, mirrored, as a correlation takes them."""
    require_window(2 * radius + 1)
    u = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-0.5 * u * u)
    hermite, earlier = np.ones_like(u), np.zeros_like(u)
    for degree in range(order):
        hermite, earlier = (u * hermite - degree * earlier / sigma) / sigma, hermite
    return hermite * bell / bell.sum()


def _read_gaussian(
    x: Form, *, sigma: Any, order: Any, truncate: Any, radius: Any, axes: Any, mode: Any, cval: Any, dtype: Any
) -> Reading:
    axes, truncate = read_axes(axes, x.ndim), _read_extent("truncate", truncate)
    sigmas = [_read_extent("sigma", each) for each in for_each("sigma", sigma, axes)]
    orders = [read_integer("order", each, 0) for each in for_each("order", order, axes)]
    if max(orders, default=0) > _HIGHEST_ORDER:
        raise ValueError(f"order must be at most {_HIGHEST_ORDER}, not {order!r}")
    radii = [
        math.floor(truncate * width + 0.5) if each is None else read_integer("radius", each, 0)
        for each, width in zip(for_each("radius", radius, axes), sigmas)
    ]
    windows = [
        window._replace(weights=_gaussian(width, degree, window.before))
        for window, width, degree in zip(read_windows(x, axes, [2 * r + 1 for r in radii], mode), sigmas, orders)
        if width > _LEAST_SIGMA
    ]
    return filter_reading(x, windows, Fold.SUM, cval, dtype)


@declare("x", _read_gaussian, _plan)
def gaussian_filter(
    x: Any,
    sigma: Any,
    order: Any,
    truncate: Any,
    radius: Any,
    axes: Any,
    mode: Any,
    cval: Any,
    dtype: Any,
    out: Any = None,
) -> Any:
    options = {
        "sigma": sigma,
        "order": order,
        "truncate": truncate,
        "radius": radius,
        "axes": axes,
        "mode": mode,
        "cval": cval,
        "dtype": dtype,
    }
    return call(gaussian_filter, (x,), options, out)


def _read_box(
    x: Form, fold: Fold = Fold.MEAN, *, size: Any, origin: Any, axes: Any, mode: Any, cval: Any, dtype: Any
) -> Reading:
    """As in SciPy, a size is cut to a whole number, and an axis with a size of 0 or 1 has no origin."""
    axes = read_axes(axes, x.ndim)
    sizes = [max(int(_read_extent("size", each)), 1) for each in for_each("size", size, axes)]
    origins = [shift if kernel > 1 else 0 for shift, kernel in zip(for_each("origin", origin, axes), sizes)]
    return filter_reading(x, read_windows(x, axes, sizes, mode, origins), fold, cval, dtype)


@declare("x", _read_box, _plan)
def uniform_filter(x: Any, size: Any, origin: Any, axes: Any, mode: Any, cval: Any, dtype: Any, out: Any = None) -> Any:
    options = {"size": size, "origin": origin, "axes": axes, "mode": mode, "cval": cval, "dtype": dtype}
    return call(uniform_filter, (x,), options, out)


def _read_extreme(
    x: Form, footprint: Form | None, *, size: Any, is_maximum: Any, cval: Any, dtype: Any, **window: Any
) -> Reading:
    fold = Fold.MAXIMUM if read_flag("is_maximum", is_maximum) else Fold.MINIMUM
    if footprint is not None:
        return filter_reading(x, read_stencil(x, "footprint", footprint, **window), fold, cval, dtype)
    if size is None:
        raise TypeError("either size or footprint must be given")
    return _read_box(x, fold, size=size, cval=cval, dtype=dtype, **window)


@declare("x footprint", _read_extreme, _plan)
def extreme_filter(
    x: Any,
    is_maximum: bool,
    size: Any,
    origin: Any,
    axes: Any,
    mode: Any,
    cval: Any,
    dtype: Any,
    footprint: Any = None,
    out: Any = None,
) -> Any:
    options = {
        "is_maximum": is_maximum,
        "size": size,
        "origin": origin,
        "axes": axes,
        "mode": mode,
        "cval": cval,
        "dtype": dtype,
    }
    return call(extreme_filter, (x, footprint), options, out)


def _read_sobel(x: Form, *, axis: Any, mode: Any, cval: Any, dtype: Any) -> Reading:
    smoothing = [w._replace(weights=np.array([1, 2, 1])) for w in read_windows(x, range(x.ndim), [3] * x.ndim, mode)]
    difference = smoothing.pop(read_axis("axis", axis, x.ndim))._replace(weights=np.array([-1, 0, 1]))
    return filter_reading(x, [difference, *smoothing], Fold.SUM, cval, dtype)


@declare("x", _read_sobel, _plan)
def sobel(x: Any, axis: Any, mode: Any, cval: Any, dtype: Any, out: Any = None) -> Any:
    return call(sobel, (x,), {"axis": axis, "mode": mode, "cval": cval, "dtype": dtype}, out)
