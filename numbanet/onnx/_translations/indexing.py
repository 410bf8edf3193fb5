"""Gathers and scatters. A wrong index is a ValueError that names the node."""

import math

import numpy as np

import numbanet as nn

from ..._core.options import read_axis
from ..._core.sizes import Shape, are_equal, is_open
from ..._ops.movement.positions import flat_positions, outside, take_along
from ..._ops.movement.scattering import scatter_by
from .._arguments import choice, known_sizes, only
from .._assumptions import fixed, have_same_shape, is_at_least
from .._operators import operator
from .._values import Value, are_constants, cells_of, count_up, expanded, integer, lifted, reshaped, sliced

_REDUCTIONS = "none", "add", "mul", "max", "min", "mean"


def _require_inside(index: int, size: int, sizes: Shape) -> None:
    if not (is_at_least(index, -size) and is_at_least(size - 1, index)):
        raise ValueError(outside(sizes))


def _positions(indices: Value, sizes: int | Shape, node: str) -> Value:
    """`flat_positions`, which NumPy works out for constants."""
    each = sizes if isinstance(sizes, tuple) else (sizes,)
    if not are_constants(indices) or is_open(*each) or indices.dtype.kind not in "iu":
        return flat_positions(lifted(indices) if is_open(*each) else indices, sizes, node)
    positions = np.zeros((), np.int64)
    for index, size in zip(np.moveaxis(indices, -1, 0) if isinstance(sizes, tuple) else [indices], each):
        for extreme in (index.min(), index.max()) if index.size else ():
            _require_inside(int(extreme), size, each)
        positions = positions * size + np.where(index < 0, index.astype(np.int64) + size, index)
    return np.asarray(positions)


def _rows(x: Value, positions: Value, axis: int) -> Value:
    return (np.take if are_constants(x, positions) else nn.take)(x, positions, axis)


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0, node: str) -> Value:
    axis = read_axis("axis", axis, x.ndim)
    size, cells = x.shape[axis], indices if are_constants(indices) else cells_of(indices)
    if cells is None or cells.size != 1 or indices.dtype.kind not in "iu":
        return _rows(x, _positions(indices, size, node), axis)
    _require_inside(index := cells.item(), size, (size,))
    row = sliced(x, {axis: (index if is_at_least(index, 0) else index + size, 1, 1)})
    return reshaped(row, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0, node: str) -> Value:
    axis = read_axis("axis", axis, x.ndim)
    beside = {each: (0, count, 1) for each, count in enumerate(indices.shape) if each != axis}
    if indices.ndim != x.ndim or not all(is_at_least(x.shape[each], indices.shape[each]) for each in beside):
        raise ValueError(f"indices has shape {indices.shape}, which does not fit the data's {x.shape}")
    return take_along(sliced(x, beside), _positions(indices, x.shape[axis], node), axis)


def _indexed_axes(x: Value, indices: Value, first: int = 0) -> int:
    """The end of the axes of x that the last axis of the indices stands for."""
    if indices.ndim <= first or not first <= (end := first + fixed(indices.shape[-1])) <= x.ndim:
        raise ValueError(f"indices has shape {indices.shape}, which does not fit the data's {x.shape}")
    return end


def _flat(indices: Value, sizes: Shape, node: str) -> Value:
    return _positions(indices, sizes, node) if sizes else count_up(indices.shape[:-1]) * 0


@operator("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0, node: str) -> Value:
    end, batch = _indexed_axes(x, indices, batch_dims), x.shape[:batch_dims]
    if not have_same_shape(indices.shape[:batch_dims], batch):
        raise ValueError(f"the first {batch_dims} axes of indices {indices.shape} and of the data {x.shape} differ")
    positions = _flat(indices, x.shape[batch_dims:end], node)
    if not are_equal(math.prod(batch), 1):
        entries, rows = count_up(batch + (1,) * (positions.ndim - batch_dims)), math.prod(x.shape[batch_dims:end])
        positions = positions + (lifted(entries) if is_open(rows) else entries) * rows
    return _rows(reshaped(x, (math.prod(x.shape[:end]), *x.shape[end:])), positions, 0)


@operator("ScatterElements", "Scatter")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none", node: str
) -> Value:
    axis, reduction = read_axis("axis", axis, x.ndim), choice("reduction", reduction, _REDUCTIONS)
    if indices.ndim != x.ndim:
        raise ValueError(f"indices has shape {indices.shape}, which does not fit the data's {x.shape}")
    return scatter_by(x, _positions(indices, x.shape[axis], node), updates, axis, reduction)


@operator("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none", node: str) -> Value:
    end, reduction = _indexed_axes(x, indices), choice("reduction", reduction, _REDUCTIONS)
    if not have_same_shape(updates.shape, indices.shape[:-1] + x.shape[end:]):
        raise ValueError(f"updates has shape {updates.shape}, which does not fit indices {indices.shape} and {x.shape}")
    positions, width = _flat(indices, x.shape[:end], node), math.prod(x.shape[end:])
    rows, updates = reshaped(x, (math.prod(x.shape[:end]), width)), reshaped(updates, (positions.size, width))
    return reshaped(scatter_by(rows, reshaped(positions, (positions.size,)), updates, 0, reduction), x.shape)


def _from_zero(indices: Value, size: int, node: str) -> Value:
    """Checked positions that may not count from the end."""
    indices = indices.astype(np.int64)
    return _positions(np.where(indices < 0, integer(size), indices), size, node)


@operator("TensorScatter")
def tensor_scatter(
    cache: Value, update: Value, starts: Value = None, *, axis: int = -2, mode: str = "linear", node: str
) -> Value:
    axis, wraps = read_axis("axis", axis, cache.ndim), choice("mode", mode, {"linear": False, "circular": True})
    positions, size = count_up(update.shape[axis : axis + 1]), cache.shape[axis]
    positions = positions if starts is None else positions + reshaped(starts, (cache.shape[0], *[1] * axis))
    positions = _from_zero(positions % integer(size) if wraps else positions, size, node)
    return scatter_by(cache, expanded(positions, (*cache.shape[:axis], update.shape[axis])), update, axis, "none")


@operator("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0, node: str) -> Value:
    if {batch_axis, time_axis} != {0, 1} or x.ndim < 2:
        raise ValueError("batch_axis and time_axis must be the first two axes")
    steps, batch = x.shape[time_axis], x.shape[batch_axis]
    times = count_up((steps, *[1] * (x.ndim - 1 - time_axis)))
    ends = reshaped(sequence_lengths(lengths, steps, node), (batch, *[1] * (x.ndim - 1 - batch_axis)))
    return take_along(x, expanded(np.where(times < ends, ends - 1 - times, times), x.shape), time_axis)


def sequence_lengths(lengths: Value, most: int, node: str) -> Value:
    return _from_zero(lengths, most + 1, node)


@operator("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1, opset: int) -> Value:
    axis, size = read_axis("axis", axis, indices.ndim + 1), only(known_sizes(depth))
    size = size if is_open(size) else int(size)
    if not is_at_least(size, 0) or not have_same_shape(values.shape, (2,)):
        raise ValueError(f"depth is {size} and values has shape {values.shape}: they must be a count and a pair")
    chosen = reshaped(indices.astype(np.int64), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    chosen = np.where(chosen < 0, chosen + integer(size), chosen) if opset >= 11 else chosen
    return np.where(chosen == count_up((size, *[1] * (indices.ndim - axis))), values[1], values[0])
