"""What both pooling kernels know about a row of outputs: the input rows under it, and which task it belongs to."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._core.tensors import Tensor
from ..._core.windows import ceil_div
from ..._simd import Pointer, Variable, minimum, where
from ..._simd.runs import times
from .folds import Fold
from .geometry import Pooling

_UNROLLED_TAPS = 3  # along an axis; a run-time loop of so few costs more than its arithmetic
_TASK_CELLS = 65536  # that one task folds, counting half of each window's


class Band(NamedTuple):
    """The input rows under one row of outputs. Positions count pixels."""

    plane_start: Any
    first: Any  # within the plane
    slices: Any
    lines: Any
    divisor: Any


class Rows(NamedTuple):
    number: Any
    per_task: Any
    segments: Any  # a long row is cut into this many tasks
    outputs: Any  # in a row
    per_plane: Any
    plane_pixels: Any
    table: Any  # first, slices and lines of each band of a plane
    divisors: Any
    slice_step: Any  # None: no window has more than one slice
    line_step: Any

    def of_task(self, task: Any) -> tuple[Any, Any, Any, Any]:
        """The first row and the end, then the first column and the end."""
        row, segment = task // self.segments * self.per_task, task % self.segments
        left, right = ((segment + side) * self.outputs // self.segments for side in (0, 1))
        return row, minimum(row + self.per_task, self.number), left, right

    def starts(self, band: Band) -> Iterator[Any]:
        """Loop over the input rows of a band."""
        for depth in times(1 if self.slice_step is None else band.slices):
            start = band.first if self.slice_step is None else band.first + depth * self.slice_step
            for line in times(band.lines):
                yield start + line * self.line_step


class Bands:
    """The band of each row in turn, from `row` on, with no division for each."""

    def __init__(self, rows: Rows, row: Any) -> None:
        self._rows, self._within = rows, Variable(row % rows.per_plane)
        self._plane_start = Variable(row // rows.per_plane * rows.plane_pixels)

    def next(self) -> Band:
        rows, within, plane_start = self._rows, self._within.value, self._plane_start.value
        is_last = within + 1 == rows.per_plane
        self._within.value = where(is_last, 0, within + 1)
        self._plane_start.value += where(is_last, rows.plane_pixels, 0)
        entry: Pointer = rows.table + 3 * within
        return Band(plane_start, entry[0], entry[1], entry[2], None if rows.divisors is None else rows.divisors[within])


def registers_at_once(index_dtype: np.dtype | None) -> int:
    """Of values. Their indices take as many again."""
    return 4 if index_dtype is None else 2


def unrolled_window(pooling: Pooling) -> tuple[int, int] | None:
    """The height and width of a window that is small enough to be worth machine code of its own."""
    depth, height, width = (axis.kernel for axis in pooling.axes)
    return (height, width) if depth == 1 and max(height, width) <= _UNROLLED_TAPS else None


def plan_rows(x: Tensor, pooling: Pooling, longest: int) -> tuple[Rows, int]:
    """The rows, cut into segments of at most `longest` outputs, and the number of tasks."""
    (depth, height, width), (slices, lines, _) = pooling.axes, pooling.windows
    first = (slices.first[:, None] * height.size + lines.first) * width.size
    table = np.stack(np.broadcast_arrays(first, slices.cells[:, None], lines.cells), axis=-1)
    divisors = np.outer(slices.divisor.astype(float), lines.divisor)
    count, segments = pooling.layout.planes * first.size, ceil_div(width.outputs, longest)
    per_task = ceil_div(_TASK_CELLS * segments, width.outputs * pooling.layout.run * pooling.taps // 2 + 1)
    rows = Rows(
        count,
        per_task,
        segments,
        width.outputs,
        first.size,
        pooling.layout.pixels,
        x.program.constant(table),
        x.program.constant(divisors, x.dtype) if pooling.fold is Fold.SUM else None,
        depth.dilation * height.size * width.size if slices.cells.max() > 1 else None,
        min(height.dilation, height.size) * width.size,
    )
    return rows, ceil_div(count, per_task) * segments
