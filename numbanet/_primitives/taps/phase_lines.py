"""The kernel for phases.

It walks along the lines, so it writes in order. The last few widened lines wait in scratch memory.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._core.casts import outgrows_cache, task_cells
from ..._core.dispatch import Candidate, unrivalled
from ..._core.windows import ceil_div, round_up
from ..._runtime.jit import In, Kernel, Out, kernel
from ..._simd import (
    TARGET,
    Pointer,
    Variable,
    Vector,
    either,
    lanes,
    lanes_inside,
    load,
    load_where,
    loop,
    maximum,
    minimum,
    opaque,
    reinterpret,
    result_of,
    store,
    traced,
    when,
    where,
)
from ..._simd.runs import fetch_ahead
from .passes import Pass
from .periods import Pattern
from .phases import (
    Extent,
    Variant,
    output_lines,
    phase_cycles,
    plan_phases,
    unless_phased,
    weights_at,
    widen,
)

_LEAST_STEPS = 16  # of a task, which first widens the lines above its own
_LEAST_WHOLE, _LEAST_RAGGED = 2, 6  # registers in a line that is a whole number of them, and in any other
_CACHED_LINES = 4  # that must fit in the cache


class Bands(NamedTuple):
    """A step reads one line of x and writes a period of lines of y. A task's steps may span several planes."""

    planes: Any
    plane_steps: Any
    task_steps: Any
    rows: Extent
    columns: Extent
    scratch_pitch: Any
    skips_cache: Any


def _is_inside(line: Any, lines: Any) -> Any:
    """0 <= line < lines, in one comparison."""
    return reinterpret(line, np.uint64) < reinterpret(lines, np.uint64)


def _widen_piece(line: Pointer, left: Any, length: Any, columns: Extent, v: Variant) -> list[Vector]:
    """Zeros stand beyond the line's `length`. Where that is None, the piece is known to lie inside."""

    def cells(first: Any) -> Vector:
        if length is None:
            return load(line + first, width=v.width)
        return load_where(line + first, lanes_inside(first, length, line, v.width))

    fetch_ahead(line + left, v.width)
    shifted = {shift: cells(left + shift) for shift in v.columns.shifts}
    return widen(v.columns, shifted, weights_at(columns, v.columns, left, v.width))


def _with_older_lines(newest: Vector, ring: list[Pointer], start: Any, rows: Pattern) -> dict[int, Vector]:
    """One part of the widened line at each shift. The newest is kept for the next steps."""
    older = [load(line + start, width=newest.lanes) for line in ring[:-1]]
    if older:
        store(ring[-1] + start, newest)
    return dict(zip(rows.shifts, [*older, newest]))


def _write_piece(targets: list[Pointer], starts: list[Any], lines: list[Any], room: tuple[Any, Any] | None) -> None:
    """`room` is the lines and the columns that exist, or None if all do."""
    for phase, (target, parts) in enumerate(zip(targets, lines)):
        for start, part in zip(starts, parts):
            with when(room is None or (phase < room[0]) & (start < room[1])):
                store(target + start, part, room and room[1] - start)


def _mix_band(x: Pointer, y: Pointer, scratch: Pointer, top: Any, bottom: Any, b: Bands, v: Variant) -> None:
    down, across, pitch = v.rows, v.columns, b.columns.outputs
    whole_end = pitch // across.period - v.width + 1  # pieces that start before it store whole vectors
    inner_end = minimum(b.columns.cells - v.width - across.shifts[-1] + 1, whole_end)  # and these load them too
    places = [Variable(scratch + number * b.scratch_pitch) for number in range(len(down.shifts))]
    for line in loop(top + down.shifts[0], bottom + down.shifts[-1]):
        i, ring = line - down.shifts[-1], [place.value for place in places]
        source, length = x + line * b.columns.cells, where(_is_inside(line, b.rows.cells), b.columns.cells, 0)
        targets = [opaque(y + (i * down.period + phase) * pitch) for phase in range(down.period)]
        weights = weights_at(b.rows, down, maximum(i, top))
        lines_left = where(i >= top, b.rows.outputs - i * down.period, 0)
        is_usual = (lines_left >= down.period) & (length > 0)
        inner_count = where(is_usual, maximum(inner_end + across.shifts[0], 0), 0)
        for left in loop(0, (pitch + across.period - 1) // across.period, v.width):
            starts = [left * across.period + part * v.width for part in range(across.period)]
            for is_inner in either(_is_inside(left + across.shifts[0], inner_count)):
                newest = _widen_piece(source, left, None if is_inner else length, b.columns, v)
                parts = [_with_older_lines(part, ring, start, down) for part, start in zip(newest, starts)]
                lines = output_lines(down, parts, weights)
                for is_whole in either(is_inner or is_usual & (left < whole_end)):
                    _write_piece(targets, starts, lines, None if is_whole else (lines_left, pitch))
        for place, following in zip(places, [*ring[1:], ring[0]]):
            place.value = following


@traced
def _mix_bands(task: Any, x: Pointer, y: Pointer, scratch: Pointer, b: Bands, v: Variant) -> None:
    first, end = task * b.task_steps, minimum((task + 1) * b.task_steps, b.planes * b.plane_steps)
    y = result_of(y, b.skips_cache, in_registers=True)
    for plane in loop(first // b.plane_steps, (end - 1) // b.plane_steps + 1):
        top, bottom = maximum(first - plane * b.plane_steps, 0), minimum(end - plane * b.plane_steps, b.plane_steps)
        source, target = x + plane * b.rows.cells * b.columns.cells, y + plane * b.rows.outputs * b.columns.outputs
        _mix_band(source, target, scratch, top, bottom, b, v)


@kernel
def mix_lines(task: int, x: In, y: Out, scratch: Out, bands: Bands, variant: Variant) -> None:
    _mix_bands(task, x, y, scratch, bands, variant)


def _refusal(one: Pass) -> str | None:
    dtype, length, register = one.x.dtype, one.columns.outputs, lanes(one.x.dtype)
    shortest = (_LEAST_WHOLE if length % register == 0 else _LEAST_RAGGED) * register
    if not shortest <= length <= TARGET.cache_bytes // (_CACHED_LINES * dtype.itemsize):
        return "the lines are too short or too long"
    if not TARGET.masks_loads or dtype.itemsize < 4:
        return "it needs quick masked loads"
    return unless_phased(one)


def _steps(one: Pass, kernel: Kernel) -> None:
    x, y, (rows, columns, v) = one.x, one.y, plan_phases(one)
    plane_steps, pitch = ceil_div(rows.outputs, v.rows.period), round_up(columns.outputs, v.columns.period * v.width)
    task_steps = max(task_cells(y.size) // (v.rows.period * columns.outputs), _LEAST_STEPS)
    skips_cache = columns.outputs % lanes(x.dtype) == 0 and outgrows_cache(x, y)
    bands = Bands(one.planes, plane_steps, task_steps, rows, columns, pitch, skips_cache)
    scratch = x.program.scratch(len(v.rows.shifts) * pitch, x.dtype)
    tasks = ceil_div(one.planes * plane_steps, task_steps)
    x.program.step(kernel, tasks, x, y, scratch, bands, v, cycles=phase_cycles(one))


PHASE_LINES = Candidate(mix_lines, unrivalled(_steps), _refusal)
