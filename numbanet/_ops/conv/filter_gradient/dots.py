"""The filter gradient as dot products: each tap gathers its own sum, several taps sharing every load of dy.

It is for depthwise and few-channel problems. The lanes run over the channels of the former, or else along the width.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...._core.dispatch import Candidate, Recipe
from ...._core.steps import Static
from ...._core.tensors import Tensor
from ...._core.windows import ceil_div, round_up
from ...._primitives.product.copies import zero_matrix
from ...._primitives.product.costs import FMA_LATENCY, LOAD_CYCLES, balanced, cache_penalty, halvings, waiting_cycles
from ...._primitives.product.sinks import Sink
from ...._runtime.jit import In, Kernel, Out, Written, kernel
from ...._simd import Pointer, Variable, cases, fma, lanes, load, loop, minimum, spans, splat, store, sum_lanes, traced
from ..marks import MarkedChannels, Marks, is_marked
from ..problems import FilterGradient, Four
from ..staging import box_at, dot, grid, output_steps, stage
from ..windows import Window, WindowPlan, box_choices
from .shares import Shares, marks_for, share_at, shared_recipe, whole_shares, write_share

_MOST_TAPS = 9  # summed together; each needs a register for its address
_STRADDLING_LOAD_CYCLES = 0.9  # along the width, loads straddle cache lines
_LINE_CYCLES = 8  # to start a line
_SWEEP_CYCLES, _FOLDING_SWEEP_CYCLES = 30, 70  # to start and end a sweep over a box; the latter adds up its lanes
_REREADING = 12  # every sweep reads the windows again, so they must fit this many times in the core's cache


class Dots(NamedTuple):
    x_window: Window
    dy_window: Window
    taps: int
    tap_offsets: Any
    together: int
    pitch: int  # of the sums


def _add_dots(x: Pointer, dy: Pointer, dots: Dots, size: Four, sums: Pointer, by_channel: bool) -> None:
    x_steps, dy_steps = output_steps(dots.x_window), output_steps(dots.dy_window)
    for first in loop(0, dots.taps, dots.together):
        for count in cases(minimum(dots.taps - first, dots.together), range(1, _MOST_TAPS + 1)):
            taps = [x + dots.tap_offsets[first + tap] for tap in range(count)]
            totals = [Variable(splat(0, x)) for _ in taps]
            for line in grid(size[:3]):
                for cell, live in ((cell, None) for cell in loop(size[3])) if by_channel else spans(size[3], lanes(x)):
                    gradient, offset = load(dy + dot((*line, cell), dy_steps), live), dot((*line, cell), x_steps)
                    for tap, total in zip(taps, totals):
                        total.value = fma(load(tap + offset, live), gradient, total.value)
            for index, total in enumerate(totals):
                place = sums + (first + index) * dots.pitch
                if by_channel:
                    store(place, load(place) + total.value)
                else:
                    place[0] += sum_lanes(total.value)


@traced
def _add_box(x: Pointer, dy: Pointer, dots: Dots, size: Four, shape: Any, sums: Pointer, by_channel: Any) -> None:
    if by_channel.value:
        for lane in loop(0, shape[1], lanes(x)):
            _add_dots(x + lane, dy + lane, dots, size, sums + lane, True)
        return
    for channel, filter in grid(shape):
        planes = x + channel * dots.x_window.channel_step, dy + filter * dots.dy_window.channel_step
        _add_dots(*planes, dots, size, sums + channel * dots.taps * dots.pitch + filter, False)


@kernel
def filter_dots(
    task: int,
    x: In,
    dy: In,
    sink: Written[Sink],
    shares: Shares,
    dots: Dots,
    by_channel: Any,
    x_window: Out,
    dy_window: Out,
    sums: Out,
    marks: Marks[Pointer],
) -> None:
    share = share_at(shares, task)
    filter = share.group * shares.filters + share.filter
    # By channel, the groups are presented as the filters of one group, and each has an input of its own.
    channel, channels = (
        (filter, share.filters) if by_channel.value else (share.group * shares.channels + share.channel, share.channels)
    )
    if not is_marked(marks, channel):
        return
    zero_matrix(1, share.channels * dots.taps * dots.pitch, sums, 0)
    for index in range(share.first_box, share.stop_box):
        box = box_at(shares.boxes, index)
        stage(dots.x_window, x + channel * dots.x_window.source_channel_step, box.first, channels, x_window)
        stage(dots.dy_window, dy + filter * dots.dy_window.source_channel_step, box.first, share.filters, dy_window)
        _add_box(x_window, dy_window, dots, box.size, (share.channels, share.filters), sums, by_channel)
    write_share(sums, dots.pitch, share, sink, shares.w)


def _recipe(
    problem: FilterGradient, kernel: Kernel, in_runs: bool, by_channel: bool, marks: Marks[Tensor] | None = None
) -> Recipe:
    if by_channel:
        problem = problem.groups_as_filters()
    dtype, width, taps, together = problem.dtype, problem.lanes, problem.taps, balanced(problem.taps, _MOST_TAPS)

    def operands(shares: Shares) -> list[tuple[WindowPlan, int]]:
        size, filters = shares.boxes.size, shares.filter_block
        pitch = round_up(filters, width) if by_channel else None
        x = WindowPlan.of_x(problem, size, pitch), filters if by_channel else shares.channel_block
        return [x, (WindowPlan.of_y(problem, size, pitch), filters)]

    def box_cycles(shares: Shares) -> float:
        length, lines = shares.boxes.size[3], shares.boxes.pixels // shares.boxes.size[3]
        per_vector = max((together + 1) * (LOAD_CYCLES if by_channel else _STRADDLING_LOAD_CYCLES), FMA_LATENCY)
        if by_channel:
            sweeps, sweep = (
                ceil_div(shares.filter_block, width),
                lines * (length * per_vector + _LINE_CYCLES) + _SWEEP_CYCLES,
            )
        else:
            sweeps, sweep = (
                shares.channel_block * shares.filter_block,
                lines * (ceil_div(length, width) * per_vector + _LINE_CYCLES) + _FOLDING_SWEEP_CYCLES,
            )
        read = sum(window.elements(count) for window, count in operands(shares)) * dtype.itemsize
        is_scattered = problem.x_strides.channel == 1 and shares.tasks > 1
        piece = shares.filter_block * dtype.itemsize if is_scattered else math.inf
        reading = waiting_cycles(read, 2 * problem.x.nbytes, piece)
        staging = sum(window.cycles(count) for window, count in operands(shares)) + reading
        return sweeps * ceil_div(taps, together) * sweep * cache_penalty(_REREADING * read) + staging

    def arguments(shares: Shares) -> tuple[Any, ...]:
        ((x, channels), (dy, filters)), program = operands(shares), problem.program
        dots = Dots(
            x.window, dy.window, taps, program.constant(x.tap_offsets, np.int64), together, round_up(filters, width)
        )
        sums = program.scratch(shares.channel_block * taps * dots.pitch, dtype)
        windows = x.scratch(problem, channels), dy.scratch(problem, filters)
        return dots, Static(by_channel), *windows, sums, marks_for(shares, marks, program)

    # The ranges of pixels, channels and filters that are tried for a task.
    choices = [
        whole_shares(problem, boxes, channels, filters)
        for boxes in box_choices(problem.outputs, 1024 if by_channel else 8192, least=48 if by_channel else 512)
        for channels in halvings(min(problem.channels, 1 if marks else 4), 1)
        for filters in (
            halvings(min(problem.filters, 256), 2 * width) if by_channel else halvings(min(problem.filters, 8), 1)
        )
    ]
    return shared_recipe(problem, kernel, choices, box_cycles, arguments, in_runs=in_runs)


def dot_products(*, in_runs: bool) -> Candidate[FilterGradient]:
    def recipes(problem: FilterGradient, kernel: Kernel) -> list[Recipe]:
        ways = (False, True) if problem.is_depthwise and problem.groups > 1 else (False,)
        return [_recipe(problem.flattened(), kernel, in_runs, by_channel) for by_channel in ways]

    return Candidate(filter_dots, recipes)


def _redo(marked: MarkedChannels, kernel: Kernel) -> list[Recipe]:
    return [_recipe(marked.gradient.flattened(), kernel, False, False, marked.marks)]


REDO_BY_DOTS = Candidate(filter_dots, _redo)
