"""The sliding window: for depthwise, few-channel and single-channel problems, where a matrix product wastes lanes.

A tile is several outputs in a line, a vector each. Taps that lie as far apart as those outputs form a *chain*, along
which each input vector is loaded once and serves every output that sees it. The lanes run over the channels of a
depthwise problem, or else along the width.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...._core.dispatch import Candidate, Estimate, Recipe
from ...._core.steps import Static
from ...._core.tensors import Tensor
from ...._core.windows import ceil_div, round_up
from ...._primitives.product.costs import (
    LOAD_CYCLES,
    cache_penalty,
    copy_cycles,
    halvings,
    waiting_cycles,
)
from ...._primitives.product.sinks import Sink, bias_vector, sink_at, with_shared_bias, writers
from ...._primitives.product.tasks import block_at, parts, split_task
from ...._primitives.product.tile import panel_width
from ...._runtime.jit import In, Kernel, Out, Written, kernel
from ...._simd import (
    Pointer,
    Variable,
    broadcast,
    cases,
    convert,
    either,
    fma,
    lanes,
    load,
    loop,
    minimum,
    splat,
    traced,
    when,
    where,
)
from ..marks import Marks, as_redo, is_marked, new_marks, or_everything
from ..packing import pack_filters
from ..problems import Correlation, Filters, Strides
from ..splits import split_work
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
from ..windows import Boxes, Window, WindowPlan, box_choices, compact_boxes

_LONGEST_CHAIN = 7  # with eight sums and an input, that fills sixteen registers
_STRETCH = 128  # chains
_WINDOW_BYTES = 24 << 10  # of the largest box, so that it stays in the nearest cache
_WORTH_FOLDING = 0.7  # the lanes that tiles along a row compute, over those of tiles down the rows
_WIDEST_ROW = 256  # outputs; wider rows are cut at whole vectors
_STRADDLING_LOAD_CYCLES = 0.8  # along the width, loads straddle cache lines
_CHAIN_CYCLES, _WRITE_CYCLES = 3, 3  # to start a chain, and to pass a vector through the sink
_LEAST_TAP_CYCLES = 0.55  # with its share of starting the longest chain
_PHASES_SLOWDOWN = 1.25  # of several channels whose rows are split by a stride; measured on 7×7 stems
_CANVAS_CYCLES = 7  # to write a vector and transpose it


class Tile(NamedTuple):
    """What is fixed at compile time, as the value of a `Static`."""

    outputs: int
    lanes_are_channels: bool
    is_long: bool  # its sums then go in stretches, since the error of one float grows with its number of terms


class Chains(NamedTuple):
    table: Any  # for each: its first input, its length, its first weight, and the step between its weights
    total: int
    step: int  # between the inputs of a chain, and between those of the tile's outputs


class Sliding(NamedTuple):
    """A task is a box and a block of the groups."""

    boxes: Boxes
    groups: int
    block: int
    channels: int
    filters: int
    window: Window
    chains: Chains
    folds_rows: bool  # with too few rows to slide down, a tile is consecutive vectors of one row


def _sum_chains(inputs: Pointer, w: Filters, sliding: Sliding, tile: Tile) -> list[Any]:
    chains, (sums, totals) = sliding.chains, ([Variable(splat(0, inputs)) for _ in range(tile.outputs)] for _ in "st")
    read_weight, stretch = load if tile.lanes_are_channels else broadcast, Variable(0)
    for channel in [0] if tile.lanes_are_channels else loop(sliding.channels):
        for index in loop(chains.total):
            chain = chains.table + 4 * index
            for length in cases(chain[1], range(1, _LONGEST_CHAIN + 1)):
                source, weight = (
                    inputs + channel * sliding.window.channel_step + chain[0],
                    w.data + channel * w.channel_step + chain[2],
                )
                weights = [read_weight(weight + tap * chain[3]) for tap in range(length)]
                for position in range(tile.outputs + length - 1):
                    x = load(source)
                    source += chains.step
                    for tap in range(max(position - tile.outputs + 1, 0), min(position + 1, length)):
                        sums[position - tap].value = fma(x, weights[tap], sums[position - tap].value)
            if tile.is_long:
                stretch.value += 1
                with when(stretch.value == _STRETCH):
                    stretch.value = 0
                    for part, total in zip(sums, totals):
                        total.value, part.value = total.value + part.value, 0
    return [part.value + total.value if tile.is_long else part.value for part, total in zip(sums, totals)]


def _slide(inputs: Pointer, w: Filters, sliding: Sliding, tile: Tile, shape: Any, sink: Sink, sink_step: Any) -> None:
    """Compute `shape`: so many outputs along the chains, each so many lanes wide."""
    (count, width), size, panel = shape, lanes(inputs), panel_width(inputs)
    for first in loop(0, count, tile.outputs):
        for lane in loop(0, width, size):
            weights = w.data + (lane // panel * w.taps * panel + lane % panel) if tile.lanes_are_channels else w.data
            sums = _sum_chains(inputs + first * sliding.chains.step + lane, w._replace(data=weights), sliding, tile)
            for write in writers(sink):
                for is_whole in either((count - first >= tile.outputs) & (width - lane >= size)):
                    live = None if is_whole else width - lane
                    bias = bias_vector(sink, lane, 0, live)
                    for index, total in enumerate(sums):
                        with when(True if is_whole else first + index < count):
                            write((first + index) * sink_step + lane, total, bias, live)


@traced
def _slide_box(window: Pointer, w: Filters, sliding: Sliding, static: Any, size: Any, groups: int, target: Any) -> None:
    tile, steps, (sink, strides) = Tile(*static.value), output_steps(sliding.window), target
    if tile.lanes_are_channels:
        for line in grid(size[:3]):
            place = sink_at(sink, dot(line, strides.pixel), 0)
            _slide(window + dot(line, steps), w, sliding, tile, (size[3], groups), place, strides.pixel[3])
        return
    width, folds = lanes(window), sliding.folds_rows
    # A folded row is done as its whole vectors, then its tail.
    for group, n, d, row, filter, tail in grid(
        (groups, *size[:2], where(folds, size[2], 1), sliding.filters, 1 + convert(folds, "int64"))
    ):
        start, channel = tail * (size[3] - size[3] % width), group * sliding.filters + filter
        count = where(folds, where(tail == 0, size[3] // width, minimum(size[3] % width, 1)), size[2])
        lanes_across = where(folds, minimum(size[3] - start, width), size[3])
        inputs = window + group * sliding.channels * sliding.window.channel_step + dot((n, d, row, start), steps)
        place = sink_at(
            with_shared_bias(sink), channel * strides.channel + dot((n, d, row), strides.pixel) + start, channel
        )
        weights = w._replace(data=w.data + group * w.group_step + filter * w.filter_step)
        _slide(inputs, weights, sliding, tile, (count, lanes_across), place, where(folds, width, strides.pixel[2]))


@kernel
def direct(
    task: int,
    x: In,
    w: Filters,
    output: Written[Output],
    sliding: Sliding,
    tile: Any,
    window: Out,
    marks: Marks[Pointer],
) -> None:
    if not is_marked(marks, task):
        return
    index, block = split_task(task, parts(sliding.groups, sliding.block))
    box, (group, groups) = box_at(sliding.boxes, index), block_at(block, sliding.block, sliding.groups)
    source = x + group * sliding.channels * sliding.window.source_channel_step
    stage(sliding.window, source, box.first, groups * sliding.channels, window)
    is_planar = sliding.window.channel_step != 1
    canvas = Strides(dense_steps(box.size, 1 if is_planar else groups), volume(box.size) if is_planar else 1)
    weights = Filters(w.data + group * w.group_step, w.group_step, w.filter_step, w.channel_step, w.tap_step, w.taps)
    _slide_box(window, weights, sliding, tile, box.size, groups, open_box(output, box, group * sliding.filters, canvas))
    close_box(output, box, group * sliding.filters, groups * sliding.filters, canvas)


def _chains_along(cells: np.ndarray, step: int) -> list[list[int]]:
    """Group one axis's taps, which lie at `cells`, into chains of even lengths."""
    ending_at: dict[int, list[int]] = {}
    for tap, cell in enumerate(cells.tolist()):
        ending_at[cell] = ending_at.pop(cell - step, [])
        ending_at[cell].append(tap)
    pieces = (np.array_split(chain, ceil_div(len(chain), _LONGEST_CHAIN)) for chain in ending_at.values())
    return [piece.tolist() for chain in pieces for piece in chain]


def _chain_table(problem: Correlation, window: WindowPlan, axis: int, step: int, weights: np.ndarray) -> Chains:
    def by_line(offsets: np.ndarray) -> np.ndarray:
        return np.moveaxis(offsets.reshape(problem.kernel), axis, -1).reshape(-1, problem.kernel[axis])

    inputs, weights = by_line(window.tap_offsets), by_line(weights)
    rows = [
        np.broadcast_arrays(
            inputs[:, taps[0]], len(taps), weights[:, taps[0]], weights[:, taps[:2][-1]] - weights[:, taps[0]]
        )
        for taps in _chains_along(inputs[0], step)
    ]
    table = np.array(rows, np.int64).transpose(2, 0, 1).reshape(-1, 4)
    return Chains(problem.program.constant(table), len(table), step)


def _recipe(
    problem: Correlation,
    kernel: Kernel,
    by_channel: bool,
    only: Boxes | None = None,
    marks: Marks[Tensor] | None = None,
) -> Recipe:
    """With `only` and `marks`, a task is one of those boxes and one group."""
    dtype, width, outputs = problem.dtype, problem.lanes, problem.outputs
    # A tile is 8 vectors, or 7 where that wastes fewer.
    along, down = outputs[2] * round_up(outputs[3], 8 * width), round_up(outputs[2], 7) * round_up(outputs[3], width)
    is_flat = along < down * _WORTH_FOLDING
    folds = only.size[2] == 1 if only else is_flat and not by_channel
    axis = 3 if by_channel or folds else 2
    length = 8 if folds or only else min(8, 7, key=lambda length: round_up(outputs[axis], length))
    multiples = (
        (1, 1, 1, length * (width if folds else 1))
        if axis == 3
        else (1, 1, length, width if outputs[3] > _WIDEST_ROW else 1)
    )
    tile_pixels, stride, dilation = math.prod(multiples), problem.axes[axis].stride, problem.axes[axis].dilation
    spacing = stride * (width if folds else 1)
    chain = min(ceil_div(problem.kernel[axis] * dilation, spacing), _LONGEST_CHAIN) if spacing % dilation == 0 else 1
    # A chain takes as long as its multiply-adds, two a cycle, or as its loads of inputs and weights.
    loading = (length + 2 * chain) * (LOAD_CYCLES if by_channel else _STRADDLING_LOAD_CYCLES)
    per_chain = max(length * chain / 2, loading) + _CHAIN_CYCLES
    per_tile = problem.channels * problem.taps / chain * per_chain + _WRITE_CYCLES * length
    if problem.axes[3].stride > 1 and problem.channels > 1:
        per_tile *= _PHASES_SLOWDOWN
    uses_canvas = (problem.y_strides.channel if by_channel else problem.y_strides.pixel[3]) != 1
    blocks = list(halvings(problem.groups, panel_width(dtype) if by_channel else 1))
    # The bound counts 16 bytes for a pixel by channel and 2 otherwise, so that larger boxes are tried too.
    choices = box_choices(outputs, max(_WINDOW_BYTES // tile_pixels // (16 if by_channel else 2), 1), multiples)

    def window_of(boxes: Boxes, block: int) -> WindowPlan:
        return WindowPlan.of_x(problem, boxes.size, round_up(min(block, problem.groups), width) if by_channel else None)

    def cost(boxes: Boxes, block: int) -> tuple[int, float]:
        groups, window = min(block, problem.groups), window_of(boxes, block)
        if by_channel:
            tiles = boxes.pixels / length * ceil_div(groups, width)
        else:
            tiles = boxes.pixels / boxes.size[3] * ceil_div(boxes.size[3], width) / length * groups * problem.filters
        size = window.elements(groups * problem.channels) * dtype.itemsize
        cycles = (tiles * per_tile + window.cycles(groups * problem.channels)) * cache_penalty(2 * size)
        is_scattered = problem.x_strides.channel == 1 and groups < problem.groups
        piece = groups * problem.channels * dtype.itemsize if is_scattered else math.inf
        cycles += waiting_cycles(size, problem.x.nbytes, piece)
        # A canvas is written, and then copied.
        cycles += uses_canvas and 2 * copy_cycles(groups * problem.filters, boxes.pixels, dtype, transposing=True)
        return boxes.total * ceil_div(problem.groups, groups), cycles

    cycles, split = split_work([only] if only else choices, [1] if only else blocks, lambda boxes: partial(cost, boxes))

    def emit() -> None:
        boxes, block, tasks, _ = split()
        window, w, weights = window_of(boxes, block), problem.w, problem.stored_taps * problem.w.tap_step
        if by_channel:  # the groups become the filters of one panel after another
            packed = pack_filters(problem, w._replace(filter_step=w.group_step), 1, problem.groups, 1, "lanes")
            w = Filters(packed, w.taps, 0, 0, 0, w.taps)
            weights = (problem.first_tap + np.arange(problem.taps)) * panel_width(dtype)
        chains = _chain_table(problem, window, axis, width if folds else window.output_steps[axis], weights)
        sliding = Sliding(boxes, problem.groups, block, problem.channels, problem.filters, window.window, chains, folds)
        filters = min(block, problem.groups) * problem.filters
        output = output_for(problem, boxes, filters, boxes.pixels * block * problem.filters, uses_canvas)
        arguments = (
            problem.x,
            w,
            output,
            sliding,
            Static((length, by_channel, problem.channels * problem.taps > _STRETCH * _LONGEST_CHAIN)),
            window.scratch(problem, block * problem.channels, length if folds else 1),
            or_everything(marks, problem.program),
        )
        problem.program.step(kernel, tasks, *arguments, cycles=cycles)

    return Recipe(cycles, emit)


def _least_cycles(problem: Correlation, by_channel: bool) -> float:
    """Two multiply-adds a cycle, and each vector is staged and written."""
    *rest, width = problem.outputs
    vectors: float
    if by_channel:
        vectors = math.prod(problem.outputs) * ceil_div(problem.groups, problem.lanes)
    else:
        row = ceil_div(width, problem.lanes) if problem.kernel[3] > 1 else width / problem.lanes  # rows may be merged
        vectors = math.prod(rest) * row * problem.groups * problem.filters
    size, is_foreign = problem.x.nbytes, (problem.y_strides.channel if by_channel else problem.y_strides.pixel[3]) != 1
    per_vector = problem.channels * problem.taps * _LEAST_TAP_CYCLES + _WRITE_CYCLES + is_foreign * _CANVAS_CYCLES
    return vectors * per_vector + waiting_cycles(size, size) * (max(axis.stride for axis in problem.axes) == 1)


def _sliding_window(problem: Correlation, kernel: Kernel) -> list[Estimate]:
    def recipes(by_channel: bool) -> list[Recipe]:
        return [_recipe(problem.flattened(), kernel, by_channel)]

    ways = (False, True) if problem.is_depthwise and problem.groups > 1 else (False,)
    return [Estimate(_least_cycles(problem, by_channel), partial(recipes, by_channel)) for by_channel in ways]


def _redo(problem: Correlation, kernel: Kernel) -> list[Estimate]:
    def recipes() -> list[Recipe]:
        boxes = compact_boxes(problem.outputs, 8, 8 * problem.lanes)  # whole tiles, either way
        marks = new_marks(problem.program, boxes.total * problem.groups)
        return as_redo(boxes, marks, _recipe(problem, kernel, False, boxes, marks))

    return [Estimate(_least_cycles(problem, False), recipes)]


SLIDING_WINDOW, REDO_BY_SLIDING = Candidate(direct, _sliding_window), Candidate(direct, _redo)
