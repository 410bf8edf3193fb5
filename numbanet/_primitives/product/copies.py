"""Copies of strided matrices into and out of scratch memory: all packing, padding and change of layout."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ..._core.windows import round_up
from ..._runtime.jit import routine
from ..._simd import (
    CACHE_LINE,
    Pointer,
    Variable,
    Vector,
    cases,
    either,
    lane_numbers,
    lanes,
    load,
    load_transposed,
    local_array,
    loop,
    minimum,
    shuffle,
    spans,
    splat,
    store,
    traced,
    transpose,
    when,
    where,
)
from ..._simd.runs import cover
from .sinks import BIAS_BY_LANE, Sink, bias_vector, writers
from .tile import Lines

_BOUNCE_COLUMNS = 256
_STREAMS = 2  # the CPU runs ahead in each. Eight read memory a third slower on Zen 5.


class Matrix(NamedTuple):
    data: Any
    row_step: int
    column_step: int


@traced
def transposed(matrix: Matrix) -> Matrix:
    return Matrix(matrix.data, matrix.column_step, matrix.row_step)


@traced
def corner(matrix: Matrix, offset: int, row: int, column: int) -> Matrix:
    """What lies from this row and column on, in the matrix that is `offset` elements further."""
    return matrix._replace(data=matrix.data + (offset + row * matrix.row_step + column * matrix.column_step))


@functools.lru_cache(256)
def _line_offsets(rows: int, row_step: int, columns: int, column_step: int, itemsize: int) -> np.ndarray:
    if row_step < column_step:
        return _line_offsets(columns, column_step, rows, row_step, itemsize)
    if row_step == columns * column_step:
        rows, columns = 1, rows * columns
    line = max(CACHE_LINE // (itemsize * max(column_step, 1)), 1)
    picked = np.arange((columns - 1) % line, columns, line)
    offsets = np.ravel(np.arange(rows, dtype=np.int64)[:, None] * row_step + picked * column_step)
    woven = len(offsets) - len(offsets) % _STREAMS
    offsets[:woven] = offsets[:woven].reshape(_STREAMS, -1).T.ravel()
    return offsets


def cache_lines(matrix: Matrix, rows: int, columns: int) -> Lines:
    """An element in each cache line of a block, from its corner, in several streams that take turns.

    A row's first line is left out if it may begin earlier, since it then came with the block before.
    """
    offsets = _line_offsets(rows, matrix.row_step, columns, matrix.column_step, matrix.data.dtype.itemsize)
    return Lines(None, matrix.data.program.constant(offsets), len(offsets))


def _load_strided(start: Pointer, step: Any, live: Any) -> Vector:
    """Lane by lane, which beats the gather instructions on most CPUs; dead lanes read the first element again."""
    offsets = [lane * step if live is None else where(live > lane, lane * step, 0) for lane in range(lanes(start))]
    vectors = [splat(start[offset], start) for offset in offsets]
    result, count = vectors[0], len(vectors)
    for lane in range(1, count):
        result = shuffle(result, vectors[lane], [pick + count * (pick == lane) for pick in range(count)])
    return result if live is None else where(lane_numbers(start) < live, result, 0)


def _load_alternate(start: Pointer, live: Any) -> Vector:
    width = lanes(start)
    if live is None:  # the second load ends on the last element that is wanted
        picks = [2 * lane + (2 * lane >= width) for lane in range(width)]
        return shuffle(load(start), load(start + width - 1), picks)
    return shuffle(load(start, 2 * live - 1), load(start + width, 2 * live - 1 - width), range(0, 2 * width, 2))


def _copy_transposing(source: Matrix, rows: Any, columns: Any, target: Pointer, pitch: Any) -> None:
    width = lanes(target)
    blocks = (columns + width - 1) // width
    for row, live in spans(rows, width):
        for index in loop(blocks):  # backwards, since the last block may run over into the next row
            column = (blocks - 1 - index) * width
            starts = [source.data + row + (column + lane) * source.column_step for lane in range(width)]
            for is_whole in either(live is None and columns - column >= width):
                lines = [] if is_whole else [Variable(splat(0, target)) for _ in starts]
                for lane, line in enumerate(lines):
                    with when(columns - column > lane):
                        line.value = load(starts[lane], live)
                vectors = load_transposed(starts) if is_whole else transpose([line.value for line in lines])
                for lane, vector in enumerate(vectors):
                    with when(True if live is None else live > lane):
                        store(target + (row + lane) * pitch + column, vector)


@traced
def _copy_matrix(source: Matrix, rows: int, columns: int, target: Pointer, pitch: int) -> None:
    width, step = lanes(target), source.column_step
    contiguous, transposing, alternate, strided = range(4)
    way = where((source.row_step == 1) & (rows > 2), transposing, where(step == 2, alternate, strided))
    for chosen in cases(where((step == 1) | (columns == 1), contiguous, way), range(4)):
        if chosen == transposing:
            _copy_transposing(source, rows, columns, target, pitch)
            continue
        for row in loop(rows):
            start = source.data + row * source.row_step
            for column, live in spans(columns, width):
                if chosen == contiguous:
                    vector = load(start + column, live)
                elif chosen == alternate:
                    vector = _load_alternate(start + 2 * column, live)
                else:
                    vector = _load_strided(start + column * step, step, live)
                store(target + row * pitch + column, vector)


@routine
def copy_matrix(source: Matrix, rows: int, columns: int, target: Pointer, pitch: int) -> None:
    """Copy to rows `pitch` apart, filling each row's last vector with zeros. So `target` needs a vector of slack."""
    _copy_matrix(source, rows, columns, target, pitch)


@traced
def zero_matrix(rows: int, columns: int, target: Pointer, pitch: int) -> None:
    for row in loop(rows):
        for column in loop(0, columns, lanes(target)):
            store(target + row * pitch + column, 0)


def _write_rows(source: Matrix, rows: Any, columns: Any, sink: Sink, steps: Any, first: tuple[Any, Any]) -> None:
    width, (row_step, column_step) = lanes(source.data), steps
    for write in writers(sink, with_shortcut=True):
        for row in loop(rows):
            start, target = source.data + row * source.row_step, (first[0] + row) * row_step + first[1] * column_step
            for is_contiguous in either((column_step == 1) & (columns >= width)):
                if is_contiguous:
                    for column in cover(columns, width):
                        bias = bias_vector(sink, first[1] + column, first[0] + row)
                        write(target + column, load(start + column), bias)
                    continue
                shared = bias_vector(sink, 0, first[0] + row, 0)[0]
                for by_lane in either(sink.bias_kind == BIAS_BY_LANE):
                    for column in loop(columns):
                        bias = sink.bias[first[1] + column] if by_lane else shared
                        write(target + column * column_step, start[column], bias)


@traced
def _write_matrix(source: Matrix, rows: int, columns: int, sink: Sink, steps: tuple[int, int]) -> None:
    width = lanes(source.data)
    bounce, is_direct = local_array(source.data.dtype, (width + 1) * _BOUNCE_COLUMNS), source.column_step == 1
    row_block, column_block = where(is_direct, rows, width), where(is_direct, columns, _BOUNCE_COLUMNS)
    for row in loop(0, rows, row_block):
        for column in loop(0, columns, column_block):
            shape = minimum(rows - row, row_block), minimum(columns - column, column_block)
            part = source._replace(data=source.data + row * source.row_step + column * source.column_step)
            with when(~is_direct):
                copy_matrix(part, *shape, bounce, _BOUNCE_COLUMNS)
            ready = Matrix(where(is_direct, part.data, bounce), where(is_direct, part.row_step, _BOUNCE_COLUMNS), 1)
            _write_rows(ready, *shape, sink, steps, (row, column))


@routine
def write_matrix(source: Matrix, rows: int, columns: int, sink: Sink, steps: tuple[int, int]) -> None:
    """Pass a matrix through a sink, whose addend must not be its data. `steps` are the sink's, by row and by column."""
    _write_matrix(source, rows, columns, sink, steps)


def spread_out(elements: int, dtype: Any) -> int:
    """Round up to an odd number of cache lines: rows that far apart do not crowd into a few cache sets."""
    line = CACHE_LINE // dtype.itemsize
    return round_up(elements, line) | line
