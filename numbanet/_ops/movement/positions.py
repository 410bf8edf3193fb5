"""Indices that come with the data: `flat_positions` checks them, and `take_along` picks single cells by them."""

import math
from typing import Any

import numpy as np

from ..._core.calls import call
from ..._core.casts import CHUNK, cast
from ..._core.dispatch import Key, offer, perform
from ..._core.operation import Reading, declare
from ..._core.program import Work, one_step
from ..._core.sizes import Shape, differ
from ..._core.tensors import Form, Tensor
from ..._core.windows import ceil_div
from ..._runtime.jit import In, Out, kernel
from ..._simd import (
    Pointer,
    Variable,
    any_lane,
    gather,
    lanes,
    load,
    loop,
    maximum,
    minimum,
    spans,
    splat,
    store,
    traced,
    vector_of,
    where,
)


@traced
def _flatten(indices: Pointer, sizes: Pointer, depth: int, y: Pointer, count: int) -> bool:
    width, is_wrong = lanes(y), Variable(False)
    numbers = vector_of(range(width), np.int64)
    for i, live in spans(count, width):
        position = Variable(splat(0, y))
        for axis in loop(depth):
            index = gather(indices + i * depth + axis, numbers * depth, live)
            is_wrong.value |= any_lane((index >= sizes[axis]) | (index < -sizes[axis]))
            position.value = position.value * sizes[axis] + where(index < 0, index + sizes[axis], index)
        store(y + i, position.value, live)
    return is_wrong.value


@kernel
def flatten_indices(task: int, indices: In, sizes: In, depth: int, y: Out, count: int) -> bool:
    start = task * CHUNK
    return _flatten(indices + start * depth, sizes, depth, y + start, min(CHUNK, count - start))


offer("flat_positions", one_step(flatten_indices))


def _read_positions(indices: Form, *, sizes: int | Shape, place: str) -> Reading:
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    shape, sizes = (indices.shape[:-1], sizes) if isinstance(sizes, tuple) else (indices.shape, (sizes,))
    return Reading(Form(shape, np.dtype(np.int64)), title="check", shape=shape, sizes=sizes, place=place)


def outside(sizes: Shape) -> str:
    return f"an index is outside its axis of {' or '.join(map(str, sizes))} cells"


def _plan_positions(key: Key, indices: Tensor, *, shape: Shape, sizes: Shape, place: str) -> Tensor:
    program, y = indices.program, indices.program.tensor(shape, np.int64)
    arguments = cast(indices, np.int64), program.constant(sizes, np.int64), len(sizes), y, y.size
    perform(key, Work(program, ceil_div(y.size, CHUNK), arguments, indices.size, f"in {place}: {outside(sizes)}"))
    return y


@declare("indices", _read_positions, _plan_positions)
def flat_positions(indices: Any, sizes: int | Shape, place: str) -> Any:
    """Positions from 0 on, in an axis of one size, or in flattened axes of several whose indices lie along the last.

    An index out of range is a ValueError that names `place`.
    """
    return call(flat_positions, (indices,), {"sizes": sizes, "place": place})


@traced
def _pick(x: Pointer, positions: Pointer, y: Pointer, count: int, size: int, step: int, column_step: int) -> None:
    width = lanes(positions)
    for i, live in spans(count, width):
        position = maximum(minimum(load(positions + i, live), size - 1), 0)
        columns = (vector_of(range(width), np.int64) + i) * column_step
        store(y + i, gather(x, position * step + columns, live), live)


@kernel
def pick_cells(task: int, x: In, positions: In, y: Out, shape: tuple[int, int, int, int], per_task: int) -> None:
    """A run is a row of `width` cells or, if that is 1, the `count` cells of a plane."""
    planes, size, count, width = shape
    runs, length = (1, count) if width == 1 else (count, width)
    for run in range(task * per_task, min((task + 1) * per_task, planes * runs)):
        start = run * length
        _pick(x + run // runs * size * width, positions + start, y + start, length, size, width, int(width > 1))


offer("take_along", one_step(pick_cells))


def _read_take_along(x: Form, positions: Form, *, axis: int) -> Reading:
    if differ(*[(*each.shape[:axis], *each.shape[axis + 1 :]) for each in (x, positions)]):
        raise ValueError(f"indices has shape {positions.shape}, which does not fit the data beside axis {axis}")
    return Reading(Form(positions.shape, x.dtype), axis=axis)


def _plan_take_along(key: Key, x: Tensor, positions: Tensor, *, axis: int) -> Tensor:
    y, word = x.program.tensor(positions.shape, x.dtype), f"u{x.dtype.itemsize}"
    if y.size:
        planes, count, width = math.prod(y.shape[:axis]), y.shape[axis], math.prod(y.shape[axis + 1 :])
        length = count if width == 1 else width
        per_task = ceil_div(CHUNK, length)
        arguments = x.view(word), positions, y.view(word), (planes, x.shape[axis], count, width), per_task
        perform(key, Work(x.program, ceil_div(y.size // length, per_task), arguments, y.size))
    return y


@declare("x positions", _read_take_along, _plan_take_along)
def take_along(x: Any, positions: Any, axis: int) -> Any:
    """`numpy.take_along_axis`, without broadcasting, for positions from `flat_positions`."""
    return call(take_along, (x, positions), {"axis": axis})
