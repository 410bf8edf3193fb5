"""Operators that make constants, handle shapes and move data. On constants, NumPy does them."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import numbanet as nn

from .._core.arrays import FLOAT32, is_half, require_numeric
from .._core.options import read_axis
from .._core.sizes import are_equal, is_open
from .._core.windows import ceil_div
from .._runtime.memory import require_memory
from ._operators import (
    Value,
    are_constants,
    choice,
    in_dtype,
    known,
    known_axes,
    known_number,
    known_sizes,
    only,
    operator,
)
from ._reading import dtype_of
from ._sizes import are_same, count_up, expanded, fixed, from_cells, integer, is_at_least, lifted, reshaped


@operator("Constant")
def constant(**attributes: Any) -> np.ndarray:
    if len(attributes) != 1:
        raise ValueError(f"a constant has exactly one value, not {len(attributes)}")
    ((name, value),) = attributes.items()
    array = np.asarray(value, np.float32 if "float" in name else np.int64 if "int" in name else None)
    require_numeric(name, array.dtype)
    return array


def _shape(name: str, value: Value, itemsize: int = 0) -> tuple[int, ...]:
    shape = tuple(known_sizes(value))
    if not all(is_at_least(size, 0) for size in shape):
        raise ValueError(f"{name} must not be negative, but is {list(shape)}")
    if not is_open(*shape):
        require_memory(math.prod(shape) * itemsize, f"a constant of shape {list(shape)}")
    return shape


@operator("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: np.ndarray | None = None) -> Value:
    value = np.zeros((), np.float32) if value is None else value.reshape(())
    return expanded(value, _shape("shape", shape, value.itemsize))


@operator("Range")
def range_of(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    dtype, step = start.dtype, known_number(delta)
    bounds = [only(known_sizes(start)), only(known_sizes(limit)), step]
    if not step:
        raise ValueError("delta must not be 0")
    if all(is_open(number) or float(number).is_integer() for number in bounds):
        first, end, step = (number if is_open(number) else int(number) for number in bounds)
        count = ceil_div(end - first, step)
    else:
        first, end, step = map(fixed, bounds)
        count = math.ceil((end - first) / step)
    shape = _shape("the length", [count if is_at_least(count, 0) else 0], 8)
    if step == 1 and not isinstance(first, float):
        return in_dtype(count_up(shape, first, FLOAT32 if is_half(dtype) else dtype), dtype)
    return in_dtype(count_up(shape) * step + (integer(first) if is_open(first) else first), dtype)


@operator("EyeLike")
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    rows, columns = x.shape
    return in_dtype(count_up((rows, 1), k) == count_up((columns,)), dtype_of("the result", dtype) if dtype else x.dtype)


@operator("Trilu")
def triangle(x: Value, k: Value = None, *, upper: int = 1) -> Value:
    *_, rows, columns = x.shape
    above, k = count_up((columns,)) - count_up((rows, 1)), 0 if k is None else reshaped(k, ())
    return np.where(above >= k if upper else above <= k, x, np.zeros((), x.dtype))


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
    sizes = _shape("shape", shape)
    ndim, result = max(x.ndim, len(sizes)), []
    for own, size in zip(*[(1,) * (ndim - len(each)) + each for each in (x.shape, sizes)]):
        if are_equal(own, 1) or are_equal(size, 1) or are_same(own, size):
            result.append(size if are_equal(own, 1) else own)
        elif are_same(own, 1) or are_same(size, 1):
            result.append(size if are_same(own, 1) else own)
        else:
            raise ValueError(f"an array of shape {x.shape} cannot be expanded by {list(sizes)}")
    return expanded(x, _shape("shape", result, x.dtype.itemsize))


@operator("Tile")
def tile(x: Value, repeats: Value) -> Value:
    counts = _shape("repeats", repeats)
    if len(counts) != x.ndim:
        raise ValueError(f"repeats must hold a number for each of {x.ndim} axes, not {list(counts)}")
    shape = _shape("the result's shape", [count * size for count, size in zip(counts, x.shape)], x.dtype.itemsize)
    spaced = reshaped(x, [each for size in x.shape for each in (1, size)])
    return reshaped(expanded(spaced, tuple(itertools.chain(*zip(counts, x.shape)))), shape)


def sliced(x: Value, parts: Mapping[int, tuple[int, int, int]]) -> Value:
    """Along some axes, (first, count, step) of cells that are all there."""
    shape, slices = list(x.shape), [slice(None)] * x.ndim
    for axis, (first, count, step) in parts.items():
        if step != 1 or not are_equal(count, shape[axis]):
            stop = first + count * step
            shape[axis], slices[axis] = count, slice(first, stop if step > 0 or is_at_least(stop, 0) else None, step)
    if all(part.step is None for part in slices):
        return x
    y = (lifted(x) if is_open(*itertools.chain(*parts.values())) else x)[tuple(slices)]
    if not are_constants(y):
        y.shape = tuple(shape)  # the same, but simpler
    return y


def _clamped(index: int, size: int, low: int, high: int) -> int:
    index = index if is_at_least(index, 0) else index + size
    index = index if is_at_least(index, low) else low
    return index if is_at_least(high, index) else high


@operator("Slice")
def slice_of(x: Value, starts: Value, ends: Value, axes: Value = None, steps: Value = None) -> Value:
    count, parts = len(known_sizes(starts)), {}
    axes = known_axes(list(range(count)) if axes is None else axes, x.ndim)
    bounds = axes, known_sizes(starts), known_sizes(ends), [1] * count if steps is None else known(steps)
    if any(len(numbers) != count for numbers in bounds) or 0 in bounds[3]:
        raise ValueError(f"axes, starts, ends and steps must be equally long, and no step 0, not {bounds}")
    for axis, start, end, step in zip(*bounds):
        size, backwards = x.shape[axis], int(step < 0)
        start, end = _clamped(start, size, 0, size - backwards), _clamped(end, size, -backwards, size - backwards)
        cells = ceil_div(end - start, step)
        parts[axis] = (start, cells, step) if is_at_least(cells, 1) else (0, 0, 1)
    return sliced(x, parts)


@operator("Split")
def split_up(x: Value, split: Value = None, *, axis: int = 0, num_outputs: int = 0, outputs: list[bool]) -> Value:
    axis, count = read_axis("axis", axis, x.ndim), len(outputs)
    if num_outputs not in (0, count):
        raise ValueError(f"num_outputs is {num_outputs}, but the node has {count} outputs")
    size, share = x.shape[axis], ceil_div(x.shape[axis], count)
    ends = [share * part if is_at_least(size, share * part) else size for part in range(count)]
    sizes = known_sizes(split) or [end - start for start, end in itertools.pairwise([*ends, size])]
    if len(sizes) != count or not are_same(sum(sizes), size) or not all(is_at_least(part, 0) for part in sizes):
        raise ValueError(f"split is {sizes}, but must cut an axis of {size} into {count} parts")
    return tuple(sliced(x, {axis: (first, part, 1)}) for first, part in zip([0, *itertools.accumulate(sizes)], sizes))


@operator("Concat")
def concat(*arrays: Value, axis: int) -> Value:
    return np.concatenate(arrays, axis)


@operator("Transpose")
def transpose(x: Value, *, perm: list[int] | None = None) -> Value:
    return np.transpose(x, perm)


_BLOCK_ORDERS = {"DCR": (0, 3, 4, 1, 5, 2), "CRD": (0, 1, 4, 2, 5, 3)}


@operator("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, depth, height, width), order, block = x.shape, choice("mode", mode, _BLOCK_ORDERS), (blocksize, blocksize)
    channels = depth // blocksize**2
    cells = reshaped(x, (batch, *((*block, channels) if mode == "DCR" else (channels, *block)), height, width))
    return reshaped(cells.transpose(order), (batch, channels, height * blocksize, width * blocksize))


@operator("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, channels, height, width), order = x.shape, np.argsort(choice("mode", mode, _BLOCK_ORDERS)).tolist()
    height, width = height // blocksize, width // blocksize
    cells = reshaped(x, (batch, channels, height, blocksize, width, blocksize))
    return reshaped(cells.transpose(order), (batch, channels * blocksize**2, height, width))


@operator("Pad")
def pad(x: Value, pads: Value, value: Value = None, axes: Value = None, *, mode: str = "constant") -> Value:
    pads, axes, widths = known_sizes(pads), known_axes(axes, x.ndim), [(0, 0)] * x.ndim
    if len(pads) != 2 * len(axes):
        raise ValueError(f"pads must hold two numbers for each of {len(axes)} axes, not {pads}")
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        widths[axis] = before, after
    mode = choice("mode", mode, {name: name for name in ("constant", "reflect", "edge", "wrap")})
    x = lifted(x) if is_open(*pads) else x
    if mode != "constant":
        return nn.pad(x, widths, mode)
    value, crops = known_number(value, 0), [[0 if is_at_least(n, 0) else n for n in pair] for pair in widths]
    if not all(is_at_least(size + sum(pair), 0) for size, pair in zip(x.shape, crops)):  # it crops padding too
        added = [[n - crop for n, crop in zip(*pairs)] for pairs in zip(widths, crops)]
        return nn.pad(nn.pad(x, added, value=value), crops)
    return nn.pad(x, widths, value=value)
