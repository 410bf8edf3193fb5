"""`reduce` and `reduce_backward`."""

from typing import Any

import numpy as np

from .._core.calls import call
from .._core.casts import as_float, cast, float_dtypes
from .._core.dispatch import Key, offer
from .._core.enums import ReduceMode
from .._core.operation import Arguments, Axes, Reading, declare
from .._core.options import is_integer, is_sequence, read_axis, read_enum, read_flag, read_number
from .._core.samples import Arrays, Sample
from .._core.sizes import Shape, differ
from .._core.tensors import Form, Operand, Tensor
from .._primitives.folds.modes import REDUCERS, reduced, reduction_dtypes
from .._primitives.folds.passes import FOLDS, kept_shape
from .._primitives.map.cells import MAP, map_broadcast
from .._primitives.map.fusion import converted, mapped
from .._primitives.map.operators import product
from .._primitives.map.promotion import settle_scalars

offer("reduce", *FOLDS, modes=REDUCERS)
offer("reduce_backward", MAP, modes=REDUCERS)


def _read_axes(axis: Any, shape: Shape, keepdims: Any) -> tuple[tuple[int, ...], Shape]:
    """The reduced axes, and the shape of the result."""
    named = range(len(shape)) if axis is None else axis if is_sequence(axis) else [axis]
    axes = tuple(sorted(read_axis("axis", entry, len(shape)) for entry in named))
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis is {axis!r}, but must name no axis twice")
    if read_flag("keepdims", keepdims):
        return axes, kept_shape(shape, axes)
    return axes, tuple(size for number, size in enumerate(shape) if number not in axes)


def _read_reduce(x: Form, *, mode: Any, axis: Any, keepdims: Any, coeff: Any) -> Reading:
    mode, factor = read_enum("mode", mode, ReduceMode), read_number("coeff", coeff)
    (axes, shape), dtype, after = _read_axes(axis, x.shape, keepdims), reduction_dtypes(mode, x.dtype)[1], None
    if factor != 1 and dtype.kind in "biu":  # the product then has NumPy's dtype
        _, after = settle_scalars([np.zeros((), dtype), int(coeff) if is_integer(coeff) else factor])
        dtype, factor = after.dtype, 1
    return Reading(Form(shape, dtype), mode, mode=mode, axes=axes, shape=shape, factor=factor, after=after)


def _plan_reduce(
    key: Key,
    x: Tensor,
    *,
    mode: ReduceMode,
    axes: tuple[int, ...],
    shape: Shape,
    factor: float,
    after: np.ndarray | None,
) -> Operand:
    y = reduced(x, mode, axes, factor).at(0, shape)
    return y if after is None else mapped(product, [converted(y, after.dtype), x.program.constant(after)], after.dtype)


def _read_backward(x: Form, dy: Form, *, mode: Any, axis: Any, keepdims: Any, coeff: Any) -> Reading:
    mode, factor = read_enum("mode", mode, ReduceMode), read_number("coeff", coeff)
    axes, shape = _read_axes(axis, x.shape, keepdims)
    if differ(dy.shape, shape):
        raise ValueError(f"dy has shape {dy.shape}, but this reduction of x {x.shape} has shape {shape}")
    return Reading(Form(x.shape, float_dtypes("x", x.dtype)[1]), mode, mode=mode, axes=axes, factor=factor)


def _plan_backward(
    key: Key, x: Tensor, dy: Tensor, *, mode: ReduceMode, axes: tuple[int, ...], factor: float
) -> Tensor:
    x, dtype = as_float("x", x)
    dy = cast(dy, x.dtype, "dy").at(0, kept_shape(x.shape, axes))
    if mode is ReduceMode.MEAN and x.size:
        factor /= x.size // dy.size
    if factor != 1:
        dy = map_broadcast(product, [dy, x.program.constant(factor, x.dtype)], x.dtype)
    formula, inputs = REDUCERS[mode].slope(x, axes)
    return cast(map_broadcast(formula, [dy, *inputs], x.dtype, x.shape), dtype)


def _gradient(dy: Any, y: Any, *, x: Any, **options: Any) -> Arguments:
    return {"x": reduce_backward(x, dy, **options)}


def _sample(a: Arrays) -> dict[str, object]:
    """The innermost axis has a kernel of its own, so some problems take that."""
    return {"x": a.x(), "axis": 1 if a.problem.stride == 1 else -1}


@declare("x", _read_reduce, _plan_reduce, sample=Sample(_sample, "mode"), gradient=_gradient, axes=Axes("axis"))
def reduce(
    x: Any, mode: Any, axis: Any = None, *, keepdims: bool = False, coeff: float = 1, out: np.ndarray | None = None
) -> np.ndarray:
    """`coeff` times the reduction of `x` over one axis, several or (by default) all. `mode` is a `ReduceMode`.

    Shapes: The result has the shape of `x` without `axis`, or under `keepdims` with a size of 1 there.
    Raises: ValueError for an unknown mode, or an axis that is out of range or named twice.
    """
    return call(reduce, (x,), {"mode": mode, "axis": axis, "keepdims": keepdims, "coeff": coeff}, out)


@declare("x dy", _read_backward, _plan_backward, sample=Sample(_sample, "mode", reduce))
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
    """The gradient of `reduce` with respect to `x`. Tied maxima and minima share it equally.

    It is coeff·dy times the slope of the reduction: 1 for a sum, 1/n for a mean, x/y for L2, and so on.

    Shapes: `dy` has the shape of the forward result, and the gradient has that of `x`.
    Raises: ValueError as `reduce` does, or if `dy` has another shape.
    """
    return call(reduce_backward, (x, dy), {"mode": mode, "axis": axis, "keepdims": keepdims, "coeff": coeff}, out)
