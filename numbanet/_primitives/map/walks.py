"""Walks over strided arrays of any rank: the loops are merged, seen as planes of rows, and cut into tasks."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.casts import CHUNK
from ..._core.program import Program
from ..._core.windows import ceil_div
from ..._simd import CACHE_LINE, Variable, Vector, cases, load, loop, minimum, shuffle, where
from ..._simd.runs import cover


class Loop(NamedTuple):
    """One axis of a walk, and how many elements each array moves along it."""

    size: int
    strides: tuple[int, ...]


class Grid(NamedTuple):
    """Planes of rows of columns, and how many of each one task takes."""

    planes: int
    rows: int
    columns: int
    task_planes: int
    task_rows: int
    task_columns: int

    @property
    def tasks(self) -> int:
        return math.prod(map(ceil_div, self[:3], self[3:]))


class Block(NamedTuple):
    """What a task does of one plane."""

    plane: Any
    first_row: Any
    rows: Any
    first_column: Any
    columns: Any


class Walk(NamedTuple):
    grid: Grid
    row_strides: tuple[int, ...]
    column_strides: tuple[int, ...]
    # The loops that number the planes, innermost first: for each its size, then its strides.
    outer_loops: Any
    depth: int


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def loops_over(shape: Sequence[int], *strides: Sequence[int]) -> list[Loop]:
    return [Loop(size, tuple(steps)) for size, *steps in zip(shape, *strides, strict=True)]


def merged(loops: Iterable[Loop]) -> list[Loop]:
    """The same walk in the fewest loops."""
    result: list[Loop] = []
    for size, strides in loops:
        if result and result[-1].strides == tuple(size * stride for stride in strides):
            result[-1] = Loop(result[-1].size * size, strides)
        elif size != 1:
            result.append(Loop(size, strides))
    return result


def cut(planes: int, rows: int, columns: int, cells: int = CHUNK, widest: int | None = None) -> Grid:
    """Tasks of about `cells` cells, and of at most `widest` columns."""
    task_columns = max(min(columns, widest or cells), 1)
    task_rows = max(min(rows, cells // task_columns), 1)
    return Grid(planes, rows, columns, max(cells // (task_rows * task_columns), 1), task_rows, task_columns)


def plan_walk(program: Program, loops: Sequence[Loop], cells: int = CHUNK, widest: int | None = None) -> Walk:
    """A walk whose rows and columns are the last two of `loops`."""
    *outer, rows, columns = [Loop(1, (0,) * len(loops[0].strides))] * (2 - len(loops)) + list(loops)
    grid = cut(math.prod(size for size, _ in outer), rows.size, columns.size, cells, widest)
    table = program.constant([(size, *strides) for size, strides in reversed(outer)], np.int64)
    return Walk(grid, rows.strides, columns.strides, table, len(outer))


def blocks(grid: Grid, task: Any) -> Iterator[Block]:
    starts = []
    for size, share in ((grid.columns, grid.task_columns), (grid.rows, grid.task_rows)):
        count = (size + share - 1) // share
        starts.append(task % count * share)
        task = task // count
    column, row = starts
    rows, columns = minimum(grid.rows - row, grid.task_rows), minimum(grid.columns - column, grid.task_columns)
    for plane in loop(task * grid.task_planes, minimum((task + 1) * grid.task_planes, grid.planes)):
        yield Block(plane, row, rows, column, columns)


def corners(walk: Walk, block: Block, arrays: Sequence[Any]) -> list[Any]:
    """Where a block begins in each array."""
    starts = [
        Variable(array + (block.first_row * down + block.first_column * across))
        for array, down, across in zip(arrays, walk.row_strides, walk.column_strides, strict=True)
    ]
    rest = Variable(block.plane)
    for level in loop(walk.depth):
        record = walk.outer_loops + level * (1 + len(arrays))
        index, rest.value = rest.value % record[0], rest.value // record[0]
        for number, start in enumerate(starts):
            start.value += index * record[1 + number]
    return [start.value for start in starts]


def line_lanes(pointer: Any) -> int:
    """The elements in a cache line: what a loop that only moves data takes at once, in however many registers."""
    return CACHE_LINE // pointer.dtype.itemsize


def fitting_width(count: Any, widest: int) -> Iterator[int]:
    """Traces the body for a few vector widths, and runs it for the widest that is at most `count`."""
    widths = sorted({1, *(widest >> shift for shift in range(0, widest.bit_length(), 2))})
    chosen: Any = 1
    for width in widths:
        chosen = where(count >= width, width, chosen)
    yield from cases(chosen, widths)


def fitted_cover(count: Any, widest: int) -> Iterator[tuple[Any, int]]:
    """(start, width) of vectors that cover `count` elements without masks, for work that may be done twice."""
    for width in fitting_width(count, widest):
        for start in cover(count, width):
            yield start, width


def take(pointer: Any, width: int) -> Vector:
    return load(pointer, None, 0, width)


def repeat(pointer: Any, width: int) -> Vector:
    """One element in each of `width` lanes."""
    element = take(pointer, 1)
    return shuffle(element, element, [0] * width)
