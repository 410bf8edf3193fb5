"""Convolution as a product with a patch matrix, stored a cache-sized block at a time.

With channels last, patches are rows and the filters are panels. With channels first it is the other way round:
OIHW weights are then used as they are, and neither input nor output is transposed.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...._core.dispatch import Candidate, Estimate, Recipe
from ...._core.windows import ceil_div
from ...._primitives.product.copies import Matrix, copy_matrix, spread_out
from ...._primitives.product.costs import (
    NOMINAL_CORES,
    balanced,
    cache_penalty,
    copy_cycles,
    halvings,
    product_cycles,
    waiting_cycles,
)
from ...._primitives.product.sinks import partial_sink, sink_at, with_shared_bias
from ...._primitives.product.tasks import block_at, parts, split_task
from ...._primitives.product.tile import TILE_DEPTH, TILE_ROWS, Left, Right, multiply, panel_width
from ...._runtime.jit import In, Kernel, Out, Written, kernel, routine
from ...._runtime.threads import CORES
from ...._simd import Pointer, lanes, load, loop, store, traced
from ..packing import filters_at
from ..problems import Correlation, Filters, Four, Strides
from ..splits import best_split
from ..staging import (
    Output,
    box_at,
    close_box,
    dense_steps,
    dot,
    grid,
    open_box,
    output_for,
    output_steps,
    stage,
    volume,
)
from ..windows import Boxes, Window, WindowPlan, box_choices
from .implicit import Blocking, Runs, begin_task, multiply_box, product_recipe, runs_of

_FILTER_ROWS = 16 * TILE_ROWS  # filters whose weights stay in cache while the panels of patches pass
_LEAST_COLUMNS, _MOST_COLUMNS = 32, 256  # pixels of a box
_COLUMN_SLOWDOWN, _ROW_SLOWDOWN = 1.06, 1.02  # of the tile, on patches that lie as columns and as rows
# Of an element: a weight that is copied from a run, a sum that is written to one, and either of them on its own.
_WEIGHT_CYCLES, _SUM_CYCLES, _SCALAR_CYCLES = 0.5, 0.3, 1.5


@traced
def _copy_over(source: Pointer, target: Pointer, count: int) -> None:
    """In whole vectors, so in ascending order and with slack at both ends."""
    for index in loop(0, count, lanes(source)):
        store(target + index, load(source + index))


@kernel
def patch_rows(
    task: int,
    x: In,
    panels: In,
    output: Written[Output],
    blocking: Blocking,
    window: Out,
    runs: Runs,
    rows: Out,
    patches: Out,
) -> None:
    box, filter, inputs, weights = begin_task(task, x, panels, blocking, window)
    pixels, depth = volume(box.size), runs.total * runs.length
    for pixel in range(pixels):
        source = inputs + dot(split_task(pixel, box.size[1], box.size[2], box.size[3]), blocking.pixel_steps)
        for run in range(runs.total):
            copy_matrix(
                Matrix(source + runs.offsets[run], 0, 1), 1, runs.length, patches + pixel * depth + run * runs.length, 0
            )
    multiply_box(Left(patches, depth, pixels, 0, 1, depth, None), weights, output, box, filter, rows)


class Planes(NamedTuple):
    """A task is a box, a group and a block of its filters; it works through the channels a chunk at a time."""

    boxes: Boxes
    groups: int
    channels: int
    filters: int
    block: int
    chunk: int
    window: Window
    taps: int
    tap_offsets: Any  # in the window, and then in the weights
    pitch: int  # of the patch matrix
    uses_weights_in_place: bool  # each filter is one run of memory; otherwise the depth goes tap by tap, and is copied


@traced
def _fill_patches(window: Pointer, planes: Planes, size: Four, channels: int, row_steps: Any, patches: Pointer) -> None:
    steps, patch_steps = output_steps(planes.window), dense_steps(size, 1)
    for channel, tap in grid((channels, planes.taps)):
        source = window + channel * planes.window.channel_step + planes.tap_offsets[tap]
        target = patches + dot((channel, tap), row_steps) * planes.pitch
        for line in grid(size[:3]):
            _copy_over(source + dot(line, steps), target + dot(line, patch_steps), size[3])


@routine
def _weight_rows(w: Filters, planes: Planes, filters: int, channels: int, rows: Pointer) -> None:
    for tap in range(planes.taps):
        source = Matrix(w.data + planes.tap_offsets[planes.taps + tap], w.filter_step, w.channel_step)
        copy_matrix(source, filters, channels, rows + tap * channels, planes.taps * channels + lanes(rows))


@kernel
def gemm(
    task: int, x: In, w: Filters, output: Written[Output], planes: Planes, window: Out, patches: Out, rows: Out
) -> None:
    index, group, block = split_task(task, planes.groups, parts(planes.filters, planes.block))
    box, (first, filters) = box_at(planes.boxes, index), block_at(block, planes.block, planes.filters)
    canvas = Strides(dense_steps(box.size, 1), planes.pitch)
    sink, strides = open_box(output, box, group * planes.filters + first, canvas)
    for channel in range(0, planes.channels, planes.chunk):
        channels = min(planes.chunk, planes.channels - channel)
        source = x + (group * planes.channels + channel) * planes.window.source_channel_step
        stage(planes.window, source, box.first, channels, window)
        right = Right(window, volume(box.size), planes.window.channel_step, panel_width(x))
        if planes.taps > 1:
            row_steps = (planes.taps, 1) if planes.uses_weights_in_place else (1, channels)
            _fill_patches(window, planes, box.size, channels, row_steps, patches)
            right = Right(patches, volume(box.size), planes.pitch, panel_width(x))
        part = partial_sink(with_shared_bias(sink), channel == 0, channel + channels == planes.channels)
        for row in range(0, filters, _FILTER_ROWS):
            count, depth = min(_FILTER_ROWS, filters - row), channels * planes.taps
            weights = filters_at(w, group, first + row, channel)
            left = Left(weights.data, w.filter_step, count, 0, 1, depth, None)
            if not planes.uses_weights_in_place:
                _weight_rows(weights, planes, count, channels, rows)
                left = Left(rows, depth + lanes(x), count, 0, 1, depth, None)
            multiply(left, right, sink_at(part, row * strides.channel, row), strides.channel)
    close_box(output, box, group * planes.filters + first, filters, canvas)


def _column_recipes(problem: Correlation, kernel: Kernel) -> list[Recipe]:
    problem = problem.flattened()
    program, dtype, w, taps, outputs = problem.program, problem.dtype, problem.w, problem.taps, problem.outputs
    in_order = np.array_equal(problem.stored_taps * w.tap_step, np.arange(taps))
    in_place = in_order and (w.channel_step == taps or problem.channels == 1)
    chunk, width = balanced(problem.channels, TILE_DEPTH // 2 // taps), panel_width(dtype)
    multiples = 1, 1, 1, width if outputs[3] > _MOST_COLUMNS else 1
    choices = box_choices(
        outputs, _MOST_COLUMNS // multiples[3], multiples, least=max(_LEAST_COLUMNS // multiples[3], 1)
    )
    depth = problem.channels * taps
    weight_cycles = (not in_place) * (_WEIGHT_CYCLES if 1 in (w.filter_step, w.channel_step) else _SCALAR_CYCLES)

    def uses_canvas(boxes: Boxes) -> bool:
        dense = [math.prod(outputs[axis + 1 :]) for axis in range(4)]
        return any(size > 1 and step != want for size, step, want in zip(boxes.size, problem.y_strides.pixel, dense))

    def costs(boxes: Boxes) -> Callable[[int], tuple[int, float]]:
        pixels, lines = ceil_div(math.prod(outputs), boxes.total), math.prod(boxes.size[:3])
        reading = WindowPlan.of_x(problem, boxes.size, None).cycles(problem.channels)
        reading += (taps > 1) * 2 * copy_cycles(depth * lines, boxes.size[3], dtype)  # the patches count as two copies
        reading += waiting_cycles(pixels * problem.channels * dtype.itemsize, problem.x.nbytes)
        sum_cycles = uses_canvas(boxes) * (_SUM_CYCLES if problem.y_strides.pixel[3] == 1 else _SCALAR_CYCLES)

        def cost(block: int) -> tuple[int, float]:
            block = min(block, problem.filters)
            held = (chunk * taps + block * (chunk < problem.channels)) * pixels * dtype.itemsize
            cycles = product_cycles(block, depth, pixels, dtype) * _COLUMN_SLOWDOWN * cache_penalty(2 * held) + reading
            cycles += waiting_cycles(block * depth * dtype.itemsize, w.data.nbytes)
            cycles += block * (depth * weight_cycles + pixels * sum_cycles)
            return boxes.total * problem.groups * ceil_div(problem.filters, block), cycles

        return cost

    blocks = list(halvings(problem.filters, 2 * TILE_ROWS))
    boxes, _, _, cycles = best_split(choices, blocks, costs, NOMINAL_CORES)

    def emit() -> None:
        # The boxes decide whether there is a canvas, and so when the bias is added: they may not follow the cores.
        _, block, tasks, _ = best_split([boxes], blocks, costs, CORES)
        window, pitch = WindowPlan.of_x(problem, boxes.size, None), spread_out(boxes.pixels + problem.lanes, dtype)
        offsets = program.constant(np.concatenate([window.tap_offsets, problem.stored_taps * w.tap_step]), np.int64)
        sizes = problem.groups, problem.channels, problem.filters, block, chunk
        planes = Planes(boxes, *sizes, window.window, taps, offsets, pitch, in_place)
        patches = program.scratch((chunk * taps, pitch), dtype)
        rows = program.scratch((_FILTER_ROWS * (not in_place), chunk * taps + problem.lanes), dtype)
        output = output_for(problem, boxes, min(block, problem.filters), block * pitch, uses_canvas(boxes))
        arguments = problem.x, w, output, planes, window.scratch(problem, chunk), patches, rows
        program.step(kernel, tasks, *arguments, cycles=cycles)

    return [Recipe(cycles, emit)]


def _as_columns(problem: Correlation, kernel: Kernel) -> list[Estimate]:
    depth, pixels = problem.channels * problem.taps, math.prod(problem.outputs)
    cycles = product_cycles(problem.filters, depth, pixels, problem.dtype) * _COLUMN_SLOWDOWN
    cycles += (problem.taps > 1) * 2 * copy_cycles(depth, pixels, problem.dtype)
    return [Estimate(problem.groups * cycles, lambda: _column_recipes(problem, kernel))]


def _as_rows(problem: Correlation, kernel: Kernel) -> list[Estimate]:
    program, depth = problem.program, problem.taps * problem.channels

    def extras(boxes: Boxes, tap_steps: Four) -> tuple[Any, ...]:
        patches = program.scratch(boxes.pixels * depth + problem.lanes, problem.dtype)
        return runs_of(problem, tap_steps), program.scratch(boxes.pixels, np.int64), patches

    # It never beats the same product without the copy.
    return [Estimate(math.inf, lambda: [product_recipe(problem.flattened(), kernel, extras, _ROW_SLOWDOWN, depth)])]


PATCHES_AS_COLUMNS, PATCHES_AS_ROWS = Candidate(gemm, _as_columns), Candidate(patch_rows, _as_rows)
