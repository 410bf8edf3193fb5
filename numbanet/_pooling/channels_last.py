"""Pooling with channels in the lanes of a vector: every lane has the same window, clipped to the data."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._core.tensors import Tensor
from .._runtime.jit import In, Written, kernel
from .._simd import Pointer, load, loop, splat, traced
from .._simd.runs import cover, filled, run_width
from .._simd.values import as_value
from .folds import Cells, Fold, Running
from .geometry import Pooling
from .rows import Rows, plan_rows

_SEGMENT_CELLS = 16384


@dataclass(frozen=True)
class Variant:
    fold: Fold
    width: int
    index_dtype: np.dtype | None


class Columns(NamedTuple):
    first: Any
    count: Any
    divisors: Any
    step: Any
    channels: Any


@traced
def _pool_tile(task: Any, x: Pointer, y: Cells, rows: Rows, columns: Columns, variant: Variant) -> None:
    fold, width, channels = variant.fold, variant.width, columns.channels
    top, bottom, left, right = rows.of_task(task)
    for row in loop(top, bottom):
        band = rows.band(row)
        for column in loop(left, right):
            first, count = columns.first[column], columns.count[column]
            for channel in cover(channels, width):
                plane = x + band.plane_start * channels + channel
                corner = None if y.indices is None else as_value(band.first + first, variant.index_dtype, width)
                window = Running(fold, filled(fold.identity(x.dtype), x, width), corner)
                for start in rows.starts(band):
                    for tap in loop(count):
                        pixel = start + first + tap * columns.step
                        window.add(load(plane + pixel * channels, width=width), pixel)
                values = window.values
                if fold is Fold.SUM:
                    values /= splat(band.divisor * columns.divisors[column], values)
                y.write((row * rows.outputs + column) * channels + channel, values, window.indices)


@kernel
def pool_channels_last(task: int, x: In, y: Written[Cells], rows: Rows, columns: Columns, variant: Variant) -> None:
    _pool_tile(task, x, y, rows, columns, variant)


def plan_channels_last(kernel: Any, x: Tensor, y: Cells, pooling: Pooling, index_dtype: np.dtype | None) -> None:
    program, windows, average = x.program, pooling.windows[-1], pooling.fold is Fold.SUM
    rows, tasks = plan_rows(program, pooling, _SEGMENT_CELLS // pooling.layout.run + 1, x.dtype if average else None)
    columns = Columns(
        program.constant(windows.first),
        program.constant(windows.count),
        program.constant(windows.divisor, x.dtype) if average else None,
        pooling.axes[-1].dilation,
        pooling.layout.run,
    )
    variant = Variant(
        pooling.fold, run_width(pooling.layout.run, x.dtype, 4 if index_dtype is None else 2), index_dtype
    )
    cells = pooling.layout.planes * pooling.outputs * pooling.layout.run * pooling.taps
    program.step(kernel, tasks, x, y, rows, columns, variant, cycles=cells / 6)
