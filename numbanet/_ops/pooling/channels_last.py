"""Pooling with channels in the lanes of a vector: every lane has the same window, clipped to the data."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._core.casts import outgrows_cache
from ..._core.dispatch import Candidate, unrivalled
from ..._core.tensors import Tensor
from ..._runtime.jit import In, Kernel, Written, kernel
from ..._simd import CACHE_LINE, Pointer, either, load, loop, prefetch, result_of, traced
from ..._simd.runs import cover, filled, run_width, times
from ..._simd.values import as_value
from .folds import Cells, Fold, Running, fold_cells
from .geometry import Pooling
from .jobs import CHANNELS_PER_CYCLE, Job
from .rows import Band, Bands, Rows, plan_rows, registers_at_once, unrolled_window

_SEGMENT_CELLS = 16384  # a row with more outputs than this is shared among tasks


@dataclass(frozen=True)
class Variant:
    fold: Fold
    width: int
    index_dtype: np.dtype | None
    window: tuple[int, int] | None


class Columns(NamedTuple):
    first: Any
    cells: Any
    divisors: Any
    step: Any
    channels: Any
    # With each window, this many cells of the coming rows are prefetched. Those rows start `lead` after its band.
    fetched: Any = 0
    lead: Any = 0
    skips_cache: Any = False


def _fold_window(
    plane: Pointer, rows: Rows, band: Band, first: Any, count: Any, columns: Columns, v: Variant
) -> Running:
    corner = None if v.index_dtype is None else as_value(band.first + first, v.index_dtype, v.width)
    pixels = (start + first + tap * columns.step for start in rows.starts(band) for tap in times(count))
    cells = ((load(plane + pixel * columns.channels, width=v.width), pixel) for pixel in pixels)
    identity = filled(v.fold.identity(plane.dtype), plane, v.width)
    return fold_cells(v.fold, cells, corner, None if isinstance(count, int) else identity)


def _pool_tile(tile: Any, x: Pointer, y: Cells, rows: Rows, columns: Columns, v: Variant) -> None:
    (top, bottom, left, right), channels = tile, columns.channels
    bands = Bands(rows, top)
    for row in loop(top, bottom):
        clipped = bands.next()
        coming = x + ((clipped.plane_start + clipped.first) * channels + columns.lead)
        for column in loop(left, right):
            for cell in loop(0, columns.fetched, CACHE_LINE // x.dtype.itemsize):
                prefetch(coming + (column * columns.fetched + cell))
            first, clipped_count = columns.first[column], columns.cells[column]
            for is_whole in either(v.window is not None and clipped.lines * clipped_count == math.prod(v.window)):
                lines, count = v.window if is_whole and v.window else (clipped.lines, clipped_count)
                band = clipped._replace(lines=lines)
                for channel in cover(channels, v.width):
                    plane = x + band.plane_start * channels + channel
                    window = _fold_window(plane, rows, band, first, count, columns, v)
                    values = window.values
                    if v.fold is Fold.SUM:
                        values /= band.divisor * columns.divisors[column]
                    y.write((row * rows.outputs + column) * channels + channel, values, window.indices)


@traced
def _pool_task(task: Any, x: Pointer, y: Cells, rows: Rows, columns: Columns, v: Variant) -> None:
    values = None if y.values is None else result_of(y.values, columns.skips_cache)
    _pool_tile(rows.of_task(task), x, y._replace(values=values), rows, columns, v)


@kernel
def pool_channels_last(task: int, x: In, y: Written[Cells], rows: Rows, columns: Columns, variant: Variant) -> None:
    _pool_task(task, x, y, rows, columns, variant)


def _plan_windows(x: Tensor, pooling: Pooling, channels: int, index_dtype: np.dtype | None) -> tuple[Columns, Variant]:
    program, windows = x.program, pooling.windows[-1]
    divisors = program.constant(windows.divisor, x.dtype) if pooling.fold is Fold.SUM else None
    first, cells = program.constant(windows.first), program.constant(windows.cells)
    width = run_width(channels, x.dtype, registers_at_once(index_dtype))
    variant = Variant(pooling.fold, width, index_dtype, unrolled_window(pooling))
    return Columns(first, cells, divisors, pooling.axes[-1].dilation, channels), variant


def _steps(job: Job, kernel: Kernel) -> Cells:
    (x, y), pooling = job.operands(), job.pooling
    run = pooling.layout.run
    rows, tasks = plan_rows(x, pooling, _SEGMENT_CELLS // run + 1)
    cells = pooling.layout.planes * pooling.outputs * run * pooling.taps
    columns, variant = _plan_windows(x, pooling, run, job.index_dtype)
    _, height, width = pooling.axes
    skips_cells = height.stride > height.kernel or width.stride > width.kernel
    if outgrows_cache(x) and height.outputs > 1 and rows.segments == 1 and not skips_cells:
        columns = columns._replace(fetched=height.stride * width.stride * run, lead=height.span * width.size * run)
    if y.values is not None and run % variant.width == 0:
        columns = columns._replace(skips_cache=outgrows_cache(x, y.values))
    x.program.step(kernel, tasks, x, y, rows, columns, variant, cycles=cells / CHANNELS_PER_CYCLE)
    return y


CHANNELS_LAST = Candidate(pool_channels_last, unrivalled(_steps))
