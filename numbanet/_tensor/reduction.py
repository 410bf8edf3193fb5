"""`reduce` and `reduce_backward`."""

import math
from typing import Any

import numpy as np

from .._core.calls import call
from .._core.casts import as_float, cast
from .._core.dispatch import lookup, register
from .._core.enums import ReduceMode
from .._core.options import is_integer, is_sequence, read_axis, read_enum, read_flag, read_number
from .._core.program import Program
from .._core.tensors import Tensor
from .arithmetic import combined, product
from .folding import folded, kept_shape, plain
from .maps import map_broadcast, map_cells
from .promotion import settle_scalars
from .reduction_kernels import fold_rows
from .reduction_modes import REDUCERS, Axes, identity_of

_EXACT_ON_INTEGERS = {ReduceMode.SUM, ReduceMode.PROD, ReduceMode.MAX, ReduceMode.MIN, ReduceMode.ALL}

for _mode, _reducer in REDUCERS.items():
    register("reduce", _mode, fold_rows, _reducer)
    register("reduce_backward", _mode, map_cells, _reducer.slope)


def _read_axes(axis: Any, shape: tuple[int, ...], keepdims: Any) -> tuple[Axes, tuple[int, ...]]:
    """The reduced axes, and the shape of the result."""
    named = range(len(shape)) if axis is None else axis if is_sequence(axis) else [axis]
    axes = tuple(sorted(read_axis("axis", entry, len(shape)) for entry in named))
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis is {axis!r}, but must name no axis twice")
    if read_flag("keepdims", keepdims):
        return axes, kept_shape(shape, axes)
    return axes, tuple(size for number, size in enumerate(shape) if number not in axes)


def _plan_reduce(program: Program, x: Tensor, *, mode: Any, axis: Any, keepdims: Any, coeff: Any) -> Tensor:
    mode, factor = read_enum("mode", mode, ReduceMode), read_number("coeff", coeff)
    axes, shape = _read_axes(axis, x.shape, keepdims)
    program.describe("reduce", mode)
    kernel, reducer = lookup("reduce", mode)
    dtype = None
    if x.dtype.kind not in "biu" or mode not in _EXACT_ON_INTEGERS:
        x, dtype = as_float("x", x)
    identity = identity_of(reducer.fold.combine, np.dtype(bool) if mode is ReduceMode.ALL else x.dtype)
    if mode is ReduceMode.ALL:
        dtype = computed = np.dtype(bool)
    elif dtype is None:
        dtype = computed = identity.dtype if mode in (ReduceMode.SUM, ReduceMode.PROD) else x.dtype
    else:
        computed = x.dtype
    fused_factor = factor if computed.kind == "f" and factor != 1 else None
    if math.prod(shape) == x.size and reducer.fold.term is plain and mode is not ReduceMode.LOG_SUM and factor == 1:
        y = x  # each result stands for one element, and equals it
    else:
        y = folded(x, axes, reducer.fold, identity, computed, reducer.shift(x, axes), fused_factor, kernel)
    y = cast(y, dtype).at(0, shape)
    if factor != 1 and fused_factor is None:
        _, scalar = settle_scalars([y, int(coeff) if is_integer(coeff) else factor])
        y = combined(product, [y, program.constant(scalar)])
    return y


def _plan_reduce_backward(
    program: Program, x: Tensor, dy: Tensor, *, mode: Any, axis: Any, keepdims: Any, coeff: Any
) -> Tensor:
    mode, factor = read_enum("mode", mode, ReduceMode), read_number("coeff", coeff)
    axes, shape = _read_axes(axis, x.shape, keepdims)
    if dy.shape != shape:
        raise ValueError(f"dy has shape {dy.shape}, but this reduction of x {x.shape} has shape {shape}")
    program.describe("reduce_backward", mode)
    kernel, slope = lookup("reduce_backward", mode)
    x, dtype = as_float("x", x)
    dy = cast(dy, x.dtype, "dy").at(0, kept_shape(x.shape, axes))
    if mode is ReduceMode.MEAN and x.size:
        factor /= x.size // dy.size
    if factor != 1:
        dy = combined(product, [dy, program.constant(factor, x.dtype)])
    formula, inputs = slope(x, axes)
    return cast(map_broadcast(formula, [dy, *inputs], x.dtype, x.shape, kernel), dtype)


def reduce(
    x: Any, mode: Any, axis: Any = None, *, keepdims: bool = False, coeff: float = 1, out: np.ndarray | None = None
) -> np.ndarray:
    """`coeff` times the reduction of `x` over one axis, several or (by default) all. `mode` is a `ReduceMode`."""
    return call(_plan_reduce, (x,), {"mode": mode, "axis": axis, "keepdims": keepdims, "coeff": coeff}, out)


def reduce_backward(
    x: Any,
    dy: Any,
    mode: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
    coeff: float = 1,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The gradient of `reduce` with respect to `x`. Tied maxima and minima share it equally."""
    return call(_plan_reduce_backward, (x, dy), {"mode": mode, "axis": axis, "keepdims": keepdims, "coeff": coeff}, out)
