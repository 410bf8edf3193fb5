"""Passes over an array with a few numbers for each channel: an elementwise formula, and two sums.

An array is swept in runs. A long run of pixels has one channel, whose numbers are broadcast. Otherwise channels recur
with a short period, and the tables repeat their numbers so that they line up with the lanes.
"""

import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._core.casts import CHUNK
from ..._core.layouts import Layout
from ..._core.tensors import Tensor
from ..._core.windows import ceil_div, round_up
from ..._runtime.jit import In, Kernel, Out, kernel
from ..._simd import (
    Pointer,
    Variable,
    Vector,
    convert,
    fetch,
    fma,
    lanes,
    load,
    loop,
    maximum,
    minimum,
    result_of,
    spans,
    store,
    sum_lanes,
    traced,
    when,
    where,
)
from ..._simd.runs import filled

_LEAST_PIXELS = 16  # worth a run of their own
_LEAST_PERIOD = 64  # slots in a table. Longer ones set the rows of a sum further apart, which is slower.
_PERIOD_LANES = 16  # a repeated period is a multiple of this, so that it ends with a whole vector
_ROW_GROUP = 16  # rows summed in registers
_LEAST_ROWS = 4 * _ROW_GROUP  # in a task, each of which leaves two rows of sums to add up
_RUN_AHEAD = 1024  # elements that a prefetch is ahead
_SUMMED_PER_CYCLE = 4  # elements

Factors = Sequence[Pointer | None]
Sums = Sequence[Pointer]


@dataclass(frozen=True)
class Order:
    is_periodic: bool


class Sweep(NamedTuple):
    """A table has `period` slots, as [repeats, channels, pixels]. Unless the order is periodic, that is [channels]."""

    order: Order
    size: Any
    run: Any
    period: Any
    repeats: Any
    channels: Any
    pixels: Any
    skips_cache: Any = False

    @property
    def pieces(self) -> Any:
        """A long run is summed in several."""
        return (self.run + CHUNK - 1) // CHUNK

    def slots(self, channel: Any) -> Any:
        for repeat in loop(self.repeats):
            for pixel in loop(self.pixels):
                yield (repeat * self.channels + channel) * self.pixels + pixel


def plan_sweep(layout: Layout) -> Sweep:
    size, channels = layout.batch * layout.channels * layout.pixels, layout.channels
    pixels = 1 if layout.channels_last else max(layout.pixels, 1)
    if pixels >= _LEAST_PIXELS:
        return Sweep(Order(False), size, pixels, channels, 1, channels, 1)
    shortest = max(channels * pixels, 1)
    whole = _PERIOD_LANES // math.gcd(shortest, _PERIOD_LANES)
    repeats = 1 if shortest >= _LEAST_PERIOD else round_up(ceil_div(_LEAST_PERIOD, shortest), whole)
    period = repeats * channels * pixels
    return Sweep(Order(True), size, period, period, repeats, channels, pixels)


@traced
def spread(tables: Pointer, sweep: Sweep, channel: Any, numbers: tuple[Any, ...]) -> None:
    """Enter one channel's numbers, each in a table of its own."""
    for slot in sweep.slots(channel):
        for table, number in enumerate(numbers):
            tables[table * sweep.period + slot] = number


def map_span(start: Any, end: Any, arrays: Any, y: Pointer, tables: Pointer, sweep: Sweep, formula: Any) -> None:
    count = len(inspect.signature(formula).parameters) - len(arrays)
    columns = [tables + table * sweep.period for table in range(count)]
    for row in loop(start // sweep.run, (end - 1) // sweep.run + 1):
        first = maximum(start, row * sweep.run)
        if not sweep.order.is_periodic:
            numbers = [column[row % sweep.channels] for column in columns]
        for i, live in spans(minimum(end, (row + 1) * sweep.run) - first, lanes(y)):
            if sweep.order.is_periodic:
                numbers = [load(column + (first - row * sweep.run + i), live) for column in columns]
            values = [load(array + first + i, live) for array in arrays]
            # A whole store is cheaper than a masked one, and the next run overwrites the excess.
            store(y + first + i, formula(*values, *numbers), None if live is None else end - first - i)


@traced
def _map_chunk(task: Any, arrays: tuple[Pointer, ...], y: Pointer, tables: Pointer, sweep: Sweep, formula: Any) -> None:
    start, y = task * CHUNK, result_of(y, sweep.skips_cache)
    map_span(start, minimum(start + CHUNK, sweep.size), arrays, y, tables, sweep, formula)


@kernel
def map_channels(task: int, arrays: Any, y: Out, tables: In, sweep: Sweep, formula: Any) -> None:
    """y = formula(an element of each array, then its channel's number in each table)."""
    _map_chunk(task, arrays, y, tables, sweep, formula)


class _Sums:
    """For each of `dys`, Σa and Σa·(x - centre) in float64, lane by lane. Here a is that dy, or for None x - centre."""

    def __init__(self, x: Pointer, dys: Factors, centres: Vector, initial: list[Vector]) -> None:
        self._x, self._dys, self._centres, self.totals = x, dys, centres, [Variable(value) for value in initial]

    def add(self, first: int, step: int, count: int, live: int | None, ahead: int) -> None:
        """A few vectors, `step` apart. Meanwhile, prefetch `ahead` elements further on.

        They are summed in their own dtype, around the first of them: an outlier then cancels the digits of only a few.
        """
        x, centres, width = self._x, self._centres, self._centres.lanes
        origin, local = load(x + first, live, centres, width), [Variable(filled(0, x, width)) for _ in self.totals]
        origin = where(abs(origin) < math.inf, origin, centres)
        for at in loop(first, first + count * step, step):
            distance = load(x + at, live, centres, width) - origin
            for dy, plain, weighted in zip(self._dys, local[::2], local[1::2]):
                a = distance if dy is None else load(dy + at, live, 0, width)
                plain.value, weighted.value = plain.value + a, fma(a, distance, weighted.value)
            for array in [x, *[dy for dy in self._dys if dy is not None]]:
                fetch(array + (at + ahead), width, 1)
        shift, sums = convert(origin, float) - convert(centres, float), [convert(each.value, float) for each in local]
        for index, dy in enumerate(self._dys):
            plain, weighted = sums[2 * index : 2 * index + 2]
            whole = fma(shift, convert(count, float), plain) if dy is None else plain
            self.totals[2 * index].value += whole
            self.totals[2 * index + 1].value += fma(shift, plain + whole if dy is None else plain, weighted)


def _sum_runs(task: int, x: Pointer, dys: Factors, centres: Pointer, sums: Sums, sweep: Sweep, per_task: int) -> None:
    """The pieces of all runs are numbered in the order of memory."""
    width, pieces = 4 * lanes(sums[0]), sweep.pieces
    for part in loop(task * per_task, minimum((task + 1) * per_task, sweep.size // sweep.run * pieces)):
        row, piece = part // pieces, part % pieces
        channel, start = row % sweep.channels, row * sweep.run + piece * CHUNK
        end = minimum(start + CHUNK, (row + 1) * sweep.run)
        whole = end - (end - start) % width
        running = _Sums(x, dys, filled(centres[channel], x, width), [filled(0, sums[0], width)] * 2 * len(dys))
        for group in loop(start, whole, _ROW_GROUP * width):
            running.add(group, width, minimum((whole - group) // width, _ROW_GROUP), None, _RUN_AHEAD // 2)
        with when(whole < end):
            running.add(whole, width, 1, end - whole, _RUN_AHEAD // 2)
        for target, total in zip(_rows_of(sums, row // sweep.channels * pieces + piece, sweep), running.totals):
            target[channel] = sum_lanes(total.value)


def _rows_of(sums: Sums, part: int, sweep: Sweep) -> list[Pointer]:
    return [each + (2 * part + which) * sweep.period for each in sums for which in range(2)]


def _sum_periods(
    task: int, x: Pointer, dys: Factors, centres: Pointer, sums: Sums, sweep: Sweep, per_task: int
) -> None:
    width, period = 4 * lanes(sums[0]), sweep.period
    start, targets = task * per_task * period, _rows_of(sums, task, sweep)
    end = minimum(start + per_task * period, sweep.size)
    for i, live in spans(2 * period, lanes(sums[0])):
        for target in targets[::2]:
            store(target + i, 0, live)
    ahead = where(period <= _RUN_AHEAD, _ROW_GROUP * period, _RUN_AHEAD // _ROW_GROUP)  # the next group, or along a row
    for group in loop(start, end, _ROW_GROUP * period):
        stop = minimum(group + _ROW_GROUP * period, end)
        rows, rest = (stop - group) // period, (stop - group) % period
        for i, live in spans(period, width):
            initial = [load(target + i, live, 0, width) for target in targets]
            running = _Sums(x, dys, load(centres + i, live, 0, width), initial)
            with when(rows > 0):
                running.add(group + i, period, rows, live, ahead)
            with when(i < rest):
                running.add(stop - rest + i, period, 1, rest - i, ahead)
            for target, total in zip(targets, running.totals):
                store(target + i, total.value, live)


@traced
def sum_part(task: int, x: Pointer, dys: Factors, centres: Pointer, sums: Sums, sweep: Sweep, per_task: int) -> None:
    """One pass fills an array of `sums` for each of `dys`."""
    (_sum_periods if sweep.order.is_periodic else _sum_runs)(task, x, dys, centres, sums, sweep, per_task)


@kernel
def sum_channels(task: int, x: In, dy: Any, centres: In, sums: Out, sweep: Sweep, per_task: int) -> None:
    sum_part(task, x, (dy,), centres, (sums,), sweep, per_task)


class PartialSums(NamedTuple):
    """`sums` is [parts, 2, period]. The parts follow from the shape alone, which fixes the order of each sum."""

    sums: Any
    parts: Any
    centres: Any


@traced
def channel_sums(partial: PartialSums, sweep: Sweep, channel: Any) -> tuple[Any, Any, Any]:
    """A channel's centre and its two sums."""
    totals = [Variable(0.0), Variable(0.0)]
    for slot in sweep.slots(channel):
        for part in loop(partial.parts):
            for which, total in enumerate(totals):
                total.value += partial.sums[(2 * part + which) * sweep.period + slot]
    return convert(partial.centres[channel * sweep.pixels], float), totals[0].value, totals[1].value


class Summing(NamedTuple):
    """The tasks of `sum_part`, the rows or pieces that each takes, and the parts of the sums that they leave."""

    tasks: int
    per_task: int
    parts: int


def plan_summing(sweep: Sweep) -> Summing:
    if sweep.order.is_periodic:
        rows = max(2 * CHUNK // sweep.period, _LEAST_ROWS)
        parts = ceil_div(sweep.size, rows * sweep.period)
        return Summing(parts, rows, parts)
    parts, per_task = sweep.size // (sweep.run * sweep.channels) * sweep.pieces, ceil_div(CHUNK, sweep.run)
    return Summing(ceil_div(parts * sweep.channels, per_task), per_task, parts)


def plan_sums(kernel: Kernel, x: Tensor, dy: Tensor | None, centres: Tensor, sweep: Sweep) -> PartialSums:
    tasks, per_task, parts = plan_summing(sweep)
    sums = x.program.tensor((parts, 2, sweep.period), np.float64)
    x.program.step(kernel, tasks, x, dy, centres, sums, sweep, per_task, cycles=sweep.size / _SUMMED_PER_CYCLE)
    return PartialSums(sums, parts, centres)
