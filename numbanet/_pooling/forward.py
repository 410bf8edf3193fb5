"""Planners of `pool` and `global_pool`."""

from typing import Any

import numpy as np

from .._core.casts import as_float, cast
from .._core.dispatch import lookup, register
from .._core.enums import DataFormat, ReduceMode
from .._core.layouts import Layout, read_layout
from .._core.options import read_flag
from .._core.program import Program
from .._core.tensors import Tensor
from .._tensor.promotion import summable
from .._tensor.reduction import reduce
from .._tensor.reduction_kernels import fold_columns
from .across_planes import has_short_rows, plan_across_planes
from .channels_first import fits_lines, plan_channels_first, pool_channels_first
from .channels_last import plan_channels_last, pool_channels_last
from .folds import Cells, Fold
from .geometry import MAX_MODES, MODES, Pooling, read_mode, read_pooling
from .small_planes import has_small_planes, plan_small_planes, pool_small_planes
from .strips import fits_strips, plan_strips

for _mode in MODES:
    register("pool", _mode, pool_channels_first, plan_channels_first, data_formats=[DataFormat.NCHW])
    register("pool", _mode, pool_channels_last, plan_channels_last, data_formats=[DataFormat.NHWC])
    _reduction = ReduceMode.MAX if _mode in MAX_MODES else ReduceMode.MEAN
    register("global_pool", _mode, pool_small_planes, _reduction, data_formats=[DataFormat.NCHW])
    register("global_pool", _mode, fold_columns, _reduction, data_formats=[DataFormat.NHWC])


def comparable(x: Tensor) -> tuple[Tensor, np.dtype]:
    """`x` as a maximum reads it, and the dtype of the result: integers and booleans stay as they are."""
    return (x, x.dtype) if x.dtype.kind in "biu" else as_float("x", x)


def position_dtype(pooling: Pooling) -> np.dtype:
    return np.dtype(np.int32 if pooling.layout.pixels < np.iinfo(np.int32).max else np.int64)


def _goes_by_lines(x: Tensor, pooling: Pooling) -> bool:
    return pooling.layout.run == 1 and fits_lines(pooling) and not has_short_rows(x, pooling)


def _longest_sum(x: Tensor, pooling: Pooling) -> int:
    """By lines, a window's rows are added first and then its columns, so it may have several times as many cells."""
    taps, columns = pooling.taps, pooling.axes[-1].kernel
    return max(taps // columns + columns, taps // 8) if _goes_by_lines(x, pooling) else taps


def fold_windows(x: Tensor, y: Cells, pooling: Pooling) -> None:
    if x.size == 0:
        return
    index_dtype = None if y.indices is None else position_dtype(pooling)
    if x.dtype.kind != "f" and pooling.fold is Fold.MAX_OF_NUMBERS:
        pooling = pooling._replace(fold=Fold.MAX)
    if fits_strips(x, y, pooling):
        plan_strips(x, y, pooling)
        return
    if has_short_rows(x, pooling):
        plan_across_planes(x, y, pooling, index_dtype)
        return
    # With one channel the formats are the same, and either kernel will do.
    data_format = DataFormat.NCHW if _goes_by_lines(x, pooling) else DataFormat.NHWC
    kernel, plan_kernel = lookup("pool", pooling.mode, data_format)
    plan_kernel(kernel, x, y, pooling, index_dtype)


def plan_pool(program: Program, x: Tensor, *, return_indices: Any, **window: Any) -> Tensor | tuple[Tensor, Tensor]:
    pooling, return_indices = read_pooling(x.shape, **window), read_flag("return_indices", return_indices)
    if pooling.fold is Fold.SUM and return_indices:
        raise ValueError(f"return_indices is for max pooling, but mode is {pooling.mode.name.lower()}")
    if pooling.is_global and not return_indices and pooling.fold is not Fold.MAX_OF_NUMBERS:
        return _reduce_planes("pool", x, pooling.layout, pooling.mode)
    program.describe("pool", pooling.mode)
    x, dtype = as_float("x", x) if pooling.fold is Fold.SUM else comparable(x)
    if pooling.fold is Fold.SUM and x.size:
        x = summable(x, _longest_sum(x, pooling))
    y = program.tensor(pooling.out_shape, x.dtype)
    indices = program.tensor(pooling.out_shape, np.int64) if return_indices else None
    fold_windows(x, Cells(y, indices), pooling)
    return cast(y, dtype) if indices is None else (cast(y, dtype), indices)


def _reduce_planes(operation: str, x: Tensor, layout: Layout, mode: Any) -> Any:
    first = layout.has_batch + (layout.has_channels and not layout.channels_last)
    kernel, reduction = lookup("global_pool", mode, DataFormat.NCHW if layout.run == 1 else DataFormat.NHWC)
    x.program.describe(operation, mode)
    if has_small_planes(x, layout):
        return plan_small_planes(kernel, x, layout, Fold.MAX if mode in MAX_MODES else Fold.SUM)
    with x.program.undescribed():
        return reduce(x, reduction, range(first, first + layout.rank), keepdims=True)


def plan_global_pool(program: Program, x: Tensor, *, mode: Any, data_format: Any, keepdims: Any) -> Tensor:
    layout = read_layout("x", x.shape, data_format, refuse_three_axes=True)
    y = _reduce_planes("global_pool", x, layout, read_mode(mode))
    return y if read_flag("keepdims", keepdims) else y.reshape(layout._replace(spatial=()).shape)
