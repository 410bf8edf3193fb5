"""Operators that tell or change a shape or a dtype, and leave the cells in their order."""

import math

import numpy as np

from ..._core.options import read_axis
from ..._core.sizes import are_equal, is_open
from .._arguments import known, known_axes, known_shape, known_sizes
from .._assumptions import are_same, fixed, is_at_least
from .._operators import operator
from .._reading.files import dtype_of
from .._values import Value, expanded, from_cells, in_dtype, integer, reshaped


@operator("Identity")
def identity(x: Value) -> Value:
    return x


@operator("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return in_dtype(x, dtype_of("the result", to))  # the other attributes concern 8-bit floats


@operator("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return in_dtype(x, like.dtype)


@operator("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return from_cells(x.shape[start:end], np.dtype(np.int64))


@operator("Size")
def size_of(x: Value) -> Value:
    return integer(x.size)


@operator("Reshape")
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = known_sizes(shape)
    for axis, size in enumerate(sizes):
        if axis >= x.ndim or not are_equal(size, x.shape[axis]):
            sizes[axis] = size if is_at_least(size, int(not allowzero)) else fixed(size) or x.shape[axis]
    missing = [axis for axis, size in enumerate(sizes) if not is_open(size) and size < 0]
    if missing:
        others = math.prod(size for axis, size in enumerate(sizes) if axis != missing[0])
        if missing[1:] or sizes[missing[0]] != -1 or are_same(others, 0):
            raise ValueError(f"cannot reshape an array of shape {x.shape} into shape {sizes}")
        sizes[missing[0]] = x.size // others
    elif is_open(*x.shape) and not is_open(*sizes[1:]) and not are_equal(math.prod(sizes), x.size):
        x.shape = (*x.shape[:1], *map(fixed, x.shape[1:]))  # they were open only in name
    return reshaped(x, sizes)


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.ndim else read_axis("axis", axis, x.ndim)
    return reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Value, axes: Value = None) -> Value:
    if axes is None or (isinstance(axes, list) and not axes):  # an empty attribute takes all, an empty input none
        axes = [axis for axis, size in enumerate(x.shape) if are_same(size, 1)]
    axes = known_axes(axes, x.ndim)
    if not all(are_same(x.shape[axis], 1) for axis in axes):
        raise ValueError(f"axes is {axes}, but only an axis of size 1 can be squeezed out of shape {x.shape}")
    return reshaped(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@operator("Unsqueeze")
def unsqueeze(x: Value, axes: Value) -> Value:
    ndim, sizes = x.ndim + len(known(axes)), iter(x.shape)
    axes = known_axes(axes, ndim)
    return reshaped(x, [1 if axis in axes else next(sizes) for axis in range(ndim)])


@operator("Expand")
def expand(x: Value, shape: Value) -> Value:
    sizes = known_shape("shape", shape)
    ndim, result = max(x.ndim, len(sizes)), []
    for own, size in zip(*[(1,) * (ndim - len(each)) + each for each in (x.shape, sizes)]):
        if are_equal(own, 1) or are_equal(size, 1) or are_same(own, size):
            result.append(size if are_equal(own, 1) else own)
        elif are_same(own, 1) or are_same(size, 1):
            result.append(size if are_same(own, 1) else own)
        else:
            raise ValueError(f"an array of shape {x.shape} cannot be expanded by {list(sizes)}")
    return expanded(x, known_shape("shape", result, x.dtype.itemsize))
