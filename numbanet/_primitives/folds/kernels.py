"""Kernels that reduce the middle axis of an (outer, length, inner) array, a piece of that axis at a time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._core.expression import Formula
from ..._runtime.jit import In, Out, kernel
from ..._simd import (
    Pointer,
    Variable,
    Vector,
    cases,
    convert,
    fold_lanes,
    lanes,
    leading_lanes,
    load,
    local_array,
    loop,
    minimum,
    shuffle,
    spans,
    splat,
    store,
    traced,
    where,
)
from ..._simd.runs import fetch_ahead
from ..._simd.shuffles import fold_each
from ..map.walks import Grid, blocks, fitted_cover, repeat, take

# A task keeps this many running totals, in the nearest cache.
MOST_TOTALS = 1024
# Vectors that are combined with each other before they join a running total.
_UNROLL = 4
# The two halves of such a row are read side by side, which keeps more cache lines in flight.
_LONG_ROW = 8192
# Rows of up to so many vectors are short, and so many of them share the shuffles that end their folds.
_SHORT_ROW, _SHORT_ROWS = 2 * _UNROLL, 8


@dataclass(frozen=True)
class Fold:
    """result = finish(combination of term(x, shift), shift, count). The shift keeps terms from overflowing."""

    term: Formula
    combine: Formula
    finish: Formula
    # Whether a few float terms may be combined pairwise before they are widened, which saves most conversions.
    widen_late: bool = False


class Extent(NamedTuple):
    """The array is (outer, length, inner). It is reduced to (outer, pieces, inner), `piece` elements at a time."""

    length: int
    piece: int
    identity: Any  # its dtype is that of the running totals
    cells: float  # how many elements of the original array each final result stands for
    factor: Any


def _width(x: Pointer | np.dtype, extent: Extent) -> int:
    return min(lanes(x), 2 * lanes(extent.identity))


def _identities(extent: Extent, width: int) -> Any:
    vector = splat(extent.identity, extent.identity)
    return shuffle(vector, vector, [0] * width)


def _combined(fold: Fold, values: list[Any]) -> Any:
    half = len(values) // 2
    return fold.combine(_combined(fold, values[:half]), _combined(fold, values[half:])) if half else values[0]


def _finish(totals: Pointer, shifts: Pointer | None, y: Pointer, count: Any, extent: Extent, fold: Fold) -> None:
    for i, width in fitted_cover(count, min(lanes(totals), 16)):
        shift = None if shifts is None else convert(take(shifts + i, width), totals)
        result = fold.finish(take(totals + i, width), shift, extent.cells)
        store(y + i, result if extent.factor is None else result * extent.factor)


def _term_dtype(dtype: np.dtype, extent: Extent, fold: Fold) -> np.dtype:
    return dtype if fold.widen_late and dtype.kind == "f" else extent.identity.dtype


def _total(values: list[Any], shift: Any, extent: Extent, fold: Fold) -> Any:
    """The combined terms of a few vectors."""
    dtype = _term_dtype(values[0].dtype, extent, fold)
    return convert(_combined(fold, [fold.term(value, shift, dtype) for value in values]), extent.identity)


def _row_total(x: Pointer, shift: Any, count: Any, extent: Extent, fold: Fold) -> Any:
    width = _width(x, extent)
    step = _UNROLL * width
    total, whole = Variable(_identities(extent, width)), count - count % step
    half = where(count >= _LONG_ROW, whole // (2 * step) * step, 0)
    for first, stop, offsets in (0, half, (0, half)), (2 * half, whole, (0,)):
        for i in loop(first, stop, step):
            if len(offsets) == 1:
                fetch_ahead(x + i, step)
            values = [take(x + offset + (i + k * width), width) for offset in offsets for k in range(_UNROLL)]
            total.value = fold.combine(total.value, _total(values, shift, extent, fold))
    for i, live in spans(count - whole, width):
        term = _total([load(x + (whole + i), live, 0, width)], shift, extent, fold)
        term = term if live is None else where(leading_lanes(live, width), term, extent.identity)
        total.value = fold.combine(total.value, term)
    return fold_lanes(fold.combine, total.value)


@traced
def _fold_rows(task: Any, x: Pointer, shifts: Any, y: Pointer, grid: Grid, extent: Extent, fold: Fold) -> None:
    totals = local_array(extent.identity.dtype, MOST_TOTALS)
    for block in blocks(grid, task):
        for piece in loop(block.first_column, block.first_column + block.columns):
            start = piece * extent.piece
            for i in loop(block.rows):
                row = block.first_row + i
                shift = None if shifts is None else repeat(shifts + row, _width(x, extent))
                count = minimum(extent.length - start, extent.piece)
                totals[i] = _row_total(x + (row * extent.length + start), shift, count, extent, fold)
            row_shifts = None if shifts is None else shifts + block.first_row
            _finish(totals, row_shifts, y + (block.first_row * grid.columns + piece), block.rows, extent, fold)


@kernel
def fold_rows(task: int, x: In, shifts: Any, y: Out, grid: Grid, extent: Extent, fold: Fold) -> None:
    """For inner = 1. The grid is (1, outer, pieces), and a task takes pieces of one row or several whole rows."""
    _fold_rows(task, x, shifts, y, grid, extent, fold)


def is_short(dtype: np.dtype, extent: Extent) -> bool:
    return extent.length <= _SHORT_ROW * _width(dtype, extent)


def _short_totals(x: Pointer, shifts: Any, rows: list[Any], extent: Extent, fold: Fold) -> Vector:
    width, dtype = _width(x, extent), _term_dtype(x.dtype, extent, fold)
    identities = convert(_identities(extent, width), dtype)
    totals = [Variable(identities) for _ in rows]
    for i, live in spans(extent.length, width):
        fetch_ahead(x + (rows[0] * extent.length + i * len(rows)), width * len(rows))
        for row, total in zip(rows, totals):
            shift = None if shifts is None else repeat(shifts + row, width)
            term = fold.term(load(x + (row * extent.length + i), live, 0, width), shift, dtype)
            term = term if live is None else where(leading_lanes(live, width), term, identities)
            total.value = fold.combine(total.value, term)
    return fold_each(fold.combine, [convert(total.value, extent.identity) for total in totals])


@traced
def _fold_short_rows(task: Any, x: Pointer, shifts: Any, y: Pointer, grid: Grid, extent: Extent, fold: Fold) -> None:
    totals = local_array(extent.identity.dtype, MOST_TOTALS)
    together = min(_SHORT_ROWS, lanes(extent.identity), _width(x, extent))
    for block in blocks(grid, task):
        for i in loop(0, block.rows, together):
            rows = [block.first_row + minimum(i + k, block.rows - 1) for k in range(together)]
            store(totals + i, _short_totals(x, shifts, rows, extent, fold))
        row_shifts = None if shifts is None else shifts + block.first_row
        _finish(totals, row_shifts, y + block.first_row, block.rows, extent, fold)


@kernel
def fold_short_rows(task: int, x: In, shifts: Any, y: Out, grid: Grid, extent: Extent, fold: Fold) -> None:
    """`fold_rows` for rows of a few vectors, whose time would otherwise go to folding the lanes of each."""
    _fold_short_rows(task, x, shifts, y, grid, extent, fold)


def _stacked(x: Pointer, shifts: Any, i: Any, live: Any, rows: int, stride: Any, extent: Extent, fold: Fold) -> Any:
    """The total of the vectors at column `i` of a few rows."""
    width = _width(x, extent)
    shift = None if shifts is None else load(shifts + i, live, 0, width)
    values = [load(x + (row * stride + i), live, 0, width) for row in range(rows)]
    return _total(values, shift, extent, fold) if rows else _identities(extent, width)


@traced
def _fold_columns(task: Any, x: Pointer, shifts: Any, y: Pointer, grid: Grid, extent: Extent, fold: Fold) -> None:
    width, inner = _width(x, extent), grid.columns
    totals = local_array(extent.identity.dtype, MOST_TOTALS)
    for block in blocks(grid, task):
        start = block.first_row * extent.piece
        count = minimum(extent.length - start, extent.piece)
        source = x + ((block.plane * extent.length + start) * inner + block.first_column)
        column_shifts = None if shifts is None else shifts + (block.plane * inner + block.first_column)
        for rows in cases(count % _UNROLL, range(_UNROLL)):
            for i, live in spans(block.columns, width):
                store(totals + i, _stacked(source, column_shifts, i, live, rows, inner, extent, fold))
        doubled = count % (2 * _UNROLL)
        for rows, first, stop in (_UNROLL, count % _UNROLL, doubled), (2 * _UNROLL, doubled, count):
            for row in loop(first, stop, rows):
                for i, live in spans(block.columns, width):
                    more = _stacked(source + row * inner, column_shifts, i, live, rows, inner, extent, fold)
                    store(totals + i, fold.combine(take(totals + i, width), more))
        target = y + ((block.plane * grid.rows + block.first_row) * inner + block.first_column)
        _finish(totals, column_shifts, target, block.columns, extent, fold)


@kernel
def fold_columns(task: int, x: In, shifts: Any, y: Out, grid: Grid, extent: Extent, fold: Fold) -> None:
    """The grid is (outer, pieces, inner), and a task takes one piece."""
    _fold_columns(task, x, shifts, y, grid, extent, fold)
