"""Convolution as a matrix product whose rows are read straight from the window: pixels × (taps·channels) × filters."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...._core.dispatch import Candidate, Estimate, Recipe
from ...._core.tensors import Tensor
from ...._core.windows import Axis, ceil_div, round_up
from ...._primitives.product.costs import (
    RUN_START_STEPS,
    cache_penalty,
    copy_cycles,
    overlapped,
    panel_blocks,
    planar_write_cycles,
    product_cycles,
    stream_cycles,
    waiting_cycles,
)
from ...._primitives.product.sinks import partial_sink, sink_at
from ...._primitives.product.tasks import parts, split_task
from ...._primitives.product.tile import TILE_ROWS, Left, Right, multiply, panel_width
from ...._runtime.jit import In, Kernel, Out, Written, inline, kernel
from ...._simd import TARGET, Pointer
from ..marks import Marks, as_redo, is_marked, new_marks, or_everything
from ..packing import pack_panels, packing_cycles
from ..problems import Correlation, Four, Strides
from ..splits import split_work
from ..staging import (
    Box,
    Output,
    box_at,
    close_box,
    dense_steps,
    dot,
    list_offsets,
    open_box,
    output_for,
    stage,
    volume,
)
from ..windows import Boxes, Window, WindowPlan, all_sums, box_choices, compact_boxes

_LEAST_PIXELS, _MOST_PIXELS = 12, 1024  # of a box
_MOST_CACHES = 8  # boxes are tried up to so many times the core's cache
_PIXEL_CYCLES = 3  # to list a pixel's offsets
_LINE_SLOWDOWN = 1.03  # of the tile, when each line of taps adds to the sums of the one before


class Blocking(NamedTuple):
    """A task is a box, a group and a block of its filters."""

    boxes: Boxes
    groups: int
    channels: int
    filters: int
    block: int
    window: Window
    in_place: bool  # the input needs no padding and has its channels last, so it serves as its own window
    pixel_steps: Four  # from one output's inputs to the next's
    panel_step: int


@inline
def begin_task(task: int, x: Pointer, panels: Pointer, blocking: Blocking, window: Pointer) -> Any:
    """The task's box, its first filter, the inputs of the box's first output, and the weights."""
    index, group, block = split_task(task, blocking.groups, parts(blocking.filters, blocking.block))
    box, first = box_at(blocking.boxes, index), block * blocking.block
    source = x + group * blocking.channels * blocking.window.source_channel_step
    if blocking.in_place:
        window = source + dot(box.first, blocking.pixel_steps)
    else:
        stage(blocking.window, source, box.first, blocking.channels, window)
    panel = group * parts(blocking.filters, panel_width(x)) + first // panel_width(x)
    columns = min(blocking.block, blocking.filters - first)
    weights = Right(panels + panel * blocking.panel_step, columns, None, blocking.panel_step)
    return box, group * blocking.filters + first, window, weights


@inline
def multiply_box(patches: Left, weights: Right, output: Output, box: Box, filter: int, rows: Pointer) -> None:
    canvas = Strides(dense_steps(box.size, weights.columns), 1)
    sink, strides = open_box(output, box, filter, canvas)
    list_offsets(box.size, strides.pixel, rows)
    multiply(patches, weights, sink, rows)
    close_box(output, box, filter, weights.columns, canvas)


class Runs(NamedTuple):
    """An output's inputs, as runs of consecutive elements."""

    offsets: Any
    total: int
    length: int


@kernel
def implicit_precomp_gemm(
    task: int,
    x: In,
    panels: In,
    output: Written[Output],
    blocking: Blocking,
    window: Out,
    runs: Runs,
    rows: Out,
    marks: Marks[Pointer],
) -> None:
    if not is_marked(marks, task // parts(blocking.filters, blocking.block)):
        return
    box, filter, inputs, weights = begin_task(task, x, panels, blocking, window)
    pixels = volume(box.size)
    list_offsets(box.size, blocking.pixel_steps, rows)
    patches = Left(inputs, rows, pixels, runs.offsets, runs.total, runs.length, None)
    multiply_box(patches, weights, output, box, filter, rows + pixels)


@kernel
def implicit_gemm(
    task: int, x: In, panels: In, output: Written[Output], blocking: Blocking, window: Out, shape: Any, steps: Four
) -> None:
    """With no table, only what is evenly spaced goes into one product: a line of outputs and a line of taps.

    `shape` is the kernel's, then the runs in a line of taps and their length.
    """
    box, filter, inputs, weights = begin_task(task, x, panels, blocking, window)
    canvas = Strides(dense_steps(box.size, weights.columns), 1)
    sink, strides = open_box(output, box, filter, canvas)
    taps, runs, length = shape
    for tap_line in range(taps[1] * taps[2]):
        source = inputs + dot(split_task(tap_line, taps[2]), steps[1:])
        rows = weights.data + tap_line * runs * length * panel_width(x)
        part = partial_sink(sink, tap_line == 0, tap_line == taps[1] * taps[2] - 1)
        for index in range(box.size[0] * box.size[1] * box.size[2]):
            line = split_task(index, box.size[1], box.size[2])
            start = source + dot(line, blocking.pixel_steps)
            patches = Left(start, blocking.pixel_steps[3], box.size[3], steps[3], runs, length, None)
            place = sink_at(part, dot(line, strides.pixel), 0)
            multiply(patches, Right(rows, weights.columns, None, weights.panel_step), place, strides.pixel[3])
    close_box(output, box, filter, weights.columns, canvas)


def _reads_in_place(problem: Correlation) -> bool:
    def is_inside(axis: Axis) -> bool:
        return axis.before == 0 and (axis.outputs - 1) * axis.stride + axis.span <= axis.size

    return problem.x_strides.channel == 1 and all(map(is_inside, problem.axes))


def _run_slowdown(problem: Correlation) -> float:
    return 1 + RUN_START_STEPS / (problem.channels * (problem.kernel[3] if problem.axes[3].dilation == 1 else 1))


def least_product_cycles(problem: Correlation) -> float:
    """What a recipe of this file takes at least."""
    pixels, depth = math.prod(problem.outputs), problem.taps * problem.channels
    cycles = product_cycles(pixels, depth, problem.filters, problem.dtype) * _run_slowdown(problem)
    return problem.groups * (cycles + pixels * _PIXEL_CYCLES) + packing_cycles(problem)


def product_recipe(
    problem: Correlation,
    kernel: Kernel,
    extras: Callable[[Boxes, Four], tuple[Any, ...]],
    slowdown: float,
    patches: int = 0,
    only: Boxes | None = None,
) -> Recipe:
    """Plan a kernel that starts with `begin_task`. `extras` makes its own arguments, from the steps between taps.

    `patches` is the number of elements that the kernel copies for each pixel. `only` leaves no choice of boxes.
    """
    dtype, channels, in_place = problem.dtype, problem.channels, _reads_in_place(problem)
    depth, transposes = problem.taps * channels, problem.y_strides.channel != 1
    weight_bytes = depth * round_up(problem.filters, problem.lanes) * dtype.itemsize
    most = min(
        _MOST_PIXELS, max(_MOST_CACHES * TARGET.cache_bytes // ((channels + patches) * dtype.itemsize), TILE_ROWS)
    )
    slowdown *= _run_slowdown(problem)
    outputs, filters, size = math.prod(problem.outputs), problem.filters, problem.x.nbytes

    def costs(boxes: Boxes) -> Callable[[int], tuple[int, float]]:
        window, count = WindowPlan.of_x(problem, boxes.size, channels), boxes.total
        pixels = ceil_div(outputs, count)
        inputs = window.elements(channels) + pixels * patches
        reading = waiting_cycles(pixels * channels * dtype.itemsize, size) if in_place else window.cycles(channels)
        reading += pixels * _PIXEL_CYCLES + (patches and copy_cycles(pixels, patches, dtype))

        def cost(block: int) -> tuple[int, float]:
            block, blocks = min(block, filters), ceil_div(filters, block)
            penalty = cache_penalty(2 * (inputs + pixels * block * transposes) * dtype.itemsize)
            streaming = stream_cycles(weight_bytes // blocks, weight_bytes * problem.groups)
            cycles = overlapped(product_cycles(pixels, depth, block, dtype) * slowdown * penalty, streaming) + reading
            return count * problem.groups * blocks, cycles + (transposes and planar_write_cycles(block, pixels, dtype))

        return cost

    choices = [only] if only else box_choices(problem.outputs, most, least=_LEAST_PIXELS)
    cycles, split = split_work(choices, list(panel_blocks(filters, dtype)), costs)

    def emit() -> None:
        boxes, block, tasks, _ = split()
        window, (panels, panel_step) = WindowPlan.of_x(problem, boxes.size, channels), pack_panels(problem)
        pixel_steps, tap_steps = window.output_steps, window.tap_steps
        if in_place:
            pixel_steps = tuple(step * axis.stride for step, axis in zip(problem.x_strides.pixel, problem.axes))
            tap_steps = tuple(step * axis.dilation for step, axis in zip(problem.x_strides.pixel, problem.axes))
        sizes = problem.groups, channels, problem.filters, block
        blocking = Blocking(boxes, *sizes, window.window, in_place, pixel_steps, panel_step)
        scratch = problem.program.scratch(0, dtype) if in_place else window.scratch(problem, channels)
        output = output_for(problem, boxes, min(block, problem.filters), boxes.pixels * block, transposes)
        arguments = problem.x, panels, output, blocking, scratch
        problem.program.step(kernel, tasks, *arguments, *extras(boxes, tap_steps), cycles=cycles)

    return Recipe(cycles + packing_cycles(problem), emit)


def _line_of_taps(problem: Correlation, tap_steps: Four) -> tuple[int, int]:
    """The runs in a line of taps, and their length. Runs order the sum, so they must not depend on the box's size."""
    width = problem.axes[3]
    if width.dilation == 1 and width.stride <= width.kernel and tap_steps[3] == problem.channels:
        return 1, width.kernel * problem.channels
    return width.kernel, problem.channels


def runs_of(problem: Correlation, tap_steps: Four) -> Runs:
    runs, length = _line_of_taps(problem, tap_steps)
    along = zip((*problem.kernel[:3], runs), tap_steps)
    offsets = all_sums(np.arange(taps) * step for taps, step in along if taps > 1)
    return Runs(problem.program.constant(offsets, np.int64), len(offsets), length)


def _tables(
    problem: Correlation, marks: Marks[Tensor] | None, boxes: Boxes, tap_steps: Four
) -> tuple[Runs, Tensor, Marks[Tensor]]:
    rows = problem.program.scratch(2 * boxes.pixels, np.int64)
    return runs_of(problem, tap_steps), rows, or_everything(marks, problem.program)


def _with_table(problem: Correlation, kernel: Kernel) -> list[Estimate]:
    extras = partial(_tables, problem, None)
    return [Estimate(least_product_cycles(problem), lambda: [product_recipe(problem.flattened(), kernel, extras, 1)])]


def _redo(problem: Correlation, kernel: Kernel) -> list[Estimate]:
    def recipes() -> list[Recipe]:
        boxes = compact_boxes(problem.outputs, 4, 2 * TILE_ROWS)
        marks = new_marks(problem.program, boxes.total * problem.groups)
        return as_redo(boxes, marks, product_recipe(problem, kernel, partial(_tables, problem, marks), 1, only=boxes))

    return [Estimate(least_product_cycles(problem), recipes)]


def _without_table(problem: Correlation, kernel: Kernel) -> list[Estimate]:
    def recipes() -> list[Recipe]:
        flat = problem.flattened()
        slowdown = _LINE_SLOWDOWN + RUN_START_STEPS / flat.outputs[3]  # short lines make short tiles
        return [
            product_recipe(flat, kernel, lambda _, steps: ((flat.kernel, *_line_of_taps(flat, steps)), steps), slowdown)
        ]

    return [Estimate(math.inf, recipes)]  # it never beats the same product with a table


WITH_TABLE, WITHOUT_TABLE = Candidate(implicit_precomp_gemm, _with_table), Candidate(implicit_gemm, _without_table)
REDO_BY_PRODUCTS = Candidate(implicit_precomp_gemm, _redo)
