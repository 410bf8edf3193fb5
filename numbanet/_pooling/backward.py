"""The gradient of pooling: a maximum's goes to the cell that won, and an average's is a separable linear map."""

import math
from typing import Any

import numpy as np

from .._core.casts import cast, float_dtypes
from .._core.dispatch import lookup, register
from .._core.enums import DataFormat
from .._core.program import Program
from .._core.tensors import Tensor
from .._core.windows import Axis, ceil_div
from .._runtime.memory import require_memory
from .._separable import Taps, apply_taps, mix_axes
from .._tensor.arithmetic import product
from .._tensor.maps import map_broadcast
from .._tensor.promotion import summable
from .folds import Cells, Fold
from .forward import comparable, fold_windows, position_dtype
from .geometry import MAX_MODES, MODES, Pooling, Windows, read_pooling
from .routing import plan_routes, route_to_maxima

for _mode in MODES:
    register("pool_backward", _mode, route_to_maxima if _mode in MAX_MODES else mix_axes, data_formats=DataFormat)


def _max_gradient(kernel: Any, x: Tensor, dy: Tensor, indices: Tensor | None, pooling: Pooling) -> Tensor:
    if indices is None:
        indices = x.program.tensor(dy.shape, position_dtype(pooling))
        fold_windows(comparable(x)[0], Cells(None, indices), pooling)
    elif indices.dtype.kind in "iu":
        indices = cast(indices, np.int64)
    else:
        raise TypeError(f"indices has dtype {indices.dtype}, but it must hold integers")
    overlapping = math.prod(min(axis.outputs, axis.kernel, ceil_div(axis.span, axis.stride)) for axis in pooling.axes)
    return plan_routes(kernel, summable(dy, overlapping), indices, pooling).reshape(x.shape)


def _windows_over_each_cell(axis: Axis, windows: Windows) -> Taps:
    """The outputs o with o·stride + t·dilation = cell + before for some tap t. They are evenly spaced."""
    require_memory(64 * axis.size, f"a table of {axis.size:,} cells")
    padded, common = np.arange(axis.size) + axis.before, math.gcd(axis.stride, axis.dilation)
    low, high = np.maximum(-((axis.span - 1 - padded) // axis.stride), 0), padded // axis.stride
    step = axis.dilation // common
    if step > 1:
        residue = (padded // common).astype(object) * pow(axis.stride // common, -1, step) % step
        low += (residue.astype(np.int64) - low) % step
    count = np.maximum((np.minimum(high, axis.outputs - 1) - low) // step + 1, 0) * (padded % common == 0)
    first = np.minimum(low, axis.outputs - 1)
    return Taps(axis.outputs, first, count, step, 1 / windows.divisor, first)


def _average_gradient(kernel: Any, x: Tensor, dy: Tensor, pooling: Pooling) -> Tensor:
    layout = pooling.layout
    if pooling.is_global:
        factors = dy.reshape(layout.planes, 1, layout.run), x.program.constant(1 / layout.pixels, dy.dtype)
        return map_broadcast(product, factors, dy.dtype, (layout.planes, layout.pixels, layout.run)).reshape(x.shape)
    axes = list(map(_windows_over_each_cell, pooling.axes, pooling.windows))
    return apply_taps(kernel, dy, layout, axes).reshape(x.shape)


def plan_pool_backward(program: Program, x: Tensor, dy: Tensor, indices: Tensor | None, **window: Any) -> Tensor:
    pooling = read_pooling(x.shape, **window)
    for name, array in (("dy", dy), ("indices", indices)):
        if array is not None and array.shape != pooling.out_shape:
            raise ValueError(f"{name} has shape {array.shape}, but pooling x gives shape {pooling.out_shape}")
    if pooling.fold is Fold.SUM and indices is not None:
        raise ValueError(f"indices are for max pooling, but mode is {pooling.mode.name.lower()}")
    program.describe("pool_backward", pooling.mode)
    computed, returned = float_dtypes("x", x.dtype)
    kernel, dy = lookup("pool_backward", pooling.mode, pooling.layout.format).kernel, cast(dy, computed, "dy")
    if pooling.fold is Fold.SUM:
        return cast(_average_gradient(kernel, x, dy, pooling), returned)
    return cast(_max_gradient(kernel, x, dy, indices, pooling), returned)
