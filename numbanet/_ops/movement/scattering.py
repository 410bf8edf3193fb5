"""`scatter`. A task owns whole lines along the axis, so no two tasks write one cell and updates keep their order."""

import operator
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import FLOAT32, FLOAT64, is_half
from ..._core.calls import call
from ..._core.casts import CHUNK, cast, copy, fill, require_castable
from ..._core.dispatch import Candidate, Key, offer, perform, unrivalled
from ..._core.enums import Reduction
from ..._core.expression import Formula
from ..._core.operation import Arguments, Reading, declare
from ..._core.options import read_axis, read_enum
from ..._core.samples import Arrays, Sample
from ..._core.sizes import differ, is_below
from ..._core.tensors import Form, Tensor
from ..._primitives.map.cells import map_broadcast
from ..._primitives.map.division import floor_divide
from ..._primitives.map.operators import larger, product, smaller
from ..._primitives.map.promotion import promoted, real_parts
from ..._primitives.map.walks import Loop, Walk, blocks, corners, loops_over, merged, plan_walk, strides_of
from ..._runtime.jit import In, Kernel, Out, kernel
from ..._simd import (
    Pointer,
    Vector,
    convert,
    either,
    loop,
    reinterpret,
    traced,
    when,
    where,
)
from .indices import require_inside
from .numbers import sequence

_LEAST_COLUMNS = 64  # narrower tasks would fight over cache lines
_UPDATE_CYCLES = 3  # to read an index, check it and change its cell
_REPLACING = Reduction.UPDATE, Reduction.NONE


class Line(NamedTuple):
    """The axis of a scatter: its length in the indices and in the result, and the strides of the three arrays."""

    updates: int
    size: int
    strides: tuple[int, ...]


def _update(arrays: list[Pointer], line: Line, combine: Formula) -> None:
    index_at, update_at, line_start = arrays
    index = convert(index_at[0], np.int64)
    index = where(index < 0, index + line.size, index)
    with when(reinterpret(index, np.uint64) < convert(line.size, np.uint64)):  # safe even if the indices have changed
        cell = index * line.strides[2]
        line_start[cell] = combine(line_start[cell], convert(update_at[0], line_start.dtype))


@traced
def _scatter_blocks(task: Any, arrays: tuple[Pointer, ...], walk: Walk, line: Line, combine: Formula) -> None:
    along = line.strides[0], line.strides[1], 0
    for block in blocks(walk.grid, task):
        starts = corners(walk, block, arrays)
        for row in loop(block.rows):
            for single in either(block.columns == 1):
                for k in loop(line.updates):
                    for column in [0] if single else loop(block.columns):
                        steps = zip(starts, walk.row_strides, along, walk.column_strides)
                        _update([start + (row * a + k * b + column * c) for start, a, b, c in steps], line, combine)


@kernel
def scatter_lines(task: int, indices: In, updates: In, y: Out, walk: Walk, line: Line, combine: Formula) -> None:
    _scatter_blocks(task, (indices, updates, y), walk, line, combine)


def _replace(old: Vector, new: Vector) -> Vector:
    return new


def _average(total: Vector, count: Vector) -> Vector:
    count = convert(count, total)
    return total / count if total.dtype.kind == "f" else floor_divide(total, count)  # spare lanes have a count of 0


def _scatter_into(y: Tensor, indices: Tensor, updates: Tensor, axis: int, by: Kernel, combine: Formula) -> Tensor:
    """`updates` may be one number, and may have further axes, as `y` then has."""
    index_strides = strides_of(indices.shape) + [0] * (y.ndim - indices.ndim)
    shape = indices.shape + y.shape[indices.ndim :]
    loops = loops_over(shape, index_strides, strides_of(updates.shape) or [0] * y.ndim, strides_of(y.shape))
    count, strides = loops[axis]
    others = merged(loops[:axis]) + (merged(loops[axis + 1 :]) or [Loop(1, (0, 0, 0))])
    cells = max(CHUNK // max(count, 1), _LEAST_COLUMNS if others[-1].size > 1 else 1)
    walk, line = plan_walk(y.program, others, cells), Line(count, y.shape[axis], strides)
    y.program.step(by, walk.grid.tasks, indices, updates, y, walk, line, combine, cycles=_UPDATE_CYCLES * indices.size)
    return y


class _Scatter(NamedTuple):
    """`x` and `updates` are real, and the recipes return the result in the dtype in which it was computed."""

    x: Tensor
    indices: Tensor
    updates: Tensor
    axis: int
    combine: Formula
    averages: bool


def _update_copy(problem: _Scatter, by: Kernel) -> Tensor:
    x, indices, updates, axis, combine, averages = problem
    program, computed = x.program, updates.dtype
    if averages and x.dtype.kind in "biu":
        computed = np.dtype(np.uint64 if x.dtype.kind == "u" else np.int64)
    elif combine is operator.add and x.dtype.kind == "b":
        combine = larger
    widens = computed == FLOAT32 and combine is operator.add  # a float32 total stalls where many updates meet
    y = copy(x, program.tensor(x.shape, FLOAT64 if widens else computed))
    _scatter_into(y, indices, cast(updates, computed), axis, by, combine)
    if not averages:
        return y
    counts = fill(program.tensor(x.shape, np.int64), 1)
    counts = _scatter_into(counts, indices, program.constant(1, np.int64), axis, by, combine)
    return map_broadcast(_average, [y, counts], y.dtype)


offer("scatter", Candidate(scatter_lines, unrivalled(_update_copy)), modes=Reduction)


def _read_scatter(x: Form, indices: Form, updates: Form, *, axis: Any, reduction: Any) -> Reading:
    reduction, axis = read_enum("reduction", reduction, Reduction), read_axis("axis", axis, x.ndim)
    if indices.dtype.kind not in "iu" and differ(indices.size, 0):
        raise TypeError(f"indices has dtype {indices.dtype}, but must hold integers")
    if differ(updates.shape, indices.shape):
        raise ValueError(f"updates has shape {updates.shape}, but must have that of indices, {indices.shape}")
    sizes = enumerate(zip(indices.shape, x.shape))
    if indices.ndim != x.ndim or any(is_below(size, count) for number, (count, size) in sizes if number != axis):
        raise ValueError(
            f"indices has shape {indices.shape}, but must have as many axes as x, whose shape is {x.shape}, "
            f"and be no longer on any but axis {axis}"
        )
    read_as = FLOAT32 if is_half(x.dtype) and reduction not in _REPLACING else x.dtype
    if read_as.kind != "c":
        require_castable("updates", updates.dtype, read_as)
    return Reading(Form(x.shape, x.dtype), reduction, axis=axis, reduction=reduction, read_as=read_as)


def _plan_scatter(
    key: Key, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: Reduction, read_as: np.dtype
) -> Tensor:
    if indices.size == 0:
        return x
    dtype, shape, size, updates = x.dtype, x.shape, x.shape[axis], promoted(updates, read_as)
    require_inside(indices, size, f"indices holds a value outside [{-size}, {size}), the range of axis {axis} of x")
    if dtype.kind == "c":
        x, updates = real_parts(x), real_parts(updates)
    combine = _replace if reduction in _REPLACING else operator.add
    y = perform(key, _Scatter(x, indices, updates, axis, combine, reduction is Reduction.MEAN))
    return cast(y, x.dtype).view(dtype).at(0, shape)


def _destinations(y: Any, indices: Any, axis: int) -> Any:
    """For each update, the number of its cell in the flattened `y`."""
    cells = zero = sequence(y, 0, (), "int64")  # unlike a constant, a stand-in can be added to an open size
    for number, (size, count) in enumerate(zip(y.shape, indices.shape)):
        if number == axis:
            cells = cells * size + indices.astype(np.int64) + (zero + size) * (indices < 0)
        else:
            cells = cells * size + sequence(y, 0, (count, *[1] * (y.ndim - number - 1)), "int64")
    return cells


def _gradient(dy: Any, y: Any, *, x: Any, indices: Any, updates: Any, axis: int, reduction: Any) -> Arguments:
    reduction, cells = read_enum("reduction", reduction, Reduction), _destinations(dy, indices, axis % dy.ndim)
    if reduction is Reduction.MEAN:
        counts = scatter(np.ones_like(dy, np.int64), indices, np.ones_like(cells), axis, reduction="sum")
        dy = (dy / counts).astype(dy.dtype)
    received = dy.reshape(dy.size)[cells]
    if reduction not in _REPLACING:
        return {"x": dy, "updates": received}
    # Scattering the updates' own numbers shows which one each cell keeps.
    numbers = sequence(dy, 1, indices.shape, "int64")
    kept = scatter(np.zeros_like(dy, np.int64), indices, numbers, axis)
    return {"x": np.where(kept == 0, dy, 0), "updates": np.where(kept.reshape(dy.size)[cells] == numbers, received, 0)}


def _sample(a: Arrays) -> dict[str, object]:
    x = a.x()
    return {"x": x, "indices": a.below(x.shape[1], x.shape), "updates": a.x(), "axis": 1}


@declare("x indices updates", _read_scatter, _plan_scatter, sample=Sample(_sample, "reduction"), gradient=_gradient)
def scatter(
    x: Any, indices: Any, updates: Any, axis: int = 0, *, reduction: Any = "update", out: np.ndarray | None = None
) -> np.ndarray:
    """A copy of `x` in which each update goes to its own position, but to `indices` along `axis`.

    This is ONNX's ScatterElements. `reduction` is "update" (the last one wins), "sum" or "mean".

    Shapes: `indices` and `updates` have one shape, with the rank of `x` and no more cells than it beside `axis`. The
        result has the shape of `x`.
    Raises: ValueError for other shapes, or an index out of range. TypeError unless `indices` holds integers.
    """
    return call(scatter, (x, indices, updates), {"axis": axis, "reduction": reduction}, out)


_COMBINING: dict[str, Formula] = {
    "none": _replace,
    "add": operator.add,
    "mean": operator.add,
    "mul": product,
    "max": larger,
    "min": smaller,
}
offer("scatter_by", Candidate(scatter_lines, unrivalled(_update_copy)))


def _read_scatter_by(x: Form, positions: Form, updates: Form, *, axis: int, reduction: str) -> Reading:
    if differ(updates.shape, positions.shape + x.shape[positions.ndim :]):
        raise ValueError(f"updates has shape {updates.shape}, which does not fit the indices and the data's {x.shape}")
    sizes = enumerate(zip(positions.shape, x.shape))
    if any(is_below(size, count) for number, (count, size) in sizes if number != axis):
        raise ValueError(f"indices has shape {positions.shape}, which exceeds the data's {x.shape} beside axis {axis}")
    return Reading(Form(x.shape, x.dtype), title="scatter", axis=axis, reduction=reduction)


def _plan_scatter_by(key: Key, x: Tensor, positions: Tensor, updates: Tensor, *, axis: int, reduction: str) -> Tensor:
    if not updates.size:
        return x
    updates = cast(updates, FLOAT32 if is_half(x.dtype) and reduction != "none" else x.dtype)
    return cast(
        perform(key, _Scatter(x, positions, updates, axis, _COMBINING[reduction], reduction == "mean")), x.dtype
    )


@declare("x positions updates", _read_scatter_by, _plan_scatter_by)
def scatter_by(x: Any, positions: Any, updates: Any, axis: int, reduction: str) -> Any:
    """`scatter` to checked positions, which may lack the last axes of x, with ONNX's names for the reductions."""
    return call(scatter_by, (x, positions, updates), {"axis": axis, "reduction": reduction})
