"""Pooling with neighbouring pixels in the lanes of a vector.

A window is a product of its axes, so it is folded in two stages. First the input rows under a row of outputs become one
line, which lies in scratch memory between its padding. Then that line is folded sideways, with no border to test for.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._core.casts import fill_span
from .._core.tensors import Tensor
from .._core.windows import round_up
from .._runtime.jit import In, Written, kernel
from .._simd import Pointer, Vector, gather, load, loop, maximum, minimum, shuffle, traced, vector_of
from .._simd.runs import cover, filled, run_width
from .folds import Cells, Fold, Running
from .geometry import Pooling
from .rows import Rows, plan_rows

_LINE_CELLS = 2048  # of scratch memory, which should stay in L1
_SHUFFLED_STRIDES = 4  # longer strides are gathered


@dataclass(frozen=True)
class Variant:
    fold: Fold
    read_width: int
    write_width: int
    stride: int | None


class Columns(NamedTuple):
    size: Any
    kernel: Any
    stride: Any
    dilation: Any
    before: Any
    divisors: Any
    pitch: Any  # of the lines in scratch memory
    lines: Any  # written before any is read, since a load that straddles two recent stores has to wait for them


def _fold_rows(x: Pointer, line: Cells, offset: Any, count: Any, rows: Rows, row: Any, left: Any, v: Variant) -> None:
    """Fold `count` columns from `left` on, over the band of a row."""
    band, width = rows.band(row), v.read_width
    for i in cover(count, width):
        columns = corners = None
        if line.indices is not None:
            columns = vector_of(range(width), line.indices.dtype) + (left + i)
            corners = columns + band.first
        window = Running(v.fold, filled(v.fold.identity(x.dtype), x, width), corners)
        for start in rows.starts(band):
            values = load(x + band.plane_start + left + i + start, width=width)
            window.add(values, None if columns is None else columns + start)
        line.write(offset + i, window.values, window.indices)


def _strided(pointer: Pointer, stride: Any, v: Variant) -> Vector:
    if v.stride is None:
        return gather(pointer, vector_of(range(v.write_width), np.int64) * stride)
    cells = load(pointer, width=v.write_width * v.stride)
    return shuffle(cells, cells, range(0, cells.lanes, v.stride))


def _fold_columns(line: Cells, offset: Any, columns: Columns, v: Variant) -> Running:
    def tap(number: Any) -> list[Any]:
        start = offset + number * columns.dilation
        return [None if part is None else _strided(part + start, columns.stride, v) for part in line]

    window = Running(v.fold, *tap(0))
    for number in loop(1, columns.kernel):
        values, indices = tap(number)
        window.add(values, indices, in_order=False)
    return window


@traced
def _pool_tile(task: Any, x: Pointer, y: Cells, lines: Cells, rows: Rows, columns: Columns, v: Variant) -> None:
    top, bottom, left, right = rows.of_task(task)
    origin = left * columns.stride - columns.before  # the input column at the start of a line
    end = origin + (right - left - 1) * columns.stride + (columns.kernel - 1) * columns.dilation + 1
    first, end = maximum(origin, 0), minimum(end, columns.size)
    fill_span(lines.values, columns.lines * columns.pitch, v.fold.identity(x.dtype))
    if lines.indices is not None:
        fill_span(lines.indices, columns.lines * columns.pitch, np.iinfo(lines.indices.dtype).max)  # loses every tie
    for group in loop(top, bottom, columns.lines):
        count = minimum(bottom - group, columns.lines)
        for line in loop(count):
            _fold_rows(x, lines, line * columns.pitch + first - origin, end - first, rows, group + line, first, v)
        for line in loop(count):
            row = group + line
            divisor = rows.band(row).divisor
            for i in cover(right - left, v.write_width):
                window = _fold_columns(lines, line * columns.pitch + i * columns.stride, columns, v)
                values = window.values
                if v.fold is Fold.SUM:
                    values /= load(columns.divisors + left + i, width=v.write_width) * divisor
                y.write(row * rows.outputs + left + i, values, window.indices)


@kernel
def pool_channels_first(
    task: int, x: In, y: Written[Cells], lines: Written[Cells], rows: Rows, columns: Columns, variant: Variant
) -> None:
    _pool_tile(task, x, y, lines, rows, columns, variant)


def fits_lines(pooling: Pooling) -> bool:
    """Whether a padded line is worth making: it is not if the windows are mostly padding or gaps."""
    width, cells = pooling.axes[-1], int(pooling.windows[-1].count.sum())
    padded = (width.outputs - 1) * width.stride + width.span
    return max(padded, width.outputs * width.kernel) <= 8 * cells


def plan_channels_first(kernel: Any, x: Tensor, y: Cells, pooling: Pooling, index_dtype: np.dtype | None) -> None:
    program, width, average = x.program, pooling.axes[-1], pooling.fold is Fold.SUM
    stride = width.stride if width.outputs > 1 else 1
    longest = max(_LINE_CELLS, width.span) // stride + 64
    rows, tasks = plan_rows(program, pooling, longest, x.dtype if average else None)
    edges = np.arange(rows.segments + 1) * width.outputs // rows.segments
    starts, ends = edges[:-1] * stride - width.before, (edges[1:] - 1) * stride - width.before + width.span
    pitch = round_up(int((ends - starts).max()) + _SHUFFLED_STRIDES, 16)
    lines, dtypes = min(_LINE_CELLS // pitch + 1, rows.per_task), (x.dtype, index_dtype)
    scratch = Cells(*[None if dtype is None else program.scratch(lines * pitch, dtype) for dtype in dtypes])
    divisors = program.constant(pooling.windows[-1].divisor, x.dtype) if average else None
    columns = Columns(width.size, width.kernel, stride, width.dilation, width.before, divisors, pitch, lines)
    registers, shuffled = 4 if index_dtype is None else 2, stride <= _SHUFFLED_STRIDES
    variant = Variant(
        pooling.fold,
        run_width(int((np.minimum(ends, width.size) - np.maximum(starts, 0)).min()), x.dtype, registers),
        run_width(int(np.diff(edges).min()), x.dtype, registers if stride <= 2 else 1),
        stride if shuffled else None,
    )
    cycles = pooling.layout.planes * pooling.outputs * pooling.taps / 4
    program.step(kernel, tasks, x, y, scratch, rows, columns, variant, cycles=cycles)
