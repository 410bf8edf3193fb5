"""Group norm and its gradient, on *units*: the shortest contiguous parts of an array that hold whole groups.

With channels first, a unit is one group of one sample, and with channels last it is a sample. Each is summed, then its
groups' numbers are worked out in float64 and tabulated, then a sweep applies them.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, Generic, NamedTuple

from ..._core.casts import CHUNK
from ..._core.tensors import Array
from ..._primitives.lines.blocks import Lines, task_blocks
from ..._primitives.lines.row import Row
from ..._primitives.map.curves import Curve
from ..._runtime.jit import In, Out, Written, kernel
from ..._simd import Pointer, Variable, Vector, convert, fma, loop, minimum, result_of, sqrt, traced, when, where
from ..._simd.runs import filled
from .layer_kernels import Parameter
from .moments import about_mean
from .sweeps import Summing, Sweep, map_span, spread, sum_part

SUM, TABULATE, APPLY = 1, 2, 4


def _input_gradient(x: Vector, dy: Vector, mean: Any, gain: Any, offset: Any, slope: Any) -> Vector:
    return fma(mean - x, slope, fma(dy, gain, offset))


class Groups(NamedTuple, Generic[Array]):
    """What a call is, whichever kernel does it."""

    per_sample: int
    channels: int  # in a group
    pixels: int
    eps: float
    scale: Parameter[Array]
    bias: Parameter[Array]
    curve: Curve | None  # of the activation
    alpha_and_beta: tuple[Any, ...]


def _number(parameter: Parameter[Pointer], channel: int) -> float:
    return parameter.numbers[channel * parameter.step]


def _normalised(groups: Groups[Pointer], x: Vector, mean: Any, gain: Any, bias: Any) -> Vector:
    y = fma(x - mean, gain, bias)  # a mean folded into the bias would cancel digits
    if groups.curve is None:
        return y
    parameters = groups.alpha_and_beta if groups.curve.has_parameters else ()
    return groups.curve.value(y, *[filled(number, y, y.lanes) for number in parameters])


@traced
def _normalise_rows(task: int, lines: Lines, x: Pointer, y: Pointer, groups: Groups[Pointer]) -> None:
    for row in task_blocks(Row, task, lines, y):
        row.reading(x)
        centre, shift, inverse = about_mean(row, lambda at: at.load(x), convert(groups.eps, x))
        first, mean = row.first_line % groups.per_sample * groups.channels, centre + shift
        with row.writing(y) as result:
            for channel in loop(groups.channels):
                gain = _number(groups.scale, first + channel) * inverse
                bias = _number(groups.bias, first + channel) - (centre - mean + shift) * gain
                for at in row.elements(channel * groups.pixels, groups.pixels):
                    at.store(result, _normalised(groups, at.load(x), mean, gain, bias))


@kernel
def normalise_group_rows(task: int, lines: Lines, x: In, y: Out, groups: Any) -> None:
    """With channels first, each group is a row."""
    _normalise_rows(task, lines, x, y, groups)


class Units(NamedTuple):
    """A job is one of the `shares` of some `stages` of one unit. All the stages at once need the whole unit."""

    total: int
    groups: int  # in each
    sweep: Sweep
    summing: Summing
    stages: int = SUM | TABULATE | APPLY
    shares: int = 1
    jobs_per_task: int = 1


class _Group:
    """One group of a unit. A slot's sums are taken around its centre, the element of the unit with its number."""

    def __init__(self, number: Any, x: Pointer, units: Units, groups: Groups[Pointer]) -> None:
        self._x, self._sweep, self._parts, self._groups = x, units.sweep, units.summing.parts, groups
        self._first, self.size = number * groups.channels, convert(groups.channels * groups.pixels, float)

    def channels(self) -> Iterator[Any]:
        return loop(self._first, self._first + self._groups.channels)

    def _cells(self) -> Iterator[Any]:
        sweep = self._sweep
        for channel in self.channels():
            for slot in sweep.slots(channel):
                run = (
                    (slot, sweep.size, sweep.period)
                    if sweep.order.is_periodic
                    else (slot * sweep.run, (slot + 1) * sweep.run)
                )
                for index in loop(*run):
                    yield self._x[index]

    def slots(self, channel: Any, sums: Pointer, origin: Any) -> Iterator[tuple[Any, Any, Any, Any]]:
        """For each of a channel's slots: its centre less `origin`, its number of elements, and its two sums."""
        sweep = self._sweep
        for slot in sweep.slots(channel):
            totals = [Variable(0.0), Variable(0.0)]
            for part in loop(self._parts):
                for which, total in enumerate(totals):
                    total.value += sums[(2 * part + which) * sweep.period + slot]
            count = convert(sweep.size // sweep.period + (slot < sweep.size % sweep.period), float)
            yield convert(self._x[slot], float) - origin, count, totals[0].value, totals[1].value

    def moments(self, sums: Pointer) -> tuple[Any, Any, Any]:
        """The mean, as a number of x's dtype and what that lacks; and 1/√(variance + eps)."""
        origin, total, squares = convert(self._x[self._first], float), Variable(0.0), Variable(0.0)
        for channel in self.channels():
            for centre, count, plain, squared in self.slots(channel, sums, origin):
                total.value += plain + count * centre
                squares.value += squared + centre * (2 * plain + count * centre)
        with when(~(squares.value < math.inf)):  # float32 may have overflowed
            total.value = squares.value = 0.0
            for cell in self._cells():
                distance = convert(cell, float) - origin
                total.value, squares.value = total.value + distance, fma(distance, distance, squares.value)
        shift = total.value / self.size
        variance, mean = squares.value / self.size - shift * shift, convert(convert(origin + shift, self._x), float)
        return mean, origin - mean + shift, 1 / sqrt(where(variance < 0, 0, variance) + self._groups.eps)


def _tabulate(group: _Group, first: Any, sums: Pointer, tables: Pointer, sweep: Sweep, groups: Groups[Pointer]) -> None:
    """`first` is the number of the unit's first channel in its sample."""
    mean, rest, inverse = group.moments(sums)
    for channel in group.channels():
        gain = _number(groups.scale, first + channel) * inverse
        spread(tables, sweep, channel, (mean, gain, _number(groups.bias, first + channel) - rest * gain))


def _tabulate_gradient(
    group: _Group, first: Any, sums: list[Pointer], tables: Pointer, sweep: Sweep, groups: Groups[Pointer], shares: Any
) -> None:
    """With z the standardised group and g = dy·scale, dx = inverse·(g - mean(g) - z·mean(g·z))."""
    mean, rest, inverse = group.moments(sums[0])
    g, gz = Variable(0.0), Variable(0.0)
    for channel in group.channels():
        dbias, moment = Variable(0.0), Variable(0.0)
        for centre, _, plain, weighted in group.slots(channel, sums[1], mean):
            dbias.value += plain
            moment.value += weighted + (centre - rest) * plain
        scale, dscale = _number(groups.scale, first + channel), moment.value * inverse
        shares[0][channel], shares[1][channel] = dscale, dbias.value
        g.value, gz.value = g.value + scale * dbias.value, gz.value + scale * dscale
    slope = gz.value / group.size * inverse * inverse
    offset = rest * slope - g.value / group.size * inverse
    for channel in group.channels():
        spread(tables, sweep, channel, (mean, _number(groups.scale, first + channel) * inverse, offset, slope))


@traced
def _sweep_units(task: int, inputs: Any, results: Any, work: Any, units: Units, groups: Groups[Pointer]) -> None:
    sweep, summing, first_job = units.sweep, units.summing, task * units.jobs_per_task
    formula = partial(_normalised, groups) if len(inputs) == 1 else _input_gradient
    for job in loop(first_job, minimum(first_job + units.jobs_per_task, units.total * units.shares)):
        unit, share = job // units.shares, job % units.shares
        arrays = x, *upstream = [array + unit * sweep.size for array in inputs]
        y, shares = results[0] + unit * sweep.size, [each + unit * sweep.channels for each in results[1:]]
        tables = work[0] + unit * (2 + len(inputs)) * sweep.period
        sums = [each + unit * summing.parts * 2 * sweep.period for each in work[1:]]
        with when(units.stages & SUM != 0):
            for part in loop(share, summing.tasks, units.shares):
                sum_part(part, x, [None, *upstream], x, sums, sweep, summing.per_task)
        with when(units.stages & TABULATE != 0):
            first = unit * units.groups % groups.per_sample * groups.channels
            for number in loop(share * units.groups // units.shares, (share + 1) * units.groups // units.shares):
                group = _Group(number, x, units, groups)
                if upstream:
                    _tabulate_gradient(group, first, sums, tables, sweep, groups, shares)
                else:
                    _tabulate(group, first, sums[0], tables, sweep, groups)
        with when(units.stages & APPLY != 0):
            for start in loop(share * CHUNK, sweep.size, units.shares * CHUNK):
                end = minimum(start + CHUNK, sweep.size)
                map_span(start, end, arrays, result_of(y, sweep.skips_cache), tables, sweep, formula)


@kernel
def sweep_groups(task: int, inputs: Any, results: Written[Any], work: Written[Any], units: Units, groups: Any) -> None:
    """From x to y; or from x and dy to dx, and each sample's dscale and dbias. `work` is the tables, then the sums."""
    _sweep_units(task, inputs, results, work, units, groups)
