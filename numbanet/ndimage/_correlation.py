"""Correlation and convolution. Few weights are summed directly, and many are left to `conv`, which has the FFT."""

import math
from collections.abc import Sequence

import numpy as np

from .. import conv, pad, permute
from .._core.arrays import FLOAT32, FLOAT64, is_float
from .._core.casts import float_dtypes
from .._core.enums import PaddingMode
from .._core.graph import Value, as_operand
from .._core.options import read_number
from .._core.sizes import is_below, is_empty
from .._ops import filters
from .._ops.elementwise.universal import cast
from .._ops.filters.reading import result_dtype
from .._ops.filters.stencils import read_stencil
from .._primitives.filtering.cells import float_dtype
from .._primitives.filtering.problems import Window
from ._arguments import Array, Axes, Number, Output, PerAxis, one_axis, read_output

# So many taps take as long as the FFT, by the dtype of the sums: along the last one, two or three axes, or others.
_MOST_DIRECT_TAPS = {FLOAT32: (80, 160, 384, 256), FLOAT64: (50, 100, 256, 160)}
_BARE_FORMATS = {1: "W", 2: "HW", 3: "DHW"}


def _cast(x: Array, dtype: np.dtype) -> Array:
    return x if x.dtype == dtype else cast(x, dtype.name)


def _conv(x: Array, weights: Array, windows: Sequence[Window], fill: float, out: np.ndarray | None) -> Array:
    """`out` is only for an array whose axes are all filtered."""
    widths, mode = [(w.before, w.kernel - 1 - w.before) for w in windows], windows[0].mode
    if any(window.mode != mode for window in windows) or (mode is PaddingMode.CONSTANT and fill != 0):
        for window, pair in zip(windows, widths):
            x = pad(x, [pair if axis == window.axis else (0, 0) for axis in range(x.ndim)], window.mode, value=fill)
        widths, mode = [(0, 0)] * len(windows), PaddingMode.CONSTANT
    weights, filtered = weights.reshape([window.kernel for window in windows]), [window.axis for window in windows]
    if len(windows) == x.ndim:
        return conv(x, weights, padding=tuple(widths), padding_mode=mode, data_format=_BARE_FORMATS[x.ndim], out=out)
    order = [axis for axis in range(x.ndim) if axis not in filtered] + filtered
    is_in_order = order == sorted(order)
    x = x if is_in_order else permute(x, order)
    batch, spatial = x.shape[: -len(windows)], x.shape[-len(windows) :]
    y = conv(x.reshape(math.prod(batch), 1, *spatial), weights[None, None], padding=tuple(widths), padding_mode=mode)
    y = y.reshape(*batch, *y.shape[2:])
    return y if is_in_order else permute(y, np.argsort(order).tolist())


def _most_direct_taps(windows: Sequence[Window], ndim: int, dtype: np.dtype) -> int:
    are_last = windows[0].axis == ndim - len(windows)
    return _MOST_DIRECT_TAPS[dtype][len(windows) - 1 if are_last else -1]


def _correlate(
    x: Array,
    weights: Array,
    is_reversed: bool,
    skips_zeros: bool,
    output: Output,
    mode: object,
    cval: Number,
    origin: object,
    axes: Axes,
) -> Array:
    weights, (dtype, out), sums = as_operand("weights", weights), read_output(output), None
    few = _MOST_DIRECT_TAPS[FLOAT64][weights.ndim > 1]  # spares a call with a small kernel the reading below
    if is_below(few, weights.size) and not is_empty((x := as_operand("input", x)).shape):
        windows = read_stencil(x, "weights", weights, origin=origin, axes=axes, mode=mode, is_reversed=is_reversed)
        long, result = [window for window in windows if window.kernel > 1], result_dtype(x, dtype)
        computed, fill = float_dtype(x.dtype, result), read_number("cval", cval)
        is_known = not isinstance(weights, Value)
        taps = np.count_nonzero(weights) if skips_zeros and is_known else weights.size
        if taps > _most_direct_taps(long, x.ndim, computed):
            if not (is_float(x.dtype) or is_float(result)):
                computed = FLOAT64  # so many roundings in float32 would cut a whole sum to the number before
            may_spread_nan = skips_zeros and (not is_known or taps < weights.size)
            is_final = computed == result and len(long) == x.ndim and not may_spread_nan
            is_converted = float_dtypes("input", x.dtype)[1] == computed and not fill  # as `conv` reads it
            cells, kernel = x if is_converted else _cast(x, computed), np.flip(weights) if is_reversed else weights
            sums = _conv(cells, kernel, long, fill, out if is_final else None)
            if is_final:
                return sums
    return filters.correlate(x, weights, is_reversed, skips_zeros, origin, axes, mode, cval, dtype, sums, out)


def correlate(
    input: Array,
    weights: Array,
    output: Output = None,
    mode: PerAxis[str] = "reflect",
    cval: Number = 0.0,
    origin: PerAxis[int] = 0,
    *,
    axes: Axes = None,
) -> Array:
    """Each cell becomes the sum of its neighbours times `weights`. A weight of 0 costs nothing, and hides a NaN.

    Shapes: `weights` has an axis for each filtered axis of `input`, whose shape the result has.
    Raises: ValueError for other `weights`, a window over more than three axes, an unknown mode, or an origin outside
        the window. TypeError for complex data.
    """
    return _correlate(input, weights, False, True, output, mode, cval, origin, axes)


def convolve(
    input: Array,
    weights: Array,
    output: Output = None,
    mode: PerAxis[str] = "reflect",
    cval: Number = 0.0,
    origin: PerAxis[int] = 0,
    *,
    axes: Axes = None,
) -> Array:
    """`correlate` with the weights, and their centre, mirrored along every axis.

    Shapes: As in `correlate`.
    Raises: ValueError and TypeError as `correlate` does.
    """
    return _correlate(input, weights, True, True, output, mode, cval, origin, axes)


def correlate1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: Number = 0.0,
    origin: int = 0,
) -> Array:
    """`correlate` along one axis. As in SciPy, NaN comes through a weight of 0 here.

    Shapes: `weights` has one axis, and the result has the shape of `input`.
    Raises: ValueError and TypeError as `correlate` does.
    """
    return _correlate(input, weights, False, False, output, mode, cval, origin, one_axis(axis))


def convolve1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: Number = 0.0,
    origin: int = 0,
) -> Array:
    """`convolve` along one axis. As in SciPy, NaN comes through a weight of 0 here.

    Shapes: `weights` has one axis, and the result has the shape of `input`.
    Raises: ValueError and TypeError as `correlate` does.
    """
    return _correlate(input, weights, True, False, output, mode, cval, origin, one_axis(axis))
