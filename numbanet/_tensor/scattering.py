"""`scatter`. A task owns whole lines along the axis, so no two tasks write one cell and updates keep their order."""

import operator
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import FLOAT32, FLOAT64, is_half
from .._core.calls import call
from .._core.casts import CHUNK, cast, copy, fill
from .._core.dispatch import lookup, register
from .._core.enums import Reduction
from .._core.options import read_axis, read_enum
from .._core.program import Program
from .._core.tensors import Tensor
from .._core.windows import ceil_div
from .._runtime.jit import In, Out, kernel
from .._simd import (
    Pointer,
    Variable,
    Vector,
    any_lane,
    convert,
    either,
    lanes,
    loop,
    reinterpret,
    traced,
    when,
    where,
)
from .arithmetic import larger
from .maps import Formula, map_broadcast
from .promotion import promoted, real_parts
from .walks import Loop, Walk, blocks, corners, fitted_cover, loops_over, merged, plan_walk, strides_of, take

_LEAST_COLUMNS = 64  # narrower tasks would fight over cache lines
_SPARSE = 8  # cells of x for each update, above which two more visits to its cell cost less than two casts of x


@traced
def _any_outside(indices: Pointer, count: Any, size: Any) -> Any:
    found = Variable(False)
    for i, width in fitted_cover(count, lanes(np.int64)):
        index = convert(take(indices + i, width), np.int64)
        found.value |= any_lane((index >= size) | (index < (-size if indices.dtype.kind == "i" else 0)))
    return found.value


@kernel
def find_bad_index(task: int, indices: In, count: int, size: int) -> bool:
    return _any_outside(indices + task * CHUNK, min(CHUNK, count - task * CHUNK), size)


class Line(NamedTuple):
    """The axis of a scatter: its length in the indices and in the result, and the strides of the three arrays."""

    updates: int
    size: int
    strides: tuple[int, ...]


def _update(arrays: list[Pointer], line: Line, combine: Formula | None) -> None:
    index_at, update_at, line_start = arrays
    index = convert(index_at[0], np.int64)
    index = where(index < 0, index + line.size, index)
    with when(reinterpret(index, np.uint64) < convert(line.size, np.uint64)):  # safe even if the indices have changed
        cell = index * line.strides[2]
        if combine is None:
            line_start[cell] = update_at[cell]
        else:
            line_start[cell] = combine(line_start[cell], convert(update_at[0], line_start.dtype))


@traced
def _scatter_blocks(task: Any, arrays: tuple[Pointer, ...], walk: Walk, line: Line, combine: Formula | None) -> None:
    along = line.strides[0], 0 if combine is None else line.strides[1], 0
    for block in blocks(walk.grid, task):
        starts = corners(walk, block, arrays)
        for row in loop(block.rows):
            for single in either(block.columns == 1):
                for k in loop(line.updates):
                    for column in [0] if single else loop(block.columns):
                        steps = zip(starts, walk.row_strides, along, walk.column_strides)
                        _update([start + (row * a + k * b + column * c) for start, a, b, c in steps], line, combine)


@kernel
def scatter_lines(task: int, indices: In, updates: In, y: Out, walk: Walk, line: Line, combine: Formula | None) -> None:
    """With no `combine`, `updates` has the shape of `y`, and the cells that the indices name are copied from it."""
    _scatter_blocks(task, (indices, updates, y), walk, line, combine)


def _replace(old: Vector, new: Vector) -> Vector:
    return new


def _average(total: Vector, count: Vector) -> Vector:
    count = convert(count, total)
    if total.dtype.kind == "f":
        return total / count
    return where(total < 0, ~(~total // count), total // count)  # rounds down


for _mode in Reduction:
    register("scatter", _mode, scatter_lines, _replace if _mode in (Reduction.UPDATE, Reduction.NONE) else operator.add)


def _scatter_into(y: Tensor, indices: Tensor, updates: Tensor, axis: int, by: Any, combine: Formula | None) -> Tensor:
    """`updates` may be one number, and may have further axes, as `y` then has."""
    index_strides = strides_of(indices.shape) + [0] * (y.ndim - indices.ndim)
    shape = indices.shape + y.shape[indices.ndim :]
    loops = loops_over(shape, index_strides, strides_of(updates.shape) or [0] * y.ndim, strides_of(y.shape))
    count, strides = loops[axis]
    others = merged(loops[:axis]) + (merged(loops[axis + 1 :]) or [Loop(1, (0, 0, 0))])
    cells = max(CHUNK // max(count, 1), _LEAST_COLUMNS if others[-1].size > 1 else 1)
    walk, line = plan_walk(y.program, others, cells), Line(count, y.shape[axis], strides)
    y.program.step(by, walk.grid.tasks, indices, updates, y, walk, line, combine, cycles=3 * indices.size)
    return y


def _add_few(x: Tensor, indices: Tensor, updates: Tensor, axis: int, by: Any) -> Tensor:
    """A sum in float64 that widens only the cells that get updates."""
    totals = _scatter_into(x.program.tensor(x.shape, FLOAT64), indices, x, axis, by, None)
    _scatter_into(totals, indices, updates, axis, by, operator.add)
    return _scatter_into(copy(x), indices, totals, axis, by, None)


def _check_shapes(x: Tensor, indices: Tensor, updates: Tensor, axis: int) -> None:
    if indices.dtype.kind not in "iu" and indices.size:
        raise TypeError(f"indices has dtype {indices.dtype}, but must hold integers")
    if updates.shape != indices.shape:
        raise ValueError(f"updates has shape {updates.shape}, but must have that of indices, {indices.shape}")
    sizes = enumerate(zip(indices.shape, x.shape))
    if indices.ndim != x.ndim or any(count > size for number, (count, size) in sizes if number != axis):
        raise ValueError(
            f"indices has shape {indices.shape}, but must have as many axes as x, whose shape is {x.shape}, "
            f"and be no longer on any but axis {axis}"
        )


def _plan_scatter(
    program: Program, x: Tensor, indices: Tensor, updates: Tensor, *, axis: Any, reduction: Any
) -> Tensor:
    reduction, axis = read_enum("reduction", reduction, Reduction), read_axis("axis", axis, x.ndim)
    _check_shapes(x, indices, updates, axis)
    program.describe("scatter", reduction)
    by, combine = lookup("scatter", reduction)
    dtype, shape, size = x.dtype, x.shape, x.shape[axis]
    updates = promoted(updates, FLOAT32 if is_half(dtype) and combine is operator.add else dtype, "updates")
    if indices.size == 0:
        return x
    error = f"indices holds a value outside [{-size}, {size}), the range of axis {axis} of x"
    tasks = ceil_div(indices.size, CHUNK)
    program.step(find_bad_index, tasks, indices, indices.size, size, cycles=indices.size / 4, error=error)

    if dtype.kind == "c":
        x, updates = real_parts(x), real_parts(updates)
    computed = updates.dtype
    if reduction is Reduction.MEAN and dtype.kind in "biu":
        computed = np.dtype(np.uint64 if dtype.kind == "u" else np.int64)
    elif reduction is Reduction.REDUCTION_SUM and dtype.kind == "b":
        combine = larger
    widens = computed == FLOAT32 and combine is operator.add  # a float32 total stalls where many updates meet
    if widens and reduction is Reduction.REDUCTION_SUM and x.size > _SPARSE * updates.size:
        y = _add_few(cast(x, computed), indices, updates, axis, by)
    else:
        y = copy(x, program.tensor(x.shape, FLOAT64 if widens else computed))
        _scatter_into(y, indices, cast(updates, computed), axis, by, combine)
    if reduction is Reduction.MEAN:
        counts = fill(program.tensor(x.shape, np.int64), 1)
        counts = _scatter_into(counts, indices, program.constant(1, np.int64), axis, by, combine)
        y = map_broadcast(_average, [y, counts], y.dtype)
    return cast(y, x.dtype).view(dtype).at(0, shape)


def scatter(
    x: Any, indices: Any, updates: Any, axis: int = 0, *, reduction: Any = "update", out: np.ndarray | None = None
) -> np.ndarray:
    """A copy of `x` in which each update goes to its own position, but to `indices` along `axis`.

    This is ONNX's ScatterElements. `reduction` is "update" (the last one wins), "sum" or "mean".
    """
    return call(_plan_scatter, (x, indices, updates), {"axis": axis, "reduction": reduction}, out)
