"""Keeps `auto`'s promises for a correlation in a basis, where the noise of a tile's peak reaches all its outputs.

After the transforms, a scan marks the boxes that hold an output which that noise may have spoilt, or which lie in a
tile with NaN, infinity or values near overflow. A direct kernel then sums the marked boxes again.
"""

import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...._core.dispatch import Key, offer, offer_helpers, perform
from ...._core.windows import ceil_div
from ...._primitives.product.copies import Matrix, zero_matrix
from ...._primitives.product.costs import product_cycles, stream_cycles
from ...._primitives.product.tasks import split_task
from ...._runtime.jit import In, Out, Written, kernel, routine
from ...._runtime.threads import CORES
from ...._simd import (
    Pointer,
    Variable,
    Vector,
    any_lane,
    broadcast,
    cases,
    either,
    fold_lanes,
    lanes,
    leading_lanes,
    load,
    loop,
    maximum,
    minimum,
    reinterpret,
    spans,
    splat,
    store,
    traced,
    when,
    where,
)
from ..direct.sliding import REDO_BY_SLIDING
from ..gemm.implicit import REDO_BY_PRODUCTS
from ..marks import clear
from ..problems import Correlation, Four, Strides
from ..staging import Box, box_at, dense_steps, dot, grid, output_steps, visit_window
from ..windows import Boxes, Window, WindowPlan
from .bases import Basis
from .noise import HAS_FLOORS, LARGEST_PEAK, LEAST_WINDOW, LIMITS, Tallies, emit_rating, redone_share

_SCANNED_PIXELS = 1024  # by one task
_SCAN_CYCLES = 8  # for a pixel of a group, beside reading x
_USUAL_CONCENTRATION = 0.65  # T/Σ|w| of a trained layer's worst filter, times the growth

# What is measured of each value: |x|; how far x is below 0; its filter's floor over |y|.
_MAGNITUDE, _NEGATIVITY, _SHORTFALL = range(3)


def _ordered(value: Vector) -> Vector:
    """Floats that are not negative, as integers in the same order. NaN is then the largest."""
    return reinterpret(value, f"i{value.dtype.itemsize}")


@traced
def _largest(source: Matrix, cells: int, channels: int, measure: int, floors: Pointer, target: Pointer) -> None:
    width = lanes(target)
    for kind in cases(measure, range(3)):
        for is_planar in either(source.row_step == 1):
            for cell, live in spans(cells, width) if is_planar else ((cell, None) for cell in loop(cells)):
                start, largest = source.data + cell * source.row_step, Variable(splat(0, target))
                for channel, some in ((c, live) for c in loop(channels)) if is_planar else spans(channels, width):
                    value = load(start + (channel * source.column_step if is_planar else channel), some)
                    if kind == _SHORTFALL:
                        floor = broadcast(floors + channel) if is_planar else load(floors + channel, some)
                        value = where(floor > 0, floor / value, 0)
                    elif kind == _NEGATIVITY:
                        value = where(value < 0, value, 0)
                    largest.value = maximum(largest.value, _ordered(abs(value)))
                if is_planar:
                    store(target + cell, largest.value)
                else:
                    target[cell] = fold_lanes(maximum, largest.value)


@routine
def largest_of_channels(source: Matrix, cells: int, channels: int, measure: int, floors: In, target: Pointer) -> None:
    """target[cell] = the largest measure of source[cell, :], `_ordered`. It may run over by a vector."""
    _largest(source, cells, channels, measure, floors, target)


class Scan(NamedTuple):
    """A task is a box of whole blocks, and a group. A block is a tile, or under dilation those that interleave."""

    boxes: Boxes
    block: Four
    groups: int
    channels: int
    filters: int
    window: Window  # with one element for each pixel
    cells: int  # of the window
    kernel: Four
    tap_steps: Four
    y_strides: Strides
    marked_size: Four
    mark_steps: Four


@traced
def _measure_pixels(scan: Scan, x: Pointer, first: Four, measure: int, plane: Pointer) -> None:
    axis, cursor = scan.window.axes[3], Variable(plane)

    def fill(cells: int, start: Pointer | None = None) -> None:
        if start is None:
            zero_matrix(1, cells, cursor.value, 0)
        else:
            pixels = Matrix(start, axis.step * axis.source_step, scan.window.source_channel_step)
            largest_of_channels(pixels, cells, scan.channels, measure, x, cursor.value)
        cursor.value += cells

    visit_window(scan.window, x, first, fill)


@traced
def _widen(plane: Pointer, cells: int, shift: int) -> None:
    for cell in loop(0, cells - shift, lanes(plane)):
        store(plane + cell, maximum(load(plane + cell), load(plane + cell + shift)))


@routine
def largest_in_windows(scan: Scan, x: Pointer, first: Four, measure: int, plane: Pointer) -> None:
    """Leave the largest measure in each output's window where the window begins."""
    _measure_pixels(scan, x, first, measure, plane)
    for axis in range(4):
        covered = 1
        while covered < scan.kernel[axis]:
            more = min(covered, scan.kernel[axis] - covered)
            _widen(plane, scan.cells, more * scan.tap_steps[axis])
            covered += more


def _vectors(scan: Scan, first: Four, size: Four, like: Pointer) -> Iterator[tuple[Four, int, int]]:
    """For each vector of some outputs of a box: its first output, its offset in the window, and its live lanes."""
    for line in grid(size[:3]):
        for cell in loop(0, size[3], lanes(like)):
            output = tuple(map(operator.add, first, (*line, cell)))
            yield output, dot(output, output_steps(scan.window)), size[3] - cell


def _blocks(scan: Scan, box: Box, axis: int = 0) -> Iterator[Four]:
    if axis == 4:
        yield ()
        return
    for first in loop(0, box.size[axis], scan.block[axis]):
        for rest in _blocks(scan, box, axis + 1):
            yield first, *rest


def _measure_shortfalls(scan: Scan, box: Box, y: Pointer, floors: Pointer, plane: Pointer, row: Pointer) -> None:
    """Turn each window's negativity into its outputs' largest shortfall. With negative data, there is no floor."""
    steps = scan.y_strides
    for line in grid(box.size[:3]):
        outputs = Matrix(y + dot(box.first, steps.pixel) + dot(line, steps.pixel), steps.pixel[3], steps.channel)
        largest_of_channels(outputs, box.size[3], scan.filters, _SHORTFALL, floors, row)
        start = plane + dot(line, output_steps(scan.window))
        for cell, live in spans(box.size[3], lanes(plane)):
            store(start + cell, where(load(start + cell) > 0, 0, load(row + cell)), live)


@traced
def _scan(
    task: int,
    x: Pointer,
    y: Pointer,
    scan: Scan,
    limits: Pointer,
    floors: Pointer,
    planes: tuple[Pointer, ...],
    marks: Pointer,
) -> bool:
    (index, group), (windows, shortfalls, row), width = split_task(task, scan.groups), planes, lanes(x)
    box, limits, found = box_at(scan.boxes, index), limits + group * LIMITS, Variable(False)
    x, has_floors = x + group * scan.channels * scan.window.source_channel_step, limits[HAS_FLOORS] != 0
    largest_in_windows(scan, x, box.first, _MAGNITUDE, windows)
    with when(has_floors):
        largest_in_windows(scan, x, box.first, _NEGATIVITY, shortfalls)
        y += group * scan.filters * scan.y_strides.channel
        _measure_shortfalls(scan, box, y, floors + group * scan.filters, shortfalls, row)
    for first in _blocks(scan, box):
        largest = Variable(splat(0, windows))
        for _, offset, live in _vectors(scan, first, scan.block, x):  # beyond the last output too, as a transform reads
            largest.value = maximum(largest.value, where(leading_lanes(live, width), load(windows + offset), 0))
        peak = reinterpret(fold_lanes(maximum, largest.value), x)
        peak = where(peak > 0, maximum(peak, np.finfo(x.dtype).tiny), peak)  # roundings are no finer below it
        least = where(peak <= limits[LARGEST_PEAK], peak * limits[LEAST_WINDOW], math.nan)
        inside = tuple(minimum(end - at, size) for end, at, size in zip(box.size, first, scan.block))
        for output, offset, live in _vectors(scan, first, inside, x):
            is_small = has_floors & (reinterpret(load(shortfalls + offset), x) * peak > 1)
            is_spoilt = (~(reinterpret(load(windows + offset), x) >= least) | is_small) & leading_lanes(live, width)
            with when(any_lane(is_spoilt)):
                found.value, (*line, cell) = True, map(operator.add, box.first, output)
                for lane in loop(width):
                    with when(is_spoilt[lane]):
                        marked = map(operator.floordiv, (*line, cell + lane), scan.marked_size)
                        marks[dot(tuple(marked), scan.mark_steps) + group] = 1
    return found.value


@kernel
def scan_tiles(
    task: int, x: In, y: In, scan: Scan, limits: In, floors: In, planes: Written[tuple[Pointer, ...]], marks: Out
) -> bool:
    return _scan(task, x, y, scan, limits, floors, planes, marks)


offer_helpers("check", scan_tiles)
offer("conv_redo_boxes", REDO_BY_PRODUCTS, REDO_BY_SLIDING)


def guard_cycles(problem: Correlation, basis: Basis) -> float:
    if not problem.is_guarded:
        return 0
    pixels = math.prod(problem.outputs) * problem.groups
    direct = product_cycles(pixels, problem.taps * problem.channels, problem.filters, problem.dtype)
    scanning = _SCAN_CYCLES * pixels + stream_cycles(problem.x.nbytes, problem.x.nbytes)
    return scanning + direct * redone_share(basis, problem.dtype, _USUAL_CONCENTRATION)


def emit_guard(problem: Correlation, basis: Basis, tallies: Tallies) -> None:
    if not problem.is_guarded:
        return
    program = problem.program
    marked, marks, redo = perform(Key("conv_redo_boxes"), problem)
    most = min(_SCANNED_PIXELS // math.prod(basis.tile.size), ceil_div(basis.tiles(problem.outputs), CORES))
    boxes = next(basis.boxes(problem.outputs, max(most, 1)))
    window, counts = WindowPlan.of_x(problem, boxes.size, 1), tuple(map(ceil_div, problem.outputs, marked.size))
    scan = Scan(
        boxes,
        tuple(map(operator.mul, *basis.tile)),
        problem.groups,
        problem.channels,
        problem.filters,
        window.window,
        window.pixels,
        problem.kernel,
        window.tap_steps,
        problem.y_strides,
        marked.size,
        dense_steps(counts, problem.groups),
    )
    sizes, words = (window.pixels, window.pixels, boxes.size[3]), f"i{problem.dtype.itemsize}"
    planes = tuple(program.scratch(size + problem.lanes, words) for size in sizes)
    arguments = problem.x, problem.sink.data, scan, *emit_rating(problem, basis, tallies), planes, marks.data
    flag = program.new_flag()
    clear(marks)
    program.step(scan_tiles, boxes.total * problem.groups, *arguments, cycles=problem.x.size / 4, flag=flag)
    with program.only_if(flag):
        redo.emit()
