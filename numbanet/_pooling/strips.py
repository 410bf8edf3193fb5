"""Pooling of small channels-first planes, down a strip of columns at a time.

Each input line is folded sideways as it is read, and the last few such lines stay in registers. Cells thus meet in
row-major order, which settles ties, and next to no work is left for each line or plane.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._core.tensors import Tensor
from .._runtime.jit import In, Written, kernel
from .._simd import (
    Pointer,
    Variable,
    Vector,
    convert,
    fetch,
    lanes,
    lanes_inside,
    load,
    load_where,
    loop,
    maximum,
    minimum,
    opaque,
    shuffle,
    traced,
    vector_of,
    when,
    where,
)
from .._simd.runs import filled
from .._simd.shuffles import alternate_order
from .._tensor.plane_groups import PlaneGroups, group_planes, is_inside, strip_width, suits_strips
from .folds import Cells, Fold, Running
from .geometry import Pooling
from .rows import unrolled_window

_LONGEST_STRIDE = 2
_MOST_STRIPS = 3  # with more, folding the rows first saves more shuffles than the lines cost


@dataclass(frozen=True)
class Variant:
    fold: Fold
    width: int
    window: tuple[int, int]
    stride: tuple[int, int]
    has_indices: bool


class Extent(NamedTuple):
    cells: Any
    outputs: Any
    before: Any
    divisors: Any


def _folded(fold: Fold, cells: list[tuple[Vector, Any]]) -> tuple[Vector, Any]:
    window = Running(fold, *cells[0])
    for values, indices in cells[1:]:
        window.add(values, indices)
    return window.values, window.indices


class _Strip:
    """The outputs from column `left` on, and the last few lines under them.

    Padding holds the identity and the position of the first cell of data after it, so it may win a tie.
    """

    def __init__(self, left: Any, like: Pointer, rows: Extent, columns: Extent, v: Variant) -> None:
        self._rows, self._columns, self._v = rows, columns, v
        (height, taps), stride = v.window, v.stride[1]
        self._order = alternate_order(like.dtype, v.width) if stride == 2 else list(range(v.width))
        self._origin = left * stride - columns.before
        self._identity = filled(v.fold.identity(like.dtype), like, v.width)
        offsets = range(0, taps, stride)  # neighbouring taps share a load
        self._masks = [lanes_inside(self._origin + at, columns.cells, like, v.width * stride) for at in offsets]
        self._is_data = self._taps(self._masks)
        starts = vector_of(self._order, np.int32) * stride + convert(self._origin, np.int32)
        self._positions = [maximum(starts + tap, 0) if v.has_indices else None for tap in range(taps)]
        self._values = [Variable(self._identity) for _ in range(height)]
        self._indices = [Variable(starts) for _ in range(height)]

    def _taps(self, loads: list[Vector]) -> list[Vector]:
        stride = self._v.stride[1]
        places = (divmod(tap, stride) for tap in range(self._v.window[1]))
        return [shuffle(loads[k], loads[k], [lane * stride + phase for lane in self._order]) for k, phase in places]

    def begin(self, plane: Pointer) -> None:
        self._line = Variable(-self._rows.before)
        self._source = Variable(plane + (self._origin - self._rows.before * self._columns.cells))

    def read_line(self, ahead: Any) -> None:
        v, line, source, pitch = self._v, self._line.value, self._source.value, self._columns.cells
        for older, newer in (*pairwise(self._values), *pairwise(self._indices)):
            older.value = newer.value
        self._values[-1].value = self._identity
        if v.has_indices:
            self._indices[-1].value = self._positions[0]
        with when(is_inside(line, self._rows.cells)):
            taps = self._taps([load_where(source + k * v.stride[1], mask) for k, mask in enumerate(self._masks)])
            if v.fold is not Fold.SUM:
                taps = [where(is_data, tap, self._identity) for is_data, tap in zip(self._is_data, taps)]
            self._values[-1].value, indices = _folded(v.fold, list(zip(taps, self._positions)))
            if v.has_indices:
                self._indices[-1].value = indices + line * pitch
        fetch(source + ahead, v.width * v.stride[1], 1)
        self._line.value, self._source.value = line + 1, opaque(source + pitch)

    def outputs(self) -> list[Any]:
        v = self._v
        lines = [(x.value, at.value if v.has_indices else None) for x, at in zip(self._values, self._indices)]
        return [
            part if part is None else shuffle(part, part, np.argsort(self._order)) for part in _folded(v.fold, lines)
        ]


def _pool_strip(
    x: Pointer, y: Cells, planes: Any, group: Any, left: Any, rows: Extent, columns: Extent, v: Variant
) -> None:
    """A line of fewer outputs than lanes runs on into the next, which is written later."""
    strip, height, stride = _Strip(left, x, rows, columns, v), v.window[0], v.stride[0]
    x_plane, y_plane = rows.cells * columns.cells, rows.outputs * columns.outputs
    divisors = None if columns.divisors is None else load(columns.divisors + left, columns.outputs, 1, v.width)
    place = Variable(left)
    for plane in loop(planes):
        strip.begin(x + plane * x_plane)
        for _ in range(height - stride):
            strip.read_line(group * x_plane)
        for row in loop(rows.outputs):
            for _ in range(stride):
                strip.read_line(group * x_plane)
            values, indices = strip.outputs()
            if divisors is not None:
                values /= divisors * rows.divisors[row]
            y.write(place.value, values, indices, planes * y_plane - place.value)
            place.value = opaque(place.value + columns.outputs)


@traced
def _pool_groups(
    task: Any, x: Pointer, y: Cells, groups: PlaneGroups, rows: Extent, columns: Extent, v: Variant
) -> None:
    for plane, planes in groups.of_task(task):
        source, target = x + plane * rows.cells * columns.cells, y.at(plane * rows.outputs * columns.outputs)
        for start in loop(0, columns.outputs, v.width):
            left = minimum(start, maximum(columns.outputs - v.width, 0))
            _pool_strip(source, target, planes, groups.size, left, rows, columns, v)


@kernel
def pool_strips(
    task: int, x: In, y: Written[Cells], groups: PlaneGroups, rows: Extent, columns: Extent, variant: Variant
) -> None:
    _pool_groups(task, x, y, groups, rows, columns, variant)


def fits_strips(x: Tensor, y: Cells, pooling: Pooling) -> bool:
    depth, height, width = pooling.axes
    is_small = pooling.layout.run == depth.size == 1 and suits_strips(pooling.layout.pixels, x.dtype)
    is_dense = all(
        axis.stride <= min(axis.kernel, _LONGEST_STRIDE) and axis.span == axis.kernel for axis in (height, width)
    )
    pays = y.indices is not None or width.stride == 1 or width.outputs <= _MOST_STRIPS * lanes(x.dtype)
    return is_small and is_dense and pays and unrolled_window(pooling) is not None


def plan_strips(x: Tensor, y: Cells, pooling: Pooling) -> None:
    program, layout, (_, height, width) = x.program, pooling.layout, pooling.axes
    rows, columns = (
        Extent(
            axis.size,
            axis.outputs,
            axis.before,
            program.constant(windows.divisor, x.dtype) if pooling.fold is Fold.SUM else None,
        )
        for axis, windows in zip(pooling.axes[1:], pooling.windows[1:])
    )
    window, stride = (height.kernel, width.kernel), (height.stride, width.stride)
    variant = Variant(pooling.fold, strip_width(width.outputs, x.dtype), window, stride, y.indices is not None)
    groups, cycles = (
        group_planes(layout.planes, layout.pixels, x.dtype),
        layout.planes * pooling.outputs * pooling.taps / 4,
    )
    program.step(pool_strips, groups.tasks, x, y, groups, rows, columns, variant, cycles=cycles)
