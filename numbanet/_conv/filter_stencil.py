"""The filter gradient of a small depthwise kernel with channels last, read in place: each tap's sum is a register."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .._core.windows import Axis
from .._matmul.copies import zero_matrix
from .._matmul.costs import Recipe, stream_cycles
from .._matmul.sinks import Sink
from .._runtime.jit import In, Out, Written, kernel
from .._simd import TARGET, Pointer, Variable, either, fetch, fma, lanes, load, loop, splat, store, traced
from .filter_shares import Shares, share_at, shared_recipe, whole_shares, write_share
from .problems import FilterGradient, Strides
from .staging import Box, box_at, dot
from .stencil import Stencil, new_rows, segment_length, stencil_for, tap_readers
from .windows import Boxes

_SPARE_REGISTERS = 5


class Views(NamedTuple):
    height: Axis
    width: Axis
    x: Strides
    dy: Strides


@traced
def _add_segment(x: Pointer, dy: Pointer, box: Box, groups: int, v: Views, stencil: Stencil, sums: Pointer) -> None:
    size, step, row = lanes(x), v.x.pixel[3], box.first[2] * v.height.stride - v.height.before
    first = box.first[3] * stencil.stride - v.width.before
    x, dy = x + dot((*box.first[:2], row, first), v.x.pixel), dy + dot(box.first, v.dy.pixel)
    next_x, next_dy, fetched = x + box.size[3] * stencil.stride * step, dy + box.size[3] * groups, Variable(0)
    for lane in loop(0, groups, size):
        taps = [(along, across) for along in range(stencil.taps_along) for across in range(stencil.taps_across)]
        places = {
            (along, across): sums + (across * stencil.taps_along + along) * groups + lane for along, across in taps
        }
        totals = {tap: Variable(splat(0, x)) for tap in taps}
        for read in tap_readers(row, v.height, v.x.pixel[2], stencil, x):
            for output in loop(box.size[3]):
                gradient, cell = load(dy + output * groups + lane), output * stencil.stride
                for is_inside in either((first + cell >= 0) & (first + cell + stencil.taps_along <= v.width.size)):
                    for along in range(stencil.taps_along):
                        position = first + cell + along
                        for is_data in either(is_inside or (position >= 0) & (position < v.width.size)):
                            inputs = read(x + (cell + along) * step + lane) if is_data else [0] * stencil.taps_across
                            for across, values in enumerate(inputs):
                                totals[along, across].value = fma(values, gradient, totals[along, across].value)
                fetch(next_dy + fetched.value, size)
                for offset in new_rows(v.height, v.x.pixel[2], stencil):
                    fetch(next_x + offset + fetched.value * stencil.stride, size * stencil.stride)
                fetched.value += size
        for tap, place in places.items():
            store(place, load(place) + totals[tap].value)


@kernel
def filter_stencil(
    task: int, x: In, dy: In, sink: Written[Sink], shares: Shares, views: Views, stencil: Stencil, sums: Out
) -> None:
    share = share_at(shares, task)
    zero_matrix(1, shares.size, sums, 0)
    for index in range(share.first_box, share.stop_box):
        _add_segment(x, dy, box_at(shares.boxes, index), shares.filters, views, stencil, sums)
    write_share(sums, shares.filters, share, sink, shares.w)


def gradient_as_stencil(problem: FilterGradient, *, in_runs: bool) -> Iterator[Recipe]:
    stencil, groups = stencil_for(problem), problem.groups
    fills_registers = groups % problem.lanes == 0 and problem.taps + _SPARE_REGISTERS <= TARGET.registers
    if stencil is None or not stencil.lanes_are_channels or not fills_registers:
        return
    segment = segment_length(problem, stencil)
    as_filters = problem.groups_as_filters()
    shares = whole_shares(as_filters, Boxes(problem.outputs, (1, 1, 1, segment)), 1, groups)
    cycles = groups // problem.lanes * (30 + 3 * problem.taps + segment * (0.7 * problem.taps + 3))
    cycles += stream_cycles(segment * groups * problem.dtype.itemsize, 2 * problem.x.nbytes) / 4

    def arguments(_: Shares) -> tuple[Any, ...]:
        views = Views(problem.axes[2], problem.axes[3], problem.x_strides, problem.y_strides)
        return views, stencil, problem.program.scratch(shares.size, problem.dtype)

    yield shared_recipe(as_filters, filter_stencil, [shares], lambda _: cycles, arguments, in_runs=in_runs)
