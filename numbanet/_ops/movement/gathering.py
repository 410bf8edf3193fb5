"""`take`: rows of an array, picked by their numbers; and its gradient, which adds them back."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._core.calls import call
from ..._core.casts import CHUNK, as_float, cast, fill, float_dtypes
from ..._core.dispatch import Key, offer, offer_helpers, perform
from ..._core.operation import Arguments, Axes, Reading, declare
from ..._core.options import read_axis, read_shape
from ..._core.program import Work, one_step
from ..._core.samples import Arrays, Sample
from ..._core.sizes import Shape, differ
from ..._core.tensors import Form, Tensor
from ..._core.windows import ceil_div
from ..._primitives.map import walks
from ..._primitives.map.cells import as_words
from ..._primitives.map.walks import Grid, blocks, cut, fitted_cover, line_lanes
from ..._runtime.jit import In, Out, kernel
from ..._simd import Pointer, Variable, convert, lanes, loop, store, traced
from ..._simd.runs import REGISTERS_AT_ONCE
from ..._simd.values import as_value
from .indices import require_inside

_LEAST_COLUMNS = 64  # narrower tasks would fight over cache lines
_INDEX_CYCLES = 4


class Picks(NamedTuple):
    """In each plane, `picked` of its `rows` rows are taken."""

    planes: int
    rows: int
    picked: int
    width: int


@traced
def _copy_row(x: Pointer, y: Pointer, count: int) -> None:
    for i, width in fitted_cover(count, line_lanes(x)):
        store(y + i, walks.take(x + i, width))


@kernel
def gather_rows(task: int, x: In, indices: In, y: Out, picks: Picks, per_task: int) -> None:
    planes, rows, count, width = picks
    plane, i = task * per_task // count, task * per_task % count
    for picked in range(task * per_task, min((task + 1) * per_task, planes * count)):
        row = indices[i] + rows if indices[i] < 0 else indices[i]
        if 0 <= row < rows:  # safe even if the indices have changed since their check
            _copy_row(x + (plane * rows + row) * width, y + picked * width, width)
        plane, i = (plane + 1, 0) if i + 1 == count else (plane, i + 1)


@kernel
def link_picks(task: int, indices: In, counts: Out, firsts: Out, nexts: Out, picks: Picks) -> None:
    """Chain each row's picks, in their order. The counts start at 0."""
    for i in range(picks.picked - 1, -1, -1):
        row = indices[i] + picks.rows if indices[i] < 0 else indices[i]
        if 0 <= row < picks.rows:
            nexts[i], firsts[row] = firsts[row], i
            counts[row] += 1


@traced
def _sum_chains(task: int, dy: Pointer, chains: tuple[Pointer, ...], dx: Pointer, picks: Picks, grid: Grid) -> None:
    counts, firsts, nexts = chains
    for block in blocks(grid, task):
        source = dy + (block.plane * picks.picked * picks.width + block.first_column)
        for row in loop(block.first_row, block.first_row + block.rows):
            target = dx + ((block.plane * picks.rows + row) * picks.width + block.first_column)
            for i, width in fitted_cover(block.columns, REGISTERS_AT_ONCE * lanes(dx)):
                total, pick = Variable(as_value(0.0, None, width)), Variable(firsts[row])
                for _ in loop(counts[row]):
                    total.value += convert(walks.take(source + (pick.value * picks.width + i), width), np.float64)
                    pick.value = nexts[pick.value]
                store(target + i, total.value)


@kernel
def sum_picks(task: int, dy: In, chains: tuple[In, ...], dx: Out, picks: Picks, grid: Grid) -> None:
    """Each cell of dx is written once, with a sum in float64."""
    _sum_chains(task, dy, chains, dx, picks, grid)


offer("take", one_step(gather_rows))
offer("take_backward", one_step(sum_picks))
offer_helpers("pack", link_picks)


def _read_picks(shape: Shape, indices: Form, axis: int | None) -> tuple[Shape, Picks]:
    """The shape of what is taken. Without an axis, the array is flat."""
    if indices.dtype.kind not in "iu" and differ(indices.size, 0):
        raise TypeError(f"indices has dtype {indices.dtype}, but must hold integers")
    shape, axis = ((math.prod(shape),), 0) if axis is None else (shape, read_axis("axis", axis, len(shape)))
    before, after = shape[:axis], shape[axis + 1 :]
    return (*before, *indices.shape, *after), Picks(math.prod(before), shape[axis], indices.size, math.prod(after))


def _checked(indices: Tensor, picks: Picks) -> Tensor:
    require_inside(indices, picks.rows, f"an index is outside its axis of {picks.rows} cells")
    return cast(indices, np.int64, "indices")


def _read_take(x: Form, indices: Form, *, axis: int | None) -> Reading:
    shape, picks = _read_picks(x.shape, indices, axis)
    return Reading(Form(shape, x.dtype), shape=shape, picks=picks)


def _plan_take(key: Key, x: Tensor, indices: Tensor, *, shape: Shape, picks: Picks) -> Tensor:
    indices, y, words = _checked(indices, picks), x.program.tensor(shape, x.dtype), as_words(x)
    if y.size:
        picks = picks._replace(width=picks.width * x.dtype.itemsize // words.dtype.itemsize)
        per_task = ceil_div(CHUNK, picks.width)
        cycles = y.nbytes / 16 + _INDEX_CYCLES * picks.planes * picks.picked
        arguments = words, indices, as_words(y), picks, per_task
        perform(key, Work(x.program, ceil_div(picks.planes * picks.picked, per_task), arguments, cycles))
    return y


def _read_backward(dy: Form, indices: Form, *, x_shape: Shape, axis: int | None) -> Reading:
    x_shape = read_shape("x_shape", x_shape)
    shape, picks = _read_picks(x_shape, indices, axis)
    if differ(dy.shape, shape):
        raise ValueError(
            f"dy has shape {dy.shape}, but taking indices of shape {indices.shape} "
            f"from an array of shape {x_shape} with axis={axis} gives shape {shape}"
        )
    return Reading(Form(x_shape, float_dtypes("dy", dy.dtype)[1]), shape=x_shape, picks=picks)


def _plan_backward(key: Key, dy: Tensor, indices: Tensor, *, shape: Shape, picks: Picks) -> Tensor:
    (dy, dtype), indices, program = as_float("dy", dy), _checked(indices, picks), dy.program
    dx = program.tensor(shape, dy.dtype)
    if not dx.size or not dy.size:
        return cast(fill(dx), dtype)
    counts, firsts, nexts = (program.tensor(size, np.int64) for size in (picks.rows, picks.rows, picks.picked))
    program.step(link_picks, 1, indices, fill(counts), firsts, nexts, picks, cycles=_INDEX_CYCLES * picks.picked)
    cells = max(CHUNK * picks.rows // (picks.rows + picks.picked), _LEAST_COLUMNS)
    grid = cut(picks.planes, picks.rows, picks.width, cells)
    perform(key, Work(program, grid.tasks, (dy, (counts, firsts, nexts), dx, picks, grid), (dx.size + dy.size) / 4))
    return cast(dx, dtype)


def _gradient(dy: Any, y: Any, *, x: Any, indices: Any, axis: int | None) -> Arguments:
    return {"x": take_backward(dy, indices, x.shape, axis)}


def _sample(a: Arrays) -> dict[str, Any]:
    x = a.x()
    return {"x": x, "indices": a.below(x.shape[1], (2, 4)), "axis": 1}


def _backward_sample(a: Arrays) -> dict[str, Any]:
    x, indices, axis = _sample(a).values()
    return {"dy": a.any(len(x), *indices.shape, *x.shape[2:]), "indices": indices, "x_shape": x.shape, "axis": axis}


@declare("x indices", _read_take, _plan_take, sample=Sample(_sample), gradient=_gradient, axes=Axes("axis"))
def take(x: ArrayLike, indices: ArrayLike, axis: int | None = 0, *, out: np.ndarray | None = None) -> np.ndarray:
    """`numpy.take`. A negative index counts from the end, and one out of range is a ValueError.

    Shapes: The axes of `indices` take the place of `axis` in the shape of `x`.
    Raises: ValueError if `axis` or an index is out of range. TypeError unless `indices` holds integers.
    """
    return call(take, (x, indices), {"axis": axis}, out)


@declare("dy indices", _read_backward, _plan_backward, sample=Sample(_backward_sample))
def take_backward(
    dy: ArrayLike, indices: ArrayLike, x_shape: Shape, axis: int | None = 0, *, out: np.ndarray | None = None
) -> np.ndarray:
    """The gradient of `take` from an array of shape `x_shape`: each row gets the sum over its copies.

    Shapes: `dy` has the shape that `take` gives for `indices`, and the gradient has `x_shape`.
    Raises: ValueError and TypeError as `take` does; ValueError if `dy` has another shape.
    """
    return call(take_backward, (dy, indices), {"x_shape": x_shape, "axis": axis}, out)
