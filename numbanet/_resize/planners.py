"""Planners of `resize` and `resize_backward`."""

import math
from typing import Any

from .._core.casts import as_float, cast
from .._core.dispatch import lookup, register
from .._core.enums import DataFormat, ResizeMethod
from .._core.layouts import Layout, read_layout
from .._core.options import read_shape
from .._core.program import Program
from .._core.tensors import Tensor
from .._runtime.memory import require_memory
from .._separable import Taps, apply_taps, mix_axes, taps_from_entries
from .extrapolation import extrapolate
from .sampling import read_sampling, read_scalings
from .weights import METHODS, entries, inside

for _method in METHODS:
    register("resize", _method, mix_axes, data_formats=DataFormat)
    register("resize_backward", _method, mix_axes, data_formats=DataFormat)


def _apply(operation: str, method: ResizeMethod, x: Tensor, layout: Layout, axes: list[Taps]) -> Tensor:
    x.program.describe(operation, method)
    y = apply_taps(lookup(operation, method, layout.format).kernel, x, layout, axes)
    return y.reshape(layout._replace(spatial=tuple(taps.outputs for taps in axes)).shape)


def _require_result(shape: tuple[int, ...], like: Tensor) -> None:
    """Refuse a result that cannot exist before its tables are worked out, which can take seconds."""
    require_memory(math.prod(shape) * like.dtype.itemsize, f"an array of shape {shape}")


def plan_resize(program: Program, x: Tensor, *, size: Any, scale: Any, **options: Any) -> Tensor:
    if (size is None) == (scale is None):
        raise ValueError(f"exactly one of size and scale must be given, not size={size!r} and scale={scale!r}")
    return plan_resample(program, x, size=size, scale=scale, **options)


def plan_resample(program: Program, x: Tensor, *, size: Any, scale: Any, data_format: Any, **options: Any) -> Tensor:
    layout, sampling = read_layout("x", x.shape, data_format, refuse_three_axes=True), read_sampling(options)
    scalings = read_scalings(layout.spatial, size, scale, options["roi"])
    copies = sampling.method is ResizeMethod.NEAREST and x.dtype.kind != "c"
    x, dtype = (x, x.dtype) if copies else as_float("x", x)
    _require_result(layout._replace(spatial=tuple(axis.outputs for axis in scalings)).shape, x)
    axes = []
    for axis in scalings:
        outputs, cells, weights = entries(axis, sampling)
        axes.append(taps_from_entries((axis.outputs, axis.size), outputs, cells, None if copies else weights))
    y = _apply("resize", sampling.method, x.view(f"u{dtype.itemsize}") if copies else x, layout, axes).view(x.dtype)
    extrapolate(y, [inside(axis, sampling) for axis in scalings], layout.run, sampling.extrapolation_value)
    return cast(y, dtype)


def plan_resize_backward(
    program: Program, dy: Tensor, *, x_shape: Any, scale: Any, data_format: Any, **options: Any
) -> Tensor:
    x_shape, sampling = read_shape("x_shape", x_shape), read_sampling(options)
    given = read_layout("dy", dy.shape, data_format, refuse_three_axes=True)
    if len(x_shape) != dy.ndim or not all(given.spatial):
        raise ValueError(f"dy has shape {dy.shape}, which no resize of x_shape {x_shape} has")
    layout = read_layout("x_shape", x_shape, data_format)
    scalings = read_scalings(layout.spatial, given.spatial if scale is None else None, scale, options["roi"])
    expected = layout._replace(spatial=tuple(axis.outputs for axis in scalings)).shape
    if dy.shape != expected:
        raise ValueError(f"dy has shape {dy.shape}, but the resize of x_shape {x_shape} has shape {expected}")
    dy, dtype = as_float("dy", dy)
    _require_result(x_shape, dy)
    axes = []
    for axis in scalings:
        require_memory(64 * axis.size, f"a table of {axis.size:,} cells")
        outputs, cells, weights = entries(axis, sampling)
        axes.append(taps_from_entries((axis.size, axis.outputs), cells, outputs, weights))
    return cast(_apply("resize_backward", sampling.method, dy, layout, axes), dtype)
