"""Reads weights of any filter format, and packs them into the tile's panels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._core.dispatch import offer_helpers
from ..._core.tensors import Tensor
from ..._core.windows import ceil_div
from ..._primitives.product.copies import Matrix, copy_matrix, zero_matrix
from ..._primitives.product.costs import balanced, stream_cycles
from ..._primitives.product.tasks import block_at, parts, split_task
from ..._primitives.product.tile import panel_width
from ..._runtime.jit import In, Out, Written, kernel, routine
from ..._simd import TARGET, Pointer, lanes, load, loop, minimum, store, traced
from .problems import Correlation, Filters

_BLOCK_ROWS = 256  # panel rows that one task reorders, in the nearest cache
_BAND_ROWS = 8  # channels that are read side by side, where the filters are what is contiguous
GATHER_CYCLES = 7  # to bring a vector of weights together from as many filters
_PACKING_STREAMS = 3  # the weights are read, and their panels written and read


@routine
def gather_filters(w: Filters, filters: int, channels: int, block: Pointer) -> None:
    """block[channel, tap, filter] = w, for up to a panel's width of filters; the rest of the width is zeros."""
    width = panel_width(block)
    if filters < width:
        zero_matrix(channels * w.taps, width, block, width)
    if w.channel_step == w.taps * w.tap_step or w.taps == 1:
        step = w.channel_step if w.taps == 1 else w.tap_step
        copy_matrix(Matrix(w.data, step, w.filter_step), channels * w.taps, filters, block, width)
    elif w.tap_step == 1:
        for channel in range(channels):
            taps = Matrix(w.data + channel * w.channel_step, 1, w.filter_step)
            copy_matrix(taps, w.taps, filters, block + channel * w.taps * width, width)
    else:
        for tap in range(w.taps):
            plane = Matrix(w.data + tap * w.tap_step, w.channel_step, w.filter_step)
            copy_matrix(plane, channels, filters, block + tap * width, w.taps * width)


@traced
def filters_at(w: Filters, group: int, filter: int, channel: int) -> Filters:
    return w._replace(data=w.data + group * w.group_step + filter * w.filter_step + channel * w.channel_step)


class FilterBlocks(NamedTuple):
    """A task is a group, `chunk` of its channels and `span` of its filters."""

    filters: int
    channels: int
    chunk: int
    span: int
    scratch: Any

    @property
    def tasks(self) -> int:
        return ceil_div(self.channels, self.chunk) * ceil_div(self.filters, self.span)


def cut_filters(w: Filters, filters: int, channels: int) -> FilterBlocks:
    """Blocks that are long in the direction in which the weights are stored."""
    width, by_filter = panel_width(w.data.dtype), w.filter_step < w.channel_step
    chunk = balanced(channels, min(_BLOCK_ROWS // w.taps, _BAND_ROWS if by_filter else channels))
    span = balanced(filters, _BLOCK_ROWS * width * 4 // (chunk * w.taps), width) if by_filter else width
    return FilterBlocks(
        filters, channels, chunk, span, w.data.program.scratch((chunk * w.taps + 1, width), w.data.dtype)
    )


def gathered_channels(task: Any, w: Filters, blocks: FilterBlocks) -> Iterator[tuple[Any, Any, Any, Pointer]]:
    """For each channel of each panel of a task: the panel's number, its filters, the channel, and its [tap, filter]."""
    width, chunks = panel_width(w.data), parts(blocks.channels, blocks.chunk)
    group, span, chunk = split_task(task, parts(blocks.filters, blocks.span), chunks)
    (first, channels), (start, count) = (
        block_at(chunk, blocks.chunk, blocks.channels),
        block_at(span, blocks.span, blocks.filters),
    )
    for filter in loop(start, start + count, width):
        filters, panel = minimum(blocks.filters - filter, width), group * parts(blocks.filters, width) + filter // width
        gather_filters(filters_at(w, group, filter, first), filters, channels, blocks.scratch)
        for channel in loop(channels):
            yield panel, filters, first + channel, blocks.scratch + channel * w.taps * width


@traced
def _pack(task: int, w: Filters, order: Pointer, packed: Pointer, blocks: FilterBlocks) -> None:
    width = panel_width(packed)
    for panel, _, channel, taps in gathered_channels(task, w, blocks):
        for tap in loop(w.taps):
            target = packed + ((panel * w.taps + tap) * blocks.channels + channel) * width
            for column in range(0, width, lanes(packed)):
                store(target + column, load(taps + order[tap] * width + column))


@kernel
def pack_panel(task: int, w: Filters, order: In, packed: Out, blocks: Written[FilterBlocks]) -> None:
    """packed[group, panel, tap, channel, filter]"""
    _pack(task, w, order, packed, blocks)


offer_helpers("pack", pack_panel)


def packing_cycles(problem: Correlation) -> float:
    if problem.prepared:
        return 0
    vectors = problem.groups * problem.channels * problem.taps * ceil_div(problem.filters, problem.lanes)
    return vectors * GATHER_CYCLES + _PACKING_STREAMS * stream_cycles(
        vectors * TARGET.vector_bytes, 2 * problem.w.data.nbytes
    )


def pack_filters(problem: Correlation, w: Filters, groups: int, filters: int, channels: int, name: str) -> Tensor:
    """Panels of all the stored taps, in the problem's order; made once for the problems that share that."""
    if name not in problem.packed:
        program, width, blocks = problem.program, panel_width(problem.dtype), cut_filters(w, filters, channels)
        shape = groups * ceil_div(filters, width), w.taps * channels * width
        packed = problem.packed[name] = program.tensor(shape, problem.dtype)
        order = program.constant(problem.order, np.int64)
        program.step(pack_panel, groups * blocks.tasks, w, order, packed, blocks, cycles=packed.size)
    return problem.packed[name]


def pack_panels(problem: Correlation) -> tuple[Tensor, int]:
    """The problem's first panel, and the step to the next."""
    packed = pack_filters(problem, problem.w, problem.groups, problem.filters, problem.channels, "panels")
    return packed.at(problem.first_tap * problem.channels * panel_width(problem.dtype)), packed.shape[1]
