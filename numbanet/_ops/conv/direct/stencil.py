"""Depthwise problems with a small kernel, read in place: a vector of outputs sweeps along one axis.

Each input line is loaded once, and added to every output that is still open. With channels last, the lanes run over
channels and the sweep goes along the width. With channels first they run along the width, and it goes down the height.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...._core.casts import CHUNK
from ...._core.dispatch import Candidate, Recipe
from ...._core.enums import PaddingMode
from ...._core.windows import Axis, ceil_div
from ...._primitives.map.stores import Finish, finish_rows
from ...._primitives.map.views import permuted
from ...._primitives.product.costs import balanced, prefetched_cycles
from ...._primitives.product.sinks import Sink, bias_vector, sink_at, with_shared_bias, writers
from ...._primitives.product.tasks import block_at, parts, split_task
from ...._runtime.jit import In, Kernel, Written, kernel
from ...._runtime.threads import CORES
from ...._simd import (
    Pointer,
    Variable,
    Vector,
    broadcast,
    either,
    fetch,
    fma,
    lane_numbers,
    lanes,
    load,
    load_where,
    loop,
    maximum,
    minimum,
    shuffle,
    splat,
    traced,
    when,
    where,
)
from ...._simd.runs import cover
from ...._simd.shuffles import alternate_order
from ..problems import Correlation, Problem, Strides
from ..staging import dot

_LONGEST_SIDE = 7  # every tap is unrolled
_SEGMENT_BYTES = 16 << 10  # of input, so that neighbouring vectors find their cache lines still there
_SHORTEST_SEGMENT = 9  # in kernels, since neighbouring segments repeat the work where they meet
_LONGEST_ROW_BYTES = 1024  # longer rows crowd a downward sweep into a few cache sets

_SWEEP_CYCLES = 40  # to start and end a sweep
_WEIGHT_CYCLES = 3  # to bring a tap's vector into its register for a sweep
_TAP_CYCLES = 0.55  # of a multiply-add, with its share of the loads
_STORE_CYCLES, _STRIDING_CYCLES = 1, 2  # of an output, and more where it lies a whole pixel after the last
_CROWDING_CYCLES = 3  # more again, where all pixels fall in the same cache sets


@dataclass(frozen=True)
class Stencil:
    lanes_are_channels: bool
    taps_along: int
    taps_across: int
    stride: int
    lane_stride: int

    @property
    def open_outputs(self) -> int:
        return ceil_div(self.taps_along, self.stride)


class Sweeps(NamedTuple):
    """A sheet is a row of pixels with channels last, and otherwise a plane. A task is some segments of sheets."""

    sheets: tuple[int, int, int]  # batch, depth, and rows or groups
    along: Axis
    across: Axis
    lane_count: int
    segment: int
    per_task: int
    x: Strides
    y: Strides
    tap_offsets: Any  # in the weights, by tap along and then across
    group_step: int


def _tap_readers(position: Any, across: Axis, row_step: Any, stencil: Stencil, like: Pointer) -> Iterator[Any]:
    """Trace the body with a function that loads the taps across a line, at the border and then inside it.

    `position` is that of the first tap, across. It may lie in the padding.
    """
    width, stride, size = lanes(like), stencil.lane_stride, across.size
    if stencil.lanes_are_channels:
        cells = [tap * across.dilation for tap in range(stencil.taps_across)]
        # Padding is read, masked, from a row that exists: even a masked load is slow where no page is.
        offsets = [(minimum(maximum(position + cell, 0), size - 1) - position) * row_step for cell in cells]
        spread, reach = splat(0, lane_numbers(like)), 1
    else:  # at stride 2, a pair of loads serves a pair of taps
        cells = offsets = [tap + i * width for tap in range(0, stencil.taps_across, stride) for i in range(stride)]
        spread, reach = lane_numbers(like), width
    for is_inside in either((position >= 0) & (position + cells[-1] + reach <= size)):
        places = [] if is_inside else [spread + (position + cell) for cell in cells]
        masks = [(place >= 0) & (place < size) for place in places]

        def read(line: Pointer, masks: list[Vector] = masks) -> list[Vector]:
            loaded = [load_where(line + at, masks[i]) if masks else load(line + at) for i, at in enumerate(offsets)]
            if stride == 1:
                return loaded
            picks = [2 * lane for lane in alternate_order(like.dtype, width)]
            pairs = [(loaded[tap & ~1], loaded[tap | 1], tap & 1) for tap in range(stencil.taps_across)]
            return [shuffle(low, high, [pick + odd for pick in picks]) for low, high, odd in pairs]

        yield read


def _new_rows(across: Axis, row_step: Any, stencil: Stencil) -> list[Any]:
    """The offsets of the input rows that the previous sheet did not read, if the stride is the same both ways."""
    if not stencil.lanes_are_channels:
        return [0]
    return [tap * across.dilation * row_step for tap in range(stencil.taps_across)][-stencil.stride :]


def _sweep(x: Pointer, step: Any, read: Any, weights: Any, span: Any, s: Sweeps, stencil: Stencil) -> Iterator[Any]:
    """Yields the sum of each output in `span`, and whether it is the first of a pair in the main loop."""
    (first, count), lag, stride = span, stencil.open_outputs - 1, stencil.stride
    phases, end = min(stride, stencil.taps_along), first + count + lag
    sums = [Variable(splat(0, x)) for _ in range(lag + 1)]  # the newest first
    padding = [[math.prod(taps, start=0)] for taps in weights]  # what a line of zeros adds: 0, or NaN
    lines = Variable(x + (first * stride - s.along.before) * step)

    def advance(newest: Any = None) -> Vector:
        """Add the next lines. Given the output that they open, check that they are no padding."""
        for phase in range(phases):
            line = None if newest is None else newest * stride - s.along.before + phase
            for is_data in either(line is None or (line >= 0) & (line < s.along.size)):
                inputs = read(lines.value + phase * step) if is_data else [splat(1, x)]
                for across, values in enumerate(inputs):
                    for total, taps in zip(sums, (weights if is_data else padding)[phase::stride]):
                        total.value = fma(values, taps[across], total.value)
        lines.value += stride * step
        finished = sums[-1].value
        for older, newer in zip(sums[:0:-1], sums[-2::-1]):
            older.value = newer.value
        sums[0].value = 0
        if stencil.lane_stride == 1:
            return finished
        return shuffle(finished, finished, np.argsort(alternate_order(x.dtype, lanes(x))))

    main = minimum(maximum(first + lag, parts(maximum(s.along.before, 0), stride)), end)
    inside = maximum(s.along.size + s.along.before - phases + stride, 0) // stride
    pairs = maximum(minimum(inside, end) - main, 0) // 2
    for side in loop(2):
        for newest in loop(where(side == 0, first, main + 2 * pairs), where(side == 0, main, end)):
            total = advance(newest)
            with when(newest >= first + lag):
                yield total, False
        for _ in loop(where(side == 0, pairs, 0)):
            yield advance(), True
            yield advance(), False


def _sweep_segment(x: Pointer, w: Pointer, sink: Sink, index: Any, span: Any, s: Sweeps, stencil: Stencil) -> None:
    """`x` and `sink` stand at a depth of a sample, and `index` is the row or the group."""
    width, by_channel = lanes(x), stencil.lanes_are_channels
    axis, x_sheet, y_sheet = (3, s.x.pixel[2], s.y.pixel[2]) if by_channel else (2, s.x.channel, s.y.channel)
    x_step, y_step, row = s.x.pixel[axis], s.y.pixel[axis], index * s.across.stride - s.across.before
    x, sink = x + (row if by_channel else index) * x_sheet, sink_at(sink, index * y_sheet, 0 if by_channel else index)
    # The next segment follows this one in memory. It is fetched in order, which the sweeps are not.
    after, fetched, spread = span[0] + span[1], Variable(0), stencil.stride * stencil.lane_stride
    upcoming = [x + after * stencil.stride * x_step + offset for offset in _new_rows(s.across, x_sheet, stencil)]
    results = sink.data + after * y_step
    for lane in cover(s.lane_count, width):
        position = row if by_channel else lane * stencil.lane_stride - s.across.before
        offsets = [s.tap_offsets[tap] for tap in range(stencil.taps_along * stencil.taps_across)]
        taps = [load(w + lane + at) if by_channel else broadcast(w + index * s.group_step + at) for at in offsets]
        weights = [taps[i : i + stencil.taps_across] for i in range(0, len(taps), stencil.taps_across)]
        bias = bias_vector(sink if by_channel else with_shared_bias(sink), lane, 0)
        for read in _tap_readers(position, s.across, x_sheet, stencil, x):
            for write in writers(sink, with_shortcut=True):
                start, target = x + (lane if by_channel else position), Variable(span[0] * y_step + lane)
                for total, leads in _sweep(start, x_step, read, weights, span, s, stencil):
                    write(target.value, total, bias)
                    target.value += y_step
                    if leads:
                        fetch(results + fetched.value, 2 * width)
                        for inputs in upcoming:
                            fetch(inputs + fetched.value * spread, 2 * width * spread)
                        fetched.value += 2 * width


@traced
def _sweep_segments(
    task: int, x: Pointer, w: Pointer, sink: Sink, s: Sweeps, stencil: Stencil, finish: Finish[Pointer]
) -> None:
    segments = parts(s.along.outputs, s.segment)
    total = s.sheets[0] * s.sheets[1] * s.sheets[2] * segments
    for number in loop(task * s.per_task, minimum((task + 1) * s.per_task, total)):
        sample, depth, index, segment = split_task(number, *s.sheets[1:], segments)
        span, place = block_at(segment, s.segment, s.along.outputs), sink_at(sink, dot((sample, depth), s.y.pixel), 0)
        _sweep_segment(x + dot((sample, depth), s.x.pixel), w, place, index, span, s, stencil)
        sheet, step = s.y.pixel[2:] if stencil.lanes_are_channels else (s.y.channel, s.y.pixel[2])
        finish_rows(finish, place.data + index * sheet + span[0] * step, span[1], step, s.lane_count)


@kernel
def sweep_stencil(
    task: int, x: In, w: In, sink: Written[Sink], sweeps: Sweeps, stencil: Stencil, finish: Finish[Pointer]
) -> None:
    _sweep_segments(task, x, w, sink, sweeps, stencil, finish)


def _lanes_are_channels(problem: Problem) -> bool:
    return problem.groups >= problem.lanes and problem.x_strides.channel == problem.y_strides.channel == 1


def _stencil_refusal(problem: Problem) -> str | None:
    _, depth, height, width = problem.axes
    if not problem.is_depthwise or depth != Axis(depth.size, depth.size) or max(problem.kernel) > _LONGEST_SIDE:
        return f"it needs a depthwise kernel of at most {_LONGEST_SIDE}×{_LONGEST_SIDE}"
    if problem.padding_mode is not PaddingMode.CONSTANT or max(height.stride, width.stride) > 2 or width.dilation > 1:
        return "it needs constant padding, strides of at most 2 and no dilation along the width"
    if max(abs(axis.before) + axis.size + 2 * axis.outputs + axis.span for axis in (height, width)) >= 1 << 31:
        return "its masks count positions in 32 bits"
    is_dense = problem.x_strides.pixel[3] == problem.y_strides.pixel[3] == height.dilation == 1
    row_bytes = max(width.size, width.outputs) * problem.dtype.itemsize
    if _lanes_are_channels(problem) or (
        is_dense and width.outputs >= problem.lanes and row_bytes <= _LONGEST_ROW_BYTES
    ):
        return None
    return f"it needs a vector of channels last, or dense rows from a vector up to {_LONGEST_ROW_BYTES} bytes"


def _stencil_for(problem: Problem) -> Stencil:
    *_, height, width = problem.axes
    if _lanes_are_channels(problem):
        return Stencil(True, width.kernel, height.kernel, width.stride, 1)
    return Stencil(False, height.kernel, width.kernel, height.stride, width.stride)


def _segment_length(problem: Problem, stencil: Stencil) -> int:
    *_, rows, columns = problem.outputs
    outputs, line = (columns, problem.groups * stencil.taps_across) if stencil.lanes_are_channels else (rows, columns)
    line_bytes = line * stencil.stride * stencil.lane_stride * problem.dtype.itemsize
    return balanced(outputs, max(_SEGMENT_BYTES // line_bytes, _SHORTEST_SEGMENT * stencil.taps_along))


def _sweeps(problem: Correlation, kernel: Kernel) -> list[Recipe]:
    problem = problem.flattened()
    stencil = _stencil_for(problem)
    (batch, depth, height, width), w, program = problem.axes, problem.w, problem.program
    by_channel, segment = stencil.lanes_are_channels, _segment_length(problem, stencil)
    along, across = (width, height) if by_channel else (height, width)
    sheets = batch.size, depth.size, height.outputs if by_channel else problem.groups
    lane_count = problem.groups if by_channel else width.outputs
    count = math.prod(sheets) * ceil_div(along.outputs, segment)
    size = problem.x.nbytes
    crowding = _CROWDING_CYCLES * (problem.x_strides.pixel[3] * problem.dtype.itemsize % (2 * _LONGEST_ROW_BYTES) == 0)
    per_output = _TAP_CYCLES * problem.taps + _STORE_CYCLES + _STRIDING_CYCLES * by_channel + crowding
    per_sweep = _SWEEP_CYCLES + _WEIGHT_CYCLES * problem.taps + segment * per_output
    cycles = count * ceil_div(lane_count, problem.lanes) * per_sweep + prefetched_cycles(size, size)

    def emit() -> None:
        weights, tap_step, taps = w.data, w.tap_step, problem.stored_taps.reshape(problem.kernel[2:])
        if by_channel and w.group_step != 1:
            if "by tap" not in problem.packed:
                problem.packed["by tap"] = permuted(w.data.reshape(problem.groups, w.taps), [1, 0])
            weights, tap_step = problem.packed["by tap"], problem.groups
        offsets = program.constant((taps.T if by_channel else taps) * tap_step, np.int64)
        per_task = min(ceil_div(CHUNK // 2, segment * lane_count), ceil_div(count, 2 * CORES))
        views = problem.x_strides, problem.y_strides, offsets, w.group_step
        sweeps = Sweeps(sheets, along, across, lane_count, segment, per_task, *views)
        arguments = problem.x, weights, problem.sink, sweeps, stencil, problem.finish(lane_count)
        program.step(kernel, ceil_div(count, per_task), *arguments, cycles=cycles)

    return [Recipe(cycles, emit)]


STENCIL = Candidate(sweep_stencil, _sweeps, lambda problem: _stencil_refusal(problem.flattened()))
