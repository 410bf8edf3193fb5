"""Pooling with neighbouring pixels in the lanes of a vector.

A window is a product of its axes, so it is folded in two stages. First the input rows under a row of outputs become one
line, which lies in scratch memory between its padding. Then that line is folded sideways, with no border to test for.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._core.casts import fill_span
from ..._core.dispatch import Candidate, unrivalled
from ..._core.windows import round_up
from ..._runtime.jit import In, Kernel, Written, kernel
from ..._simd import (
    Pointer,
    Vector,
    gather,
    load,
    loop,
    maximum,
    minimum,
    shuffle,
    traced,
    vector_of,
    when,
    where,
)
from ..._simd.runs import cover, fetch_ahead, filled, run_width
from ..._simd.shuffles import alternate_order
from .folds import Cells, Fold, Running, fold_cells
from .jobs import PIXELS_PER_CYCLE, Job
from .rows import Band, Bands, Rows, plan_rows, registers_at_once, unrolled_window

_LINE_CELLS, _SPARE_OUTPUTS = 1024, 64  # a row is cut when it has this many cells, and so many outputs more
_MOST_WASTE = 8  # cells of a padded line, or taps, for each cell of data in a window
_LINE_ALIGNMENT = 16  # cells
_SHORT_LINE, _LONG_LINE = 64, 512  # cells; the shorter a line, the more of them pass before a store is done
_LEAST_SUM_SHARE = 8  # a sum in two stages counts as having at least an eighth of the window's terms
_SHUFFLED_STRIDES = 4  # longer strides are gathered


@dataclass(frozen=True)
class Variant:
    fold: Fold
    read_width: int
    write_width: int
    stride: int | None
    window: tuple[int, int] | None
    new_rows: int | None  # that a band adds to the one before it, if the second stage prefetches them


class Columns(NamedTuple):
    size: Any
    kernel: Any
    stride: Any
    dilation: Any
    before: Any
    divisors: Any
    pitch: Any  # of the lines in scratch memory
    # The second stage trails the first by this many lines, since a load that straddles two recent stores has to wait.
    # Lines 0 to `lag` are a ring, and the one after them stays blank.
    lag: Any


def _fold_rows(x: Pointer, blank: Pointer, rows: Rows, band: Band, count: Any, line: Cells, v: Variant) -> None:
    """Fold `count` columns of a band. An unrolled window reads the blank line for each row that its band lacks."""
    width, identity = v.read_width, filled(v.fold.identity(x.dtype), x, v.read_width)

    def cells(i: Any, columns: Any) -> Iterator[tuple[Vector, Any]]:
        for number, start in enumerate(rows.starts(band._replace(lines=v.window[0]) if v.window else band)):
            source = where(number == 0 or number < band.lines, x + band.plane_start + start, blank)
            if v.new_rows is None:
                fetch_ahead(source + i, width, streams=2)
            yield load(source + i, width=width), None if columns is None else columns + start

    for i in cover(count, width):
        columns = None if line.indices is None else vector_of(range(width), line.indices.dtype) + i
        corners = None if columns is None else columns + band.first
        window = fold_cells(v.fold, cells(i, columns), corners, None if v.window else identity)
        line.write(i, window.values, window.indices)


def _fetch_coming_rows(x: Pointer, rows: Rows, band: Band, v: Variant) -> None:
    """One output vector's share. A small window's first stage is so brief that memory would idle during the second."""
    if v.new_rows and v.stride:
        first = band.first + (band.lines - v.new_rows) * rows.line_step
        for start in rows.starts(band._replace(first=first, lines=v.new_rows)):
            fetch_ahead(x + (band.plane_start + start), v.write_width * v.stride, streams=2)


def _fold_columns(line: Cells, columns: Columns, v: Variant) -> list[Any]:
    order = alternate_order(line.values.dtype, v.write_width) if v.stride == 2 else list(range(v.write_width))

    def strided(cells: Pointer, offset: Any) -> Vector:
        if v.stride is None:
            return gather(cells + offset, vector_of(order, np.int64) * columns.stride)
        phase = offset % v.stride if isinstance(offset, int) else 0  # lets neighbouring taps share a load
        loaded = load(cells + (offset - phase), width=v.write_width * v.stride)
        return shuffle(loaded, loaded, [output * v.stride + phase for output in order])

    def tap(offset: Any) -> list[Any]:
        return [None if part is None else strided(part, offset) for part in line]

    window = Running(v.fold, *tap(0))
    step = columns.dilation
    for offset in range(1, v.window[1]) if v.window else loop(step, columns.kernel * step, step):
        values, indices = tap(offset)
        window.add(values, indices, in_order=False)
    return [
        None if part is None else shuffle(part, part, np.argsort(order)) for part in (window.values, window.indices)
    ]


@traced
def _pool_tile(task: Any, x: Pointer, y: Cells, lines: Cells, rows: Rows, columns: Columns, v: Variant) -> None:
    (top, bottom, left, right), pitch, lag = rows.of_task(task), columns.pitch, columns.lag
    origin = left * columns.stride - columns.before  # the input column at the start of a line
    end = origin + (right - left - 1) * columns.stride + (columns.kernel - 1) * columns.dilation + 1
    first, end = maximum(origin, 0), minimum(end, columns.size)
    fill_span(lines.values, (lag + 2) * pitch, v.fold.identity(x.dtype))
    if lines.indices is not None:
        fill_span(lines.indices, (lag + 1) * pitch, np.iinfo(lines.indices.dtype).max)  # padding loses every tie
    leading, trailing, blank = Bands(rows, top), Bands(rows, top), lines.values + (lag + 1) * pitch
    for row in loop(top, bottom + lag):
        band = leading.next()
        with when(row < bottom):
            line = lines.at((row & lag) * pitch + first - origin)
            _fold_rows(x, blank, rows, band._replace(first=band.first + first), end - first, line, v)
        with when(row >= top + lag):
            divisor, line = trailing.next().divisor, lines.at((row - lag & lag) * pitch)
            for i in cover(right - left, v.write_width):
                _fetch_coming_rows(x + (origin + i * columns.stride), rows, band, v)
                values, indices = _fold_columns(line.at(i * columns.stride), columns, v)
                if v.fold is Fold.SUM:
                    values /= load(columns.divisors + left + i, width=v.write_width) * divisor
                y.write((row - lag) * rows.outputs + left + i, values, indices)


@kernel
def pool_channels_first(
    task: int, x: In, y: Written[Cells], lines: Written[Cells], rows: Rows, columns: Columns, variant: Variant
) -> None:
    _pool_tile(task, x, y, lines, rows, columns, variant)


def _refusal(job: Job) -> str | None:
    if job.pooling.layout.run != 1:
        return "it takes planes of one channel"
    width, cells = job.pooling.axes[-1], int(job.pooling.windows[-1].cells.sum())
    padded = (width.outputs - 1) * width.stride + width.span
    is_dense = max(padded, width.outputs * width.kernel) <= _MOST_WASTE * cells
    return None if is_dense else "the windows are mostly padding or gaps"


def _steps(job: Job, kernel: Kernel) -> Cells:
    pooling, index_dtype = job.pooling, job.index_dtype
    program, (_, height, width), average = job.x.program, pooling.axes, pooling.fold is Fold.SUM
    x, y = job.operands(max(pooling.taps // width.kernel + width.kernel, pooling.taps // _LEAST_SUM_SHARE))
    stride = width.stride if width.outputs > 1 else 1
    longest = max(_LINE_CELLS, width.span) // stride + _SPARE_OUTPUTS
    rows, tasks = plan_rows(x, pooling, longest)
    edges = np.arange(rows.segments + 1) * width.outputs // rows.segments
    starts, ends = edges[:-1] * stride - width.before, (edges[1:] - 1) * stride - width.before + width.span
    pitch = round_up(int((ends - starts).max()) + _SHUFFLED_STRIDES, _LINE_ALIGNMENT)
    lag, dtypes = 7 if pitch <= _SHORT_LINE else 3 if pitch <= _LONG_LINE else 1, (x.dtype, index_dtype)
    scratch = Cells(*[None if dtype is None else program.scratch((lag + 2) * pitch, dtype) for dtype in dtypes])
    divisors = program.constant(pooling.windows[-1].divisor, x.dtype) if average else None
    columns = Columns(width.size, width.kernel, stride, width.dilation, width.before, divisors, pitch, lag)
    registers, shuffled = registers_at_once(index_dtype), stride <= _SHUFFLED_STRIDES
    window = unrolled_window(pooling) if width.dilation == 1 else None
    variant = Variant(
        pooling.fold,
        run_width(int((np.minimum(ends, width.size) - np.maximum(starts, 0)).min()), x.dtype, registers),
        run_width(int(np.diff(edges).min()), x.dtype, registers if stride <= 2 else 1),
        stride if shuffled else None,
        window,
        min(height.stride, height.kernel) if window and shuffled else None,
    )
    cycles = pooling.layout.planes * pooling.outputs * pooling.taps / PIXELS_PER_CYCLE
    program.step(kernel, tasks, x, y, scratch, rows, columns, variant, cycles=cycles)
    return y


CHANNELS_FIRST = Candidate(pool_channels_first, unrivalled(_steps), _refusal)
