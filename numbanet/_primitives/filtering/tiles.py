"""Sees an array as the sweep's [samples, planes, rows, columns], and cuts it into tiles whose rings fit a cache."""

from typing import NamedTuple

import numpy as np

from ..._core.casts import CHUNK
from ..._core.windows import ceil_div, round_up
from ..._runtime.threads import CORES
from ..._simd import CACHE_LINE, TARGET, lanes
from ..padding.modes import NO_SOURCE, border_indices
from ..product.costs import balanced
from .problems import Filter, Window
from .slabs import Extent, abreast_width
from .sweep import Sweep

_MOST_INTERLEAVED = 64  # channels that share a line with their pixels; more are columns of their own
_SHORT_LINE, _SHORT_WINDOW = 64, 32  # cells
_NEAR_BYTES = 28 << 10  # of a core's L1 cache
# Memory is slow to give shorter runs, and slower still if a slab takes several from different rows.
_LEAST_LINE_BYTES, _LEAST_ROW_BYTES = 1024, 4096
_LEAST_HALOS, _ENOUGH_HALOS = 2, 8  # the length of a tile, in the halos that it shares with its neighbours
_TASKS_PER_CORE = 4


class Course(NamedTuple):
    """An axis, or several that have no window."""

    size: int
    window: Window

    @classmethod
    def plain(cls, size: int) -> "Course":
        return cls(size, Window(-1, size))

    @property
    def is_plain(self) -> bool:
        return self.window.axis < 0

    @property
    def halo(self) -> int:
        return self.window.kernel - 1


class Arrangement(NamedTuple):
    samples: int
    planes: Course
    rows: Course
    columns: Course
    channels: int


def arrange(problem: Filter) -> Arrangement | None:
    """None if the windows are too many, or too many other axes lie between them."""
    windows, courses = {window.axis: window for window in problem.windows}, list[Course]()
    for axis, size in enumerate(problem.x.shape):
        if axis in windows:
            courses.append(Course(size, windows[axis]))
        elif size > 1 or not courses:
            courses.append(Course.plain(size * (courses.pop().size if courses and courses[-1].is_plain else 1)))
    has_channels = windows and courses[-1].is_plain and (courses[-1].size <= _MOST_INTERLEAVED or len(windows) == 3)
    channels = courses.pop().size if has_channels else 1
    columns = courses.pop() if courses else Course.plain(1)
    samples = courses.pop(0).size if courses[1:] and courses[0].is_plain else 1
    if len(courses) == 1 and 0 < courses[0].halo < _SHORT_WINDOW and columns.size * channels <= _SHORT_LINE:
        samples, courses = 1, [Course.plain(samples), *courses]  # a slab of many lines makes the loops longer
    planes, rows, *_ = *courses, Course.plain(1), Course.plain(1)
    return None if courses[2:] else Arrangement(samples, planes, rows, columns, channels)


class Slab(NamedTuple):
    """A tile's outputs in one plane, and their inputs' place in scratch memory, in cells."""

    rows: int
    columns: int
    lead: int
    pitch: int
    cells: int


def slab_for(layout: Arrangement, dtype: np.dtype, slabs: int) -> Slab:
    """The largest of which so many fit a cache, but never so small that it is mostly halo."""
    _, _, rows, columns, channels = layout
    halo, vector, fitting = columns.halo * channels, lanes(dtype), TARGET.cache_bytes // (slabs * dtype.itemsize)
    lines = min(rows.window.outputs, max(_LEAST_HALOS * rows.halo, 1)) + rows.halo
    least = _LEAST_ROW_BYTES if rows.halo else _LEAST_LINE_BYTES
    wanted = max(max(_NEAR_BYTES // (slabs * lines), least) // dtype.itemsize, _ENOUGH_HALOS * halo)
    width = max(min(wanted, fitting // lines - halo), _LEAST_HALOS * halo, 4 * vector)
    width = min(balanced(columns.window.outputs * channels, width, 4 * vector), columns.window.outputs * channels)
    before = columns.window.before * channels
    lead = round_up(before, vector)
    pitch = round_up(lead - before + width + halo, vector)
    near = _NEAR_BYTES // (slabs * pitch * dtype.itemsize) - rows.halo
    height = max(min(max(near, _ENOUGH_HALOS // 2 * rows.halo), fitting // pitch - rows.halo), _LEAST_HALOS * rows.halo)
    height = balanced(rows.window.outputs, height if rows.halo else 1)
    # An odd number of cache lines, so that the slabs fall into different sets.
    size = (
        round_up(round_up((height + rows.halo) * pitch, abreast_width(dtype)) * dtype.itemsize, CACHE_LINE) | CACHE_LINE
    )
    return Slab(height, width, lead, pitch, size // dtype.itemsize)


def _extent(problem: Filter, course: Course, tile: int, channels: int = 1) -> Extent:
    size, (_, outputs, _, before, mode, _) = course
    pixels = border_indices(size, before, max(outputs + course.halo - before - size, 1), mode)[:, None]
    border = problem.x.program.constant(np.where(pixels < 0, NO_SOURCE, pixels * channels + np.arange(channels)))
    return Extent(size * channels, outputs * channels, before * channels, course.halo * channels, tile, border)


def plan_sweep(problem: Filter, layout: Arrangement, slab: Slab, scratch_cells: int, skips_cache: bool) -> Sweep:
    samples, planes, rows, columns, channels = layout
    across = _extent(problem, rows, slab.rows), _extent(problem, columns, slab.columns, channels)
    shafts = samples * across[0].tiles * across[1].tiles
    outputs, slab_outputs = planes.window.outputs, slab.rows * slab.columns
    worth_a_task = max(ceil_div(outputs, ceil_div(CHUNK // 2, slab_outputs)), 1)
    bands = min(max(outputs // max(_ENOUGH_HALOS * planes.halo, 1), ceil_div(CORES, shafts)), worth_a_task)
    bands = min(bands, ceil_div(_TASKS_PER_CORE * CORES, shafts))
    # Bands begin with a block of `_run_along_planes`, so that the number of cores changes no sum.
    depth = round_up(ceil_div(outputs, bands), planes.window.kernel)
    tiles = shafts * ceil_div(outputs, depth)
    per_task = max(tiles // (_TASKS_PER_CORE * CORES), ceil_div(CHUNK // 2, depth * slab_outputs))
    ahead = rows.size * across[1].size, rows.window.outputs * across[1].outputs
    sizes = slab.lead, slab.pitch, slab.cells, scratch_cells
    steps = ahead if outputs > 1 else (slab.columns, slab.columns)
    return Sweep(_extent(problem, planes, depth), *across, tiles, per_task, *sizes, steps, skips_cache)
