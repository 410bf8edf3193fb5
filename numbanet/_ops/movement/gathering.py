"""`gather`: rows of an array, picked by their numbers."""

import math
from typing import Any

import numpy as np

from ..._core.calls import call
from ..._core.casts import CHUNK, cast
from ..._core.dispatch import Key, offer, perform
from ..._core.operation import Arguments, Axes, Reading, declare
from ..._core.options import read_axis
from ..._core.program import Work, one_step
from ..._core.tensors import Form, Tensor
from ..._core.windows import ceil_div
from ..._primitives.map.cells import as_words
from ..._primitives.map.walks import fitted_cover, line_lanes, take
from ..._runtime.jit import In, Out, kernel
from ..._simd import Pointer, store, traced
from .indices import require_inside
from .scattering import scatter


@traced
def _copy_row(x: Pointer, y: Pointer, count: int) -> None:
    for i, width in fitted_cover(count, line_lanes(x)):
        store(y + i, take(x + i, width))


@kernel
def gather_rows(task: int, x: In, indices: In, y: Out, shape: tuple[int, int, int, int], per_task: int) -> None:
    """In each plane, pick `count` of its `rows` rows."""
    planes, rows, count, width = shape
    plane, i = task * per_task // count, task * per_task % count
    for picked in range(task * per_task, min((task + 1) * per_task, planes * count)):
        row = indices[i] + rows if indices[i] < 0 else indices[i]
        if 0 <= row < rows:  # safe even if the indices have changed since their check
            _copy_row(x + (plane * rows + row) * width, y + picked * width, width)
        plane, i = (plane + 1, 0) if i + 1 == count else (plane, i + 1)


offer("gather", one_step(gather_rows))


def _read_gather(x: Form, indices: Form, *, axis: Any) -> Reading:
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    axis = read_axis("axis", axis, x.ndim)
    return Reading(Form((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype), axis=axis)


def _plan_gather(key: Key, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    before, rows, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    require_inside(indices, rows, f"an index of Gather is outside its axis of {rows} cells")
    y, words = x.program.tensor((*before, *indices.shape, *after), x.dtype), as_words(x)
    if y.size:
        planes, width = math.prod(before), math.prod(after) * x.dtype.itemsize // words.dtype.itemsize
        per_task = ceil_div(CHUNK, width)
        arguments = words, cast(indices, np.int64), as_words(y), (planes, rows, indices.size, width), per_task
        perform(key, Work(x.program, ceil_div(planes * indices.size, per_task), arguments, y.nbytes / 8))
    return y


def _gradient(dy: Any, y: Any, *, x: Any, indices: Any, axis: int) -> Arguments:
    axis %= x.ndim
    updates = dy.reshape(*x.shape[:axis], indices.size, *x.shape[axis + 1 :])
    rows = np.broadcast_to(indices.reshape(indices.size, *[1] * (x.ndim - axis - 1)), updates.shape)
    return {"x": scatter(np.zeros_like(x, dy.dtype), rows, updates, axis=axis, reduction="reduction_sum")}


@declare("x indices", _read_gather, _plan_gather, gradient=_gradient, axes=Axes("axis"))
def gather(x: Any, indices: Any, axis: int) -> Any:
    """`numpy.take`."""
    return call(gather, (x, indices), {"axis": axis})
