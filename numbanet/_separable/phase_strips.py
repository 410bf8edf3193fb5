"""The kernel for phases on small planes.

It walks down a strip of columns with the last few widened lines in registers, which leaves next to no work for each
line or plane.
"""

from typing import Any, NamedTuple

from .._core.tensors import Tensor
from .._runtime.jit import In, Out, kernel
from .._simd import (
    Pointer,
    Variable,
    Vector,
    either,
    fetch,
    lanes_inside,
    load_where,
    loop,
    opaque,
    store,
    traced,
    when,
)
from .._simd.runs import filled
from .._tensor.plane_groups import PlaneGroups, group_planes, is_inside
from .phases import Extent, Variant, output_lines, plan_extents, weights_at, widen
from .taps import Taps


class Planes(NamedTuple):
    groups: PlaneGroups
    rows: Extent
    columns: Extent


class _Strip:
    """The columns from cell `left` on, and the last few lines of them, already widened."""

    def __init__(self, left: Any, like: Pointer, p: Planes, v: Variant) -> None:
        self._p, self._v, self._zeros = p, v, filled(0, like, v.width)
        self._masks = {shift: lanes_inside(left + shift, p.columns.cells, like, v.width) for shift in v.columns.shifts}
        self._weights = weights_at(p.columns, v.columns, left, v.width)
        self._parts = [{shift: Variable(self._zeros) for shift in v.rows.shifts} for _ in range(v.columns.period)]

    def read(self, line: Any, source: Pointer) -> None:
        *older, newest = self._v.rows.shifts
        for part in self._parts:
            for shift in older:
                part[shift].value = part[shift + 1].value
            part[newest].value = self._zeros
        with when(is_inside(line, self._p.rows.cells)):
            cells = {shift: load_where(source + shift, mask) for shift, mask in self._masks.items()}
            for part, widened in zip(self._parts, widen(self._v.columns, cells, self._weights)):
                part[newest].value = widened

    def output_lines(self, i: Any) -> list[tuple[Vector, ...]]:
        weights = weights_at(self._p.rows, self._v.rows, i)
        parts = [{shift: line.value for shift, line in part.items()} for part in self._parts]
        return output_lines(self._v.rows, parts, weights)


def _write_line(target: Pointer, vectors: tuple[Vector, ...], length: Any, room: Any) -> None:
    """The last vector runs on into the next line, which is written later; but not beyond `room`, if that is given."""
    for number, vector in enumerate(vectors):
        start = number * vector.lanes
        with when(start == 0 or start < length):
            store(target + start, vector, None if room is None else room - start)


def _mix_strip(x: Pointer, y: Pointer, planes: Any, left: Any, p: Planes, v: Variant) -> None:
    strip, shifts, period, pitch = _Strip(left, y, p, v), v.rows.shifts, v.rows.period, p.columns.outputs
    x_plane, y_plane, first = p.rows.cells * p.columns.cells, p.rows.outputs * pitch, left * v.columns.period
    steps, end = (p.rows.outputs + period - 1) // period, planes * y_plane
    for plane in loop(planes):
        source, place = (
            Variable(x + (plane * x_plane + shifts[0] * p.columns.cells + left)),
            Variable(plane * y_plane + first),
        )
        for line in loop(shifts[0], steps + shifts[-1]):
            strip.read(line, source.value)
            fetch(source.value + p.groups.size * x_plane, 1, 1)
            source.value, i = opaque(source.value + p.columns.cells), line - shifts[-1]
            with when(i >= 0):
                lines = strip.output_lines(i)
                for is_last in either(i + 1 == steps):
                    for phase, vectors in enumerate(lines):
                        at = place.value + phase * pitch
                        with when(not is_last or i * period + phase < p.rows.outputs):
                            _write_line(y + at, vectors, pitch - first, end - at if is_last else None)
                            fetch(y + (at + p.groups.size * y_plane), len(vectors) * v.width, 1)
                place.value = opaque(place.value + period * pitch)


@traced
def _mix_groups(task: Any, x: Pointer, y: Pointer, p: Planes, v: Variant) -> None:
    last_strip = (p.columns.outputs - 1) // (v.columns.period * v.width)
    for plane, planes in p.groups.of_task(task):
        source, target = x + plane * p.rows.cells * p.columns.cells, y + plane * p.rows.outputs * p.columns.outputs
        for strip in loop(last_strip + 1):  # from the right, since that strip spills into the leftmost
            _mix_strip(source, target, planes, (last_strip - strip) * v.width, p, v)


@kernel
def mix_strips(task: int, x: In, y: Out, planes: Planes, variant: Variant) -> None:
    _mix_groups(task, x, y, planes, variant)


def plan_strips(x: Tensor, y: Tensor, planes: int, rows: Taps, columns: Taps, v: Variant) -> None:
    groups = group_planes(planes, rows.outputs * columns.outputs, x.dtype)
    sizes = Planes(groups, *plan_extents(x, rows, columns, v))
    x.program.step(mix_strips, groups.tasks, x, y, sizes, v, cycles=(x.size + y.size) / 3)
