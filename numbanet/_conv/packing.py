"""Reads weights of any filter format, and packs them into the tile's panels."""


import numpy as np

from .._core.tensors import Tensor
from .._core.windows import ceil_div
from .._matmul.copies import Matrix, copy_matrix
from .._matmul.costs import balanced
from .._matmul.tasks import parts, split_task
from .._matmul.tile import panel_width
from .._runtime.jit import In, Out, kernel, routine
from .._simd import Pointer, lanes, load, store, traced
from .problems import Correlation, Filters

_BLOCK_ROWS = 256  # panel rows that one task reorders, in the nearest cache


@routine
def gather_filters(w: Filters, filters: int, channels: int, block: Pointer) -> None:
    """block[channel, tap, filter] = w, for up to a panel's width of filters."""
    width = panel_width(block)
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


@kernel
def pack_panel(task: int, w: Filters, order: In, packed: Out, shape: tuple[int, int], chunk: int, block: Out) -> None:
    """packed[group, panel, tap, channel, :], for a chunk of the channels."""
    (filters, channels), width = shape, panel_width(packed)
    group, panel, part = split_task(task, parts(filters, width), parts(channels, chunk))
    first, count, columns = part * chunk, min(chunk, channels - part * chunk), min(width, filters - panel * width)
    gather_filters(filters_at(w, group, panel * width, first), columns, count, block)
    target = packed + ((group * parts(filters, width) + panel) * w.taps * channels + first) * width
    for tap in range(w.taps):
        for channel in range(count):
            source = block + (channel * w.taps + order[tap]) * width
            for column in range(0, columns, lanes(packed)):
                store(target + (tap * channels + channel) * width + column, load(source + column))


def channel_chunk(channels: int, taps: int) -> int:
    return balanced(channels, max(_BLOCK_ROWS // taps, 1))


def packing_cycles(problem: Correlation) -> float:
    if problem.prepared:
        return 0
    return problem.groups * problem.channels * problem.taps * ceil_div(problem.filters, problem.lanes) * 9


def pack_filters(problem: Correlation, w: Filters, groups: int, filters: int, channels: int, name: str) -> Tensor:
    """Panels of all the stored taps, in the problem's order; made once for the problems that share that."""
    if name not in problem.packed:
        program, width, chunk = problem.program, panel_width(problem.dtype), channel_chunk(channels, w.taps)
        panels = groups * ceil_div(filters, width)
        packed = problem.packed[name] = program.tensor((panels, w.taps * channels * width), problem.dtype)
        block, order = (
            program.scratch((chunk * w.taps + 1, width), problem.dtype),
            program.constant(problem.order, np.int64),
        )
        tasks = panels * ceil_div(channels, chunk)
        program.step(pack_panel, tasks, w, order, packed, (filters, channels), chunk, block, cycles=packed.size)
    return problem.packed[name]


def pack_panels(problem: Correlation) -> tuple[Tensor, int]:
    """The problem's first panel, and the step to the next."""
    packed = pack_filters(problem, problem.w, problem.groups, problem.filters, problem.channels, "panels")
    return packed.at(problem.first_tap * problem.channels * panel_width(problem.dtype)), packed.shape[1]
