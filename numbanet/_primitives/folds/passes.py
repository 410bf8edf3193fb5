"""Turns a reduction over any set of axes into passes over one run of neighbouring axes each."""

import itertools
import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from ..._core.casts import task_cells
from ..._core.dispatch import Candidate, Key, offer, perform, unrivalled
from ..._core.tensors import Tensor
from ..._core.windows import ceil_div
from ..._runtime.jit import Kernel
from ..._simd import Vector, convert
from ..map.cells import map_broadcast, same
from ..map.walks import Grid
from .kernels import MOST_TOTALS, Extent, Fold, fold_columns, fold_rows, fold_short_rows, is_short

_TASK_CELLS = 32768
# The rows of one piece, at least: its totals must be few beside the elements that it reads.
_LEAST_PIECE = 256


def plain(x: Vector, shift: Any, dtype: Any) -> Vector:
    return convert(x, dtype)


def kept_shape(shape: tuple[int, ...], axes: Collection[int]) -> tuple[int, ...]:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _longest_run(shape: tuple[int, ...], axes: Collection[int]) -> list[int]:
    """The neighbouring reduced axes whose pass leaves the least for the next one."""
    sized = [axis for axis, size in enumerate(shape) if size != 1]
    runs = [list(run) for reduced, run in itertools.groupby(sized, axes.__contains__) if reduced]
    return max(runs, key=lambda run: math.prod(shape[axis] for axis in run), default=[])


def _cut(outer: int, count: int, inner: int) -> tuple[Grid, int]:
    """The tasks of a pass, and how much of the reduced axis is one piece, which follows from the shape alone."""
    columns = min(inner, MOST_TOTALS)
    piece = max(_TASK_CELLS // columns, _LEAST_PIECE)
    cells = max(task_cells(outer * count * inner), _TASK_CELLS)
    pieces, together = max(ceil_div(count, piece), 1), max(cells // (max(count, 1) * columns), 1)
    if inner == 1:
        return Grid(1, outer, pieces, 1, min(together, MOST_TOTALS) if pieces == 1 else 1, cells // piece), piece
    return Grid(outer, pieces, inner, together, 1, columns), piece


class _Pass(NamedTuple):
    arguments: tuple[Tensor, Tensor | None, Tensor, Grid, Extent, Fold]
    tasks: int
    inner: int  # cells between one that is reduced and the next
    cycles: float


def _pass_steps(one: _Pass, kernel: Kernel) -> None:
    one.arguments[0].program.step(kernel, one.tasks, *one.arguments, cycles=one.cycles)


def _unless_short_rows(one: _Pass) -> str | None:
    x, *_, extent, _ = one.arguments
    return None if one.inner == 1 and is_short(x.dtype, extent) else "it takes a short last axis"


FOLDS = (
    Candidate(fold_short_rows, unrivalled(_pass_steps), _unless_short_rows),
    Candidate(fold_rows, unrivalled(_pass_steps), lambda one: None if one.inner == 1 else "it takes the last axis"),
    Candidate(fold_columns, unrivalled(_pass_steps), lambda one: None if one.inner > 1 else "it takes other axes"),
)
offer("fold", *FOLDS)


def folded(
    x: Tensor,
    axes: Collection[int],
    fold: Fold,
    identity: Any,
    dtype: Any,
    shifts: Tensor | None = None,
    factor: float | None = None,
) -> Tensor:
    """Reduce `axes` to size 1, with running totals of the dtype of `identity`. `shifts` has the result's shape."""
    program, final_shape = x.program, kept_shape(x.shape, axes)
    cells, term = math.prod(x.shape[axis] for axis in axes), fold.term
    if math.prod(final_shape) == 0:
        return program.tensor(final_shape, dtype)
    while True:
        run = _longest_run(x.shape, axes) if cells else list(axes)
        count, shape = math.prod(x.shape[axis] for axis in run), kept_shape(x.shape, run)
        outer = math.prod(x.shape[: run[0]]) if run and cells else 1
        inner = math.prod(shape) // outer
        grid, piece = _cut(outer, count, inner)
        last = shape == final_shape and count <= piece
        pass_shifts = shifts if last else None
        if shifts is not None and term is not plain and not last:
            pass_shifts = map_broadcast(same, [shifts], shifts.dtype, shape)
        if count > piece:
            shape = (*shape[: run[0]], ceil_div(count, piece), *shape[run[0] + 1 :])
        y = program.tensor(shape, dtype if last else identity.dtype)
        extent = Extent(count, piece, identity, float(cells), factor if last else None)
        arguments = x, pass_shifts, y, grid, extent, replace(fold, term=term, finish=fold.finish if last else same)
        cycles = x.nbytes / 24 + y.size * (16 if inner == 1 else 0.5)
        perform(Key("fold"), _Pass(arguments, grid.tasks, inner, cycles))
        if last:
            return y
        x, term = y, plain
