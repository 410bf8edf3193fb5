"""The filters that have no weights among their arguments, and the extremes."""

import warnings

import numpy as np

from .._core.arrays import as_array
from .._core.graph import Value, as_operand
from .._core.options import read_integer
from .._ops import filters
from .._ops.filters.reading import read_axes
from ._arguments import Array, Axes, Number, Output, PerAxis, one_axis, read_output


def gaussian_filter(
    input: Array,
    sigma: PerAxis[Number],
    order: PerAxis[int] = 0,
    output: Output = None,
    mode: PerAxis[str] = "reflect",
    cval: Number = 0.0,
    truncate: Number = 4.0,
    *,
    radius: PerAxis[int | None] = None,
    axes: Axes = None,
) -> Array:
    """Blur with a bell curve, or with its derivative of `order`, that ends at `radius` or else at `truncate` sigmas.

    The weights are e^(-i²/2σ²), divided by their sum.

    Shapes: The result has the shape of `input`.
    Raises: ValueError for a negative `sigma`, `order` or `radius`, or an unknown mode. TypeError for complex data.
    """
    dtype, out = read_output(output)
    return filters.gaussian_filter(input, sigma, order, truncate, radius, axes, mode, cval, dtype, out)


def gaussian_filter1d(
    input: Array,
    sigma: Number,
    axis: int = -1,
    order: int = 0,
    output: Output = None,
    mode: str = "reflect",
    cval: Number = 0.0,
    truncate: Number = 4.0,
    *,
    radius: int | None = None,
) -> Array:
    """`gaussian_filter` along one axis.

    Shapes: The result has the shape of `input`.
    Raises: ValueError and TypeError as `gaussian_filter` does.
    """
    return gaussian_filter(input, sigma, order, output, mode, cval, truncate, radius=radius, axes=one_axis(axis))


def uniform_filter(
    input: Array,
    size: PerAxis[int] = 3,
    output: Output = None,
    mode: PerAxis[str] = "reflect",
    cval: Number = 0.0,
    origin: PerAxis[int] = 0,
    *,
    axes: Axes = None,
) -> Array:
    """The mean of each box. A NaN or a huge value touches only the boxes that hold it.

    Shapes: The result has the shape of `input`.
    Raises: ValueError for an unknown mode, or an origin outside the window. TypeError for complex data.
    """
    dtype, out = read_output(output)
    return filters.uniform_filter(input, size, origin, axes, mode, cval, dtype, out)


def uniform_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: Number = 0.0,
    origin: int = 0,
) -> Array:
    """`uniform_filter` along one axis.

    Shapes: The result has the shape of `input`.
    Raises: ValueError and TypeError as `uniform_filter` does.
    """
    return uniform_filter(input, read_integer("size", size, 1), output, mode, cval, origin, axes=one_axis(axis))


def _extreme(
    is_maximum: bool,
    x: Array,
    size: object,
    footprint: Array,
    output: Output,
    mode: object,
    cval: Number,
    origin: object,
    axes: Axes,
) -> Array:
    if footprint is not None:
        if size is not None:
            warnings.warn("size is ignored, since footprint is given", UserWarning, stacklevel=3)
        size = None
        if not isinstance(footprint, Value):
            x, footprint = as_operand("input", x), as_array("footprint", footprint)
            if 0 < np.count_nonzero(footprint) == footprint.size and footprint.ndim == len(read_axes(axes, x.ndim)):
                size, footprint = footprint.shape, None
    dtype, out = read_output(output)
    return filters.extreme_filter(x, is_maximum, size, origin, axes, mode, cval, dtype, footprint, out)


def maximum_filter(
    input: Array,
    size: PerAxis[int] | None = None,
    footprint: Array = None,
    output: Output = None,
    mode: PerAxis[str] = "reflect",
    cval: Number = 0.0,
    origin: PerAxis[int] = 0,
    *,
    axes: Axes = None,
) -> Array:
    """The largest cell of each box, or of those where `footprint` is not 0; NaN, if one of them is.

    Shapes: `footprint` has an axis for each filtered axis of `input`, whose shape the result has.
    Raises: ValueError for an unknown mode, or an origin outside the window. TypeError for complex data, or with neither
        `size` nor `footprint`.
    """
    return _extreme(True, input, size, footprint, output, mode, cval, origin, axes)


def minimum_filter(
    input: Array,
    size: PerAxis[int] | None = None,
    footprint: Array = None,
    output: Output = None,
    mode: PerAxis[str] = "reflect",
    cval: Number = 0.0,
    origin: PerAxis[int] = 0,
    *,
    axes: Axes = None,
) -> Array:
    """The smallest cell of each box, or of those where `footprint` is not 0; NaN, if one of them is.

    Shapes: `footprint` has an axis for each filtered axis of `input`, whose shape the result has.
    Raises: ValueError for an unknown mode, or an origin outside the window. TypeError for complex data, or with neither
        `size` nor `footprint`.
    """
    return _extreme(False, input, size, footprint, output, mode, cval, origin, axes)


def maximum_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: Number = 0.0,
    origin: int = 0,
) -> Array:
    """`maximum_filter` along one axis.

    Shapes: The result has the shape of `input`.
    Raises: ValueError for an unknown mode, or an origin outside the window. TypeError for complex data.
    """
    return _extreme(True, input, read_integer("size", size, 1), None, output, mode, cval, origin, one_axis(axis))


def minimum_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: Number = 0.0,
    origin: int = 0,
) -> Array:
    """`minimum_filter` along one axis.

    Shapes: The result has the shape of `input`.
    Raises: ValueError for an unknown mode, or an origin outside the window. TypeError for complex data.
    """
    return _extreme(False, input, read_integer("size", size, 1), None, output, mode, cval, origin, one_axis(axis))


def sobel(
    input: Array, axis: int = -1, output: Output = None, mode: PerAxis[str] = "reflect", cval: Number = 0.0
) -> Array:
    """Correlate with [-1, 0, 1] along `axis`, and with [1, 2, 1] along every other.

    Shapes: The result has the shape of `input`.
    Raises: ValueError for an axis out of range, or an unknown mode. TypeError for complex data.
    """
    dtype, out = read_output(output)
    return filters.sobel(input, axis, mode, cval, dtype, out)


def laplace(
    input: Array, output: Output = None, mode: PerAxis[str] = "reflect", cval: Number = 0.0, *, axes: Axes = None
) -> Array:
    """The sum of the second differences along the axes.

    Shapes: The result has the shape of `input`.
    Raises: ValueError for an axis out of range, or an unknown mode. TypeError for complex data.
    """
    dtype, out = read_output(output)
    return filters.laplace(input, axes, mode, cval, dtype, out)
