"""NumPy's functions that rearrange, join and split stand-ins."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .._core.errors import untraceable
from .._core.graph import Value
from .._core.options import is_sequence
from .._core.sizes import Shape, are_equal, differ, is_open
from .._ops.movement import gathering, views
from .._ops.movement.concatenation import concat
from .functions import numpy_function

Axis = int | Sequence[int]

for _name in ("shape", "ndim", "size"):
    numpy_function(_name)(lambda a, *, _name=_name: getattr(a, _name))
numpy_function("broadcast_to")(lambda array, shape: views.broadcast_to(array, shape))


@numpy_function()
def reshape(a: Any, shape: int | Sequence[int]) -> Any:
    y = views.reshape(a, tuple(shape) if is_sequence(shape) else (shape,))  # type: ignore[arg-type]
    return a if are_equal(y.shape, a.shape) else y


@numpy_function()
def ravel(a: Any) -> Any:
    return reshape(a, -1)


@numpy_function()
def transpose(a: Any, axes: Sequence[int] | None = None) -> Any:
    return views.permute(a, axes)


@numpy_function()
def moveaxis(a: Any, source: Axis, destination: Axis) -> Any:
    moved = dict(zip(normalize_axis_tuple(destination, a.ndim), normalize_axis_tuple(source, a.ndim), strict=True))
    others = (axis for axis in range(a.ndim) if axis not in moved.values())
    return transpose(a, [moved[axis] if axis in moved else next(others) for axis in range(a.ndim)])


@numpy_function()
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    order, first, second = list(range(a.ndim)), *(normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return transpose(a, order)


@numpy_function()
def squeeze(a: Any, axis: Axis | None = None) -> Any:
    if axis is None and is_open(*a.shape):
        raise untraceable("squeeze without an axis", "an open size may be 1 or not. Name the axes")
    axes = [i for i, size in enumerate(a.shape) if size == 1] if axis is None else normalize_axis_tuple(axis, a.ndim)
    if any(differ(a.shape[each], 1) for each in axes):
        raise ValueError(f"axis is {axis}, but only an axis of size 1 can be squeezed out of shape {a.shape}")
    return reshape(a, [size for each, size in enumerate(a.shape) if each not in axes])


@numpy_function()
def expand_dims(a: Any, axis: Axis) -> Any:
    ndim, sizes = a.ndim + np.size(axis), iter(a.shape)
    return reshape(a, [1 if each in normalize_axis_tuple(axis, ndim) else next(sizes) for each in range(ndim)])


@numpy_function()
def flip(m: Any, axis: Axis | None = None) -> Any:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return views.strided_slice(m, [slice(None, None, -1 if each in axes else 1) for each in range(m.ndim)])


@numpy_function()
def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Any:
    return concat(list(arrays), axis)


@numpy_function()
def stack(arrays: Sequence[Any], axis: int = 0) -> Any:
    shapes: list[Shape] = [np.shape(x) for x in arrays]
    if any(differ(shape, shapes[0]) for shape in shapes):
        raise ValueError(f"arrays of shapes {shapes} cannot be stacked: all must have the same")
    return concat([np.expand_dims(x, axis) for x in arrays], axis)


@numpy_function()
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    axis = normalize_axis_index(axis, ary.ndim)
    before, size, after = ary.shape[:axis], ary.shape[axis], ary.shape[axis + 1 :]
    if is_sequence(indices_or_sections):
        ends = itertools.pairwise([None, *indices_or_sections, None])
        return [ary[(slice(None),) * axis + (slice(*part),)] for part in ends]
    count = int(indices_or_sections)
    if count < 1 or differ(size % count, 0):
        raise ValueError(f"an axis of {size} cells cannot be split into {count} equal parts")
    parts = reshape(ary, (*before, count, size // count, *after))  # which refuses an open size that does not divide
    return [parts[(slice(None),) * axis + (index,)] for index in range(count)]


@numpy_function()
def take(a: Any, indices: Any, axis: int | None = None) -> Any:
    if axis is None or not np.ndim(a):
        a, axis = np.ravel(a), axis or 0
    axis = normalize_axis_index(axis, np.ndim(a))
    if not isinstance(indices, Value):
        indices, size = np.asarray(indices, None if np.size(indices) else np.intp), np.shape(a)[axis]
        if not is_open(size) and indices.dtype.kind in "iu" and ((indices < -size) | (indices >= size)).any():
            raise IndexError(f"an index is out of bounds for axis {axis} with size {size}")
    return gathering.take(a, indices, axis)
