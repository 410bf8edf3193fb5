"""The kernels of `pad` and its gradient. A cell is all that follows the last padded axis, and is contiguous."""

from typing import Any, NamedTuple

from ..._runtime.jit import In, Out, kernel
from ..._simd import (
    Pointer,
    Variable,
    bit_length,
    either,
    lanes,
    load,
    loop,
    maximum,
    minimum,
    spans,
    store,
    traced,
    when,
    where,
)
from ..._simd.runs import aligned_cover
from ..map.walks import Grid, blocks, fitted_cover, fitting_width, line_lanes, take
from .modes import NO_SOURCE

_LEAST_COPIED = 32  # cells


class PaddedAxis(NamedTuple):
    size: Any
    before: Any
    after: Any
    stride: Any  # in the unpadded array
    period: Any  # these two as `repetition` gives them
    mirror: Any


def _padded_size(axis: PaddedAxis) -> Any:
    return axis.before + axis.size + axis.after


def _repeated(axis: PaddedAxis, position: Any) -> Any:
    """The position in the data that an added cell repeats, or NO_SOURCE."""
    offset = position - axis.before
    phase = Variable(where(offset < 0, offset + axis.period, where(offset < axis.period, offset, offset - axis.period)))
    with when((axis.period > 1) & ((phase.value < 0) | (phase.value >= axis.period))):  # spares most a division
        phase.value = (position + axis.period - axis.before % axis.period) % axis.period
    edge = where(axis.period == 0, NO_SOURCE, where(offset < 0, 0, axis.size - 1))
    return where(axis.period > 1, minimum(phase.value, axis.mirror - phase.value), edge)


def _source(axis: PaddedAxis, position: Any) -> Any:
    source = Variable(position - axis.before)
    with when((source.value < 0) | (source.value >= axis.size)):
        source.value = _repeated(axis, position)
    return source.value


def _copy(x: Pointer, y: Pointer, count: Any) -> None:
    for i, width in fitted_cover(count, line_lanes(y)):
        store(y + i, take(x + i, width))


def _plane_start(outer: Pointer, depth: Any, plane: Any) -> Any:
    """Where in the data a padded plane begins, or NO_SOURCE."""
    rest, start = Variable(plane), Variable(0)
    for level in loop(depth):
        axis = PaddedAxis(*[outer[level * len(PaddedAxis._fields) + i] for i in range(len(PaddedAxis._fields))])
        source = _source(axis, rest.value % _padded_size(axis))
        start.value = where(minimum(source, start.value) < 0, NO_SOURCE, start.value + source * axis.stride)
        rest.value //= _padded_size(axis)
    return start.value


class Padding(NamedTuple):
    grid: Grid  # over the result, in cells
    outer: Any  # the axes that number the planes, innermost first
    depth: int
    rows: PaddedAxis
    columns: PaddedAxis


def _fill(pattern: Pointer, y: Pointer, start: Any, stop: Any, width: int, limit: Any) -> None:
    """Set the words from `start` to `stop`, and perhaps their neighbours, but none at `limit` or beyond."""
    for i in loop(start, stop, width):
        i = minimum(i, limit - width)
        store(y + i, take(pattern + (i & 1), width))  # the widest values are two words


class _Border(NamedTuple):
    """The added cells on one side of a block. Those from `listed` on repeat the ones before them."""

    start: Any
    listed: Any
    stop: Any


def _list_sources(axis: PaddedAxis, start: Any, stop: Any, sources: Pointer) -> _Border:
    listed = minimum(stop, start + where(axis.period < _LEAST_COPIED, axis.period * _LEAST_COPIED, axis.period))
    for column in loop(start, listed):
        sources[column] = _repeated(axis, column)
    return _Border(start, listed, stop)


def _repeat_cells(x: Pointer, y: Pointer, sources: Pointer, border: _Border, cell: Any) -> None:
    start, listed, stop = border
    for single in either(cell == 1):
        for column in loop(start, listed):
            if single:
                y[column] = x[sources[column]]
            else:
                _copy(x + sources[column] * cell, y + column * cell, cell)
    with when(listed < stop):
        for doubling in loop(bit_length((stop - start - 1) // (listed - start))):
            done = (listed - start) << doubling
            _copy(y + start * cell, y + (start + done) * cell, minimum(done, stop - start - done) * cell)


@traced
def _pad_blocks(task: Any, x: Pointer, y: Pointer, padding: Padding, pattern: Any, sources: Any) -> None:
    grid, axis, cell = padding.grid, padding.columns, padding.columns.stride
    for block in blocks(grid, task):
        plane_start = _plane_start(padding.outer, padding.depth, block.plane)
        first, stop = block.first_column, block.first_column + block.columns
        data_first, data_stop = (minimum(maximum(axis.before + edge, first), stop) for edge in (0, axis.size))
        count = (data_stop - data_first) * cell
        sides = ((first, data_first), (data_stop, stop)) if pattern is None else ()
        borders = [_list_sources(axis, *side, sources - first) for side in sides]
        for width in fitting_width(where(count > 0, count, block.columns * cell), line_lanes(y)):
            for row in loop(block.first_row, block.first_row + block.rows):
                target = y + (block.plane * grid.rows + row) * grid.columns * cell
                source = _source(padding.rows, row)
                data = x + (plane_start + source * padding.rows.stride)
                blank = minimum(source, plane_start) < 0
                for border in borders:
                    _repeat_cells(data, target, sources - first, border, cell)
                if pattern is not None:  # first, so that the data overwrites what whole vectors spill
                    for start, end in (first, where(blank, data_stop, data_first)), (data_stop, stop):
                        _fill(pattern, target, start * cell, end * cell, min(width, lanes(y)), stop * cell)
                with when(~blank & (count > 0)):
                    data, target = data + (data_first - axis.before) * cell, target + data_first * cell
                    for i, part in aligned_cover(target, count, width):
                        store(target + i, take(data + i, part))


@kernel
def pad_rows(task: int, x: In, y: Out, padding: Padding, pattern: Any, sources: Out) -> None:
    """`pattern` holds the constant, repeated for a cache line and a word more.

    In the other modes it is None, and `sources` is scratch memory for each column of a block.
    """
    _pad_blocks(task, x, y, padding, pattern, sources)


def _accumulate(x: Pointer, y: Pointer, count: Any) -> None:
    for i, live in spans(count, lanes(y)):
        if live is None:
            store(y + i, load(y + i) + load(x + i))
        else:
            for j in loop(i, count):
                y[j] += x[j]


def _fold_borders(dy: Pointer, dx: Pointer, axis: PaddedAxis) -> None:
    """Add each added cell of a row to the cell that it repeats."""
    for single in either(axis.stride == 1):
        for index in loop(axis.before + axis.after):
            column = where(index < axis.before, index, index + axis.size)
            source = _repeated(axis, column)
            if single:
                dx[source] += dy[column]
            else:
                _accumulate(dy + column * axis.stride, dx + source * axis.stride, axis.stride)


@traced
def _fold_blocks(task: Any, dy: Pointer, dx: Pointer, grid: Grid, rows: PaddedAxis, columns: PaddedAxis) -> None:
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
            _fold_borders(dy_plane + (rows.before + row) * dy_stride, dx_plane + row * rows.stride, columns)
        for index in loop(rows.before + rows.after):
            position = where(index < rows.before, index, index + rows.size)
            row = _repeated(rows, position)
            with when((first <= row) & (row < stop)):
                source = dy_plane + position * dy_stride
                _accumulate(source + margin, dx_plane + row * rows.stride, rows.stride)
                _fold_borders(source, dx_plane + row * rows.stride, columns)


@kernel
def fold_padding(task: int, dy: In, dx: Out, grid: Grid, rows: PaddedAxis, columns: PaddedAxis) -> None:
    """The gradient along two neighbouring axes. A task owns whole rows of `dx`, and gathers all that falls on them."""
    _fold_blocks(task, dy, dx, grid, rows, columns)
