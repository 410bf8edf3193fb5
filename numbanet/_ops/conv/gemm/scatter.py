"""The data gradient by scattering: for each tap, dy times that tap's weights is added where the tap points.

A task owns a box of dx, so no two tasks add to one cell, and the order of the additions is fixed.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._core.dispatch import Candidate, Recipe
from ...._core.windows import Axis, ceil_div
from ...._primitives.product.copies import zero_matrix
from ...._primitives.product.costs import (
    MOST_ADDITIONS,
    NOMINAL_CORES,
    best_split,
    cache_penalty,
    copy_cycles,
    panel_blocks,
    product_cycles,
    waiting_cycles,
)
from ...._primitives.product.sinks import Sink, adding_sink
from ...._primitives.product.tasks import block_at, parts, split_task
from ...._primitives.product.tile import Left, Right, multiply, panel_width
from ...._runtime.jit import In, Kernel, Out, Written, kernel
from ...._runtime.threads import CORES
from ...._simd import maximum, minimum, traced
from ..packing import pack_panels, packing_cycles
from ..problems import Correlation, Four, Strides
from ..staging import Box, box_at, dense_steps, dot, list_offsets, output_steps, place_of, stage, volume, write_box
from ..windows import Boxes, Window, WindowPlan, box_choices

_LEAST_PIXELS, _MOST_PIXELS = 24, 1024  # of a box
_ADDING_SLOWDOWN = 1.05  # of the tile, when it adds to scattered rows
_TAP_CYCLES, _PIXEL_CYCLES = 200, 6  # to find the cells that a tap reaches, and to list both offsets of each
_CANVAS_COPIES = 3  # clearing a box's sums and writing them out count as so many copies


class Scattering(NamedTuple):
    """A task is a box of dx, a group and a block of its channels."""

    boxes: Boxes
    axes: tuple[Axis, ...]
    taps: int
    groups: int
    depth: int
    columns: int
    block: int
    window: Window
    panel_step: int
    strides: Strides


@traced
def _reaching(axes: tuple[Axis, ...], box: Box, tap: int, steps: Four) -> tuple[Box, int, Four]:
    """The cells of dy that a tap sends into a box, where the first lands, and how far apart they land."""
    first, size, landing = [], [], []
    for axis, start, length, index in zip(axes, box.first, box.size, split_task(tap, *[a.kernel for a in axes[1:]])):
        shift = start + axis.before - index * axis.dilation
        low, high = (minimum(parts(maximum(shift + cell, 0), axis.stride), axis.outputs) for cell in (0, length))
        first.append(low)
        size.append(high - low)
        landing.append(low * axis.stride - shift)
    return Box(tuple(first), tuple(size)), dot(tuple(landing), steps), tuple(a.stride * s for a, s in zip(axes, steps))


@kernel
def scatter(
    task: int, dy: In, panels: In, sink: Written[Sink], plan: Scattering, window: Out, sums: Out, rows: Out
) -> None:
    index, group, block = split_task(task, plan.groups, parts(plan.columns, plan.block))
    box, (first, columns), width = box_at(plan.boxes, index), block_at(block, plan.block, plan.columns), panel_width(dy)
    canvas = Strides(dense_steps(box.size, columns), 1)
    weights = panels + (group * parts(plan.columns, width) + first // width) * plan.panel_step
    zero_matrix(1, volume(box.size) * columns, sums, 0)
    for tap in range(plan.taps):
        source, landing, steps = _reaching(plan.axes, box, tap, canvas.pixel)
        pixels = volume(source.size)
        if pixels:
            stage(
                plan.window, dy + group * plan.depth * plan.window.source_channel_step, source.first, plan.depth, window
            )
            list_offsets(source.size, output_steps(plan.window), rows)
            list_offsets(source.size, steps, rows + pixels)
            right = Right(weights + tap * plan.depth * width, columns, None, plan.panel_step)
            multiply(
                Left(window, rows, pixels, 0, 1, plan.depth, None),
                right,
                adding_sink(sums + landing, True),
                rows + pixels,
            )
    write_box(
        sums, canvas, box.size, columns, place_of(sink, plan.strides, box, group * plan.columns + first), plan.strides
    )


def _scatter(problem: Correlation, kernel: Kernel) -> list[Recipe]:
    program, dtype, depth = problem.program, problem.dtype, problem.channels
    sizes, dy_axes = tuple(a.size for a in problem.axes), tuple(Axis(a.outputs, a.outputs) for a in problem.axes)

    def window_of(boxes: Boxes) -> WindowPlan:
        reaching = tuple(min(ceil_div(size, a.stride), a.outputs) for size, a in zip(boxes.size, problem.axes))
        return WindowPlan(dy_axes, reaching, problem.x_strides, dtype, depth)

    def cost(split: tuple[Boxes, int]) -> tuple[int, float]:
        boxes, block, window = split[0], min(split[1], problem.filters), window_of(split[0])
        pixels = ceil_div(math.prod(problem.outputs), boxes.total)
        per_tap = product_cycles(pixels, depth, block, dtype) * _ADDING_SLOWDOWN + window.cycles(depth)
        per_tap += _PIXEL_CYCLES * pixels + _TAP_CYCLES
        per_tap += waiting_cycles(depth * block * dtype.itemsize, problem.w.data.nbytes)
        held = (window.elements(depth) + boxes.pixels * block) * dtype.itemsize
        writing = _CANVAS_COPIES * copy_cycles(boxes.pixels, block, dtype, transposing=problem.y_strides.channel != 1)
        tasks = boxes.total * problem.groups * ceil_div(problem.filters, block)
        return tasks, problem.taps * per_tap * cache_penalty(held) + writing

    splits = [
        (boxes, block)
        for boxes in box_choices(sizes, _MOST_PIXELS, least=_LEAST_PIXELS)
        for block in panel_blocks(problem.filters, dtype)
    ]
    cycles = best_split(splits, cost, NOMINAL_CORES)[1]

    def emit() -> None:
        (boxes, block), _ = best_split(splits, cost, CORES)
        window, (panels, panel_step) = window_of(boxes), pack_panels(problem)
        counts = problem.taps, problem.groups, depth, problem.filters, block
        plan = Scattering(boxes, problem.axes, *counts, window.window, panel_step, problem.y_strides)
        scratch = (
            program.scratch(boxes.pixels * block + problem.lanes, dtype),
            program.scratch(2 * boxes.pixels, np.int64),
        )
        arguments = problem.x, panels, problem.sink, plan, window.scratch(problem, depth), *scratch
        program.step(kernel, cost((boxes, block))[0], *arguments, cycles=cycles)

    # A cell takes one addition for each tap that reaches it. Past the limit, any other way is better.
    is_too_long = math.prod(min(ceil_div(a.span, a.stride), a.kernel, a.outputs) for a in problem.axes) > MOST_ADDITIONS
    return [Recipe(math.inf if is_too_long else cycles + packing_cycles(problem), emit)]


SCATTER = Candidate(scatter, _scatter)
