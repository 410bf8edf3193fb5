"""The kernels of `pad` and its gradient. A cell is all that follows the last padded axis, and is contiguous."""

from typing import Any, NamedTuple

from ..._runtime.jit import In, Out, kernel
from ..._simd import Pointer, Variable, either, lanes, load, loop, maximum, minimum, spans, store, traced, when, where
from ..._simd.runs import aligned_cover
from ..map.walks import Grid, blocks, fitted_cover, fitting_width, line_lanes, take
from .modes import NO_SOURCE


class PaddedAxis(NamedTuple):
    size: Any
    before: Any
    after: Any
    stride: Any  # in the unpadded array
    borders: Any  # where this axis's sources of added cells begin, in a table that all axes share


def _padded_size(axis: PaddedAxis) -> Any:
    return axis.before + axis.size + axis.after


def _source(axis: PaddedAxis, borders: Pointer, position: Any) -> Any:
    """The position in the data that a padded position repeats, or NO_SOURCE."""
    source = Variable(position - axis.before)
    with when((source.value < 0) | (source.value >= axis.size)):
        source.value = borders[axis.borders + where(position < axis.before, position, position - axis.size)]
    return source.value


def _copy(x: Pointer, y: Pointer, count: Any) -> None:
    for i, width in fitted_cover(count, line_lanes(y)):
        store(y + i, take(x + i, width))


def _plane_start(outer: Pointer, depth: Any, borders: Pointer, plane: Any) -> Any:
    """Where in the data a padded plane begins, or NO_SOURCE."""
    rest, start = Variable(plane), Variable(0)
    for level in loop(depth):
        axis = PaddedAxis(*[outer[level * len(PaddedAxis._fields) + i] for i in range(len(PaddedAxis._fields))])
        source = _source(axis, borders, rest.value % _padded_size(axis))
        start.value = where(minimum(source, start.value) < 0, NO_SOURCE, start.value + source * axis.stride)
        rest.value //= _padded_size(axis)
    return start.value


class Padding(NamedTuple):
    grid: Grid  # over the result, in cells
    outer: Any  # the axes that number the planes, innermost first
    depth: int
    rows: PaddedAxis
    columns: PaddedAxis
    borders: Any


def _fill(pattern: Pointer, y: Pointer, start: Any, stop: Any, width: int, limit: Any) -> None:
    """Set the words from `start` to `stop`, and perhaps their neighbours, but none at `limit` or beyond."""
    for i in loop(start, stop, width):
        i = minimum(i, limit - width)
        store(y + i, take(pattern + (i & 1), width))  # the widest values are two words


def _repeat_cells(x: Pointer, y: Pointer, sources: Pointer, start: Any, stop: Any, cell: Any) -> None:
    for single in either(cell == 1):
        for column in loop(start, stop):
            if single:
                y[column] = x[sources[column]]
            else:
                _copy(x + sources[column] * cell, y + column * cell, cell)


@traced
def _pad_blocks(task: Any, x: Pointer, y: Pointer, padding: Padding, pattern: Pointer | None) -> None:
    grid, axis, cell = padding.grid, padding.columns, padding.columns.stride
    for block in blocks(grid, task):
        plane_start = _plane_start(padding.outer, padding.depth, padding.borders, block.plane)
        first, stop = block.first_column, block.first_column + block.columns
        data_first, data_stop = (minimum(maximum(axis.before + edge, first), stop) for edge in (0, axis.size))
        count = (data_stop - data_first) * cell
        for width in fitting_width(where(count > 0, count, block.columns * cell), line_lanes(y)):
            for row in loop(block.first_row, block.first_row + block.rows):
                target = y + (block.plane * grid.rows + row) * grid.columns * cell
                source = _source(padding.rows, padding.borders, row)
                data = x + (plane_start + source * padding.rows.stride)
                blank = minimum(source, plane_start) < 0
                if pattern is None:
                    sources = padding.borders + axis.borders
                    _repeat_cells(data, target, sources, first, data_first, cell)
                    _repeat_cells(data, target, sources - axis.size, data_stop, stop, cell)
                else:  # first, so that the data overwrites what whole vectors spill
                    for start, end in (first, where(blank, data_stop, data_first)), (data_stop, stop):
                        _fill(pattern, target, start * cell, end * cell, min(width, lanes(y)), stop * cell)
                with when(~blank & (count > 0)):
                    data, target = data + (data_first - axis.before) * cell, target + data_first * cell
                    for i, part in aligned_cover(target, count, width):
                        store(target + i, take(data + i, part))


@kernel
def pad_rows(task: int, x: In, y: Out, padding: Padding, pattern: Any) -> None:
    """`pattern` holds the constant, repeated for a cache line and a word more; it is None in the other modes."""
    _pad_blocks(task, x, y, padding, pattern)


def _accumulate(x: Pointer, y: Pointer, count: Any) -> None:
    for i, live in spans(count, lanes(y)):
        if live is None:
            store(y + i, load(y + i) + load(x + i))
        else:
            for j in loop(i, count):
                y[j] += x[j]


def _fold_borders(dy: Pointer, dx: Pointer, axis: PaddedAxis, borders: Pointer) -> None:
    """Add each added cell of a row to the cell that it repeats."""
    for single in either(axis.stride == 1):
        for index in loop(axis.before + axis.after):
            column, source = where(index < axis.before, index, index + axis.size), borders[axis.borders + index]
            if single:
                dx[source] += dy[column]
            else:
                _accumulate(dy + column * axis.stride, dx + source * axis.stride, axis.stride)


@traced
def _fold_blocks(
    task: Any, dy: Pointer, dx: Pointer, grid: Grid, rows: PaddedAxis, columns: PaddedAxis, borders: Pointer
) -> None:
    margin, dy_stride = columns.before * columns.stride, _padded_size(columns) * columns.stride
    for block in blocks(grid, task):
        dy_plane, dx_plane = (
            dy + block.plane * _padded_size(rows) * dy_stride,
            dx + block.plane * rows.size * rows.stride,
        )
        first, stop = block.first_row, block.first_row + block.rows
        for row in loop(first, stop):
            _copy(dy_plane + ((rows.before + row) * dy_stride + margin), dx_plane + row * rows.stride, rows.stride)
        for row in loop(first, stop):
            _fold_borders(dy_plane + (rows.before + row) * dy_stride, dx_plane + row * rows.stride, columns, borders)
        for index in loop(rows.before + rows.after):
            row = borders[rows.borders + index]
            with when((first <= row) & (row < stop)):
                source = dy_plane + where(index < rows.before, index, index + rows.size) * dy_stride
                _accumulate(source + margin, dx_plane + row * rows.stride, rows.stride)
                _fold_borders(source, dx_plane + row * rows.stride, columns, borders)


@kernel
def fold_padding(task: int, dy: In, dx: Out, grid: Grid, rows: PaddedAxis, columns: PaddedAxis, borders: In) -> None:
    """The gradient along two neighbouring axes. A task owns whole rows of `dx`, and gathers all that falls on them."""
    _fold_blocks(task, dy, dx, grid, rows, columns, borders)
