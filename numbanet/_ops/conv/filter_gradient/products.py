"""The filter gradient as a matrix product over the pixels: (channels·taps) × pixels × filters."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...._core.dispatch import Candidate, Recipe
from ...._core.tensors import Tensor
from ...._core.windows import ceil_div, round_up
from ...._primitives.product.copies import spread_out
from ...._primitives.product.costs import (
    RUN_START_STEPS,
    cache_penalty,
    halvings,
    panel_blocks,
    product_cycles,
    waiting_cycles,
)
from ...._primitives.product.sinks import Sink, adding_sink
from ...._primitives.product.tasks import split_task
from ...._primitives.product.tile import TILE_DEPTH, Left, Right, multiply, panel_width
from ...._runtime.jit import In, Kernel, Out, Written, inline, kernel
from ...._simd import Pointer
from ..marks import MarkedChannels, Marks, is_marked
from ..problems import FilterGradient, Four
from ..staging import Box, box_at, dot, list_offsets, output_steps, stage, volume
from ..windows import Window, WindowPlan, box_choices
from .shares import Share, Shares, marks_for, share_at, shared_recipe, whole_shares, write_share

_MOST_BLOCK = 256  # channels or filters of one task
_CHANNEL_UNIT = 24  # blocks of channels are multiples of it
_LEAST_PIXELS = 64  # of a box
_STRIDED_SLOWDOWN = 1.05  # of the tile, when it reads windows and not panels
_TAP_SLOWDOWN, _TAP_CYCLES = 1.02, 100  # with a product for each tap and plane: of the tile, and to start each


class Operands(NamedTuple):
    """The windows of a box, both with their channels last."""

    x_window: Window
    x: Any
    dy_window: Window
    dy: Any


@inline
def _stage_operands(x: Pointer, dy: Pointer, shares: Shares, share: Share, index: int, operands: Operands) -> Box:
    box = box_at(shares.boxes, index)
    channel, filter = share.group * shares.channels + share.channel, share.group * shares.filters + share.filter
    stage(operands.x_window, x + channel * operands.x_window.source_channel_step, box.first, share.channels, operands.x)
    stage(
        operands.dy_window, dy + filter * operands.dy_window.source_channel_step, box.first, share.filters, operands.dy
    )
    return box


@kernel
def filter_product_with_table(
    task: int,
    x: In,
    dy: In,
    sink: Written[Sink],
    shares: Shares,
    operands: Written[Operands],
    sums: Out,
    rows: In,
    lines: Out,
    marks: Marks[Pointer],
) -> None:
    # Only the outermost axis along which boxes are cut can be short, so a box's pixels are its window's first ones.
    share, steps = share_at(shares, task), output_steps(operands.x_window)
    if not is_marked(marks, share.group * shares.channels + share.channel):
        return
    for index in range(share.first_box, share.stop_box):
        size = _stage_operands(x, dy, shares, share, index, operands).size
        if shares.w.taps == 1:  # the window has no margins, so its lines follow each other
            size = 1, 1, 1, volume(size)
        list_offsets((size[0], size[1], size[2], 1), steps, lines)
        left = Left(operands.x, rows, share.channels * shares.w.taps, lines, volume(size) // size[3], size[3], steps[3])
        right = Right(operands.dy, share.filters, output_steps(operands.dy_window)[3], panel_width(x))
        multiply(left, right, adding_sink(sums, index > share.first_box), share.filters)
    write_share(sums, share.filters, share, sink, shares.w)


@kernel
def filter_product(
    task: int,
    x: In,
    dy: In,
    sink: Written[Sink],
    shares: Shares,
    operands: Written[Operands],
    sums: Out,
    taps: Four,
    tap_steps: Four,
) -> None:
    """With no table, only what is evenly spaced goes into one product: one tap, and the lines of one plane."""
    share, steps, dy_steps = share_at(shares, task), output_steps(operands.x_window), output_steps(operands.dy_window)
    for index in range(share.first_box, share.stop_box):
        size = _stage_operands(x, dy, shares, share, index, operands).size
        for plane in range(size[0] * size[1]):
            right = Right(
                operands.dy + dot(split_task(plane, size[1]), dy_steps), share.filters, dy_steps[3], panel_width(x)
            )
            for tap in range(shares.w.taps):
                start = dot(split_task(plane, size[1]), steps) + dot(
                    split_task(tap, taps[1], taps[2], taps[3]), tap_steps
                )
                left = Left(operands.x + start, 1, share.channels, steps[2], size[2], size[3], steps[3])
                target = adding_sink(sums + tap * share.filters, index > share.first_box or plane > 0)
                multiply(left, right, target, shares.w.taps * share.filters)
    write_share(sums, share.filters, share, sink, shares.w)


def _products(
    problem: FilterGradient, kernel: Kernel, *, has_table: bool, in_runs: bool, marks: Marks[Tensor] | None = None
) -> Recipe:
    problem = problem.flattened()
    program, dtype, taps = problem.program, problem.dtype, problem.taps

    def pitch(channels: int) -> int:
        return channels if channels < problem.lanes else spread_out(channels, dtype)

    def windows(shares: Shares) -> tuple[WindowPlan, WindowPlan]:
        x = WindowPlan.of_x(problem, shares.boxes.size, pitch(shares.channel_block))
        return x, WindowPlan.of_y(problem, shares.boxes.size, pitch(round_up(shares.filter_block, problem.lanes)))

    def box_cycles(shares: Shares) -> float:
        (x, dy), channels, filters, size = windows(shares), shares.channel_block, shares.filter_block, shares.boxes.size
        pixels, planes = ceil_div(math.prod(problem.outputs), shares.box_count), size[0] * size[1]
        if has_table:
            product = product_cycles(channels * taps, pixels, filters, dtype)
        else:
            product = (
                taps
                * planes
                * (product_cycles(channels, ceil_div(pixels, planes), filters, dtype) * _TAP_SLOWDOWN + _TAP_CYCLES)
            )
        read = (x.elements(channels) + dy.elements(filters)) * dtype.itemsize
        staging = x.cycles(channels) + dy.cycles(filters) + waiting_cycles(read, problem.x.nbytes + problem.dy.nbytes)
        return (
            product
            * (_STRIDED_SLOWDOWN + RUN_START_STEPS / (pixels if has_table and taps == 1 else size[3]))
            * cache_penalty(2 * read + channels * taps * filters * dtype.itemsize)
            + staging
        )

    def arguments(shares: Shares) -> tuple[Any, ...]:
        (x, dy), channels, filters = windows(shares), shares.channel_block, shares.filter_block
        operands = Operands(x.window, x.scratch(problem, channels), dy.window, dy.scratch(problem, filters))
        sums = program.scratch(channels * taps * filters + problem.lanes, dtype)
        if not has_table:
            return operands, sums, problem.kernel, x.tap_steps
        rows = program.constant(np.arange(channels)[:, None] + x.tap_offsets, np.int64)
        return operands, sums, rows, program.scratch(shares.boxes.pixels, np.int64), marks_for(shares, marks, program)

    choices = [
        whole_shares(problem, boxes, channels, filters)
        for boxes in box_choices(problem.outputs, TILE_DEPTH // 2, least=_LEAST_PIXELS)
        for channels in ([1] if marks else halvings(problem.channels, _CHANNEL_UNIT))
        for filters in panel_blocks(problem.filters, dtype)
        if channels <= _MOST_BLOCK + _CHANNEL_UNIT and filters <= _MOST_BLOCK
    ]
    return shared_recipe(problem, kernel, choices, box_cycles, arguments, in_runs=in_runs)


def tile_products(*, has_table: bool, in_runs: bool) -> Candidate[FilterGradient]:
    return Candidate(
        filter_product_with_table if has_table else filter_product,
        lambda problem, kernel: [_products(problem, kernel, has_table=has_table, in_runs=in_runs)],
    )


def _redo(marked: MarkedChannels, kernel: Kernel) -> list[Recipe]:
    """Each channel has tasks of its own."""
    return [_products(marked.gradient, kernel, has_table=True, in_runs=False, marks=marked.marks)]


REDO_BY_TILES = Candidate(filter_product_with_table, _redo)
