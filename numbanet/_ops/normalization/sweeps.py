"""Passes over an array with a few numbers for each channel: an elementwise formula, and two sums.

An array is swept in runs. A long run of pixels has one channel, whose numbers are broadcast. Otherwise channels recur
with a short period, and the tables repeat their numbers so that they line up with the lanes.
"""

import inspect
import math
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
_LEAST_PERIOD, _LONG_PERIOD = 64, 256  # slots in a table, for small arrays and for large ones
_PERIOD_LANES = 16  # a repeated period is a multiple of this, so that it ends with a whole vector
_ROW_GROUP = 8  # rows summed in registers
_LEAST_ROWS = 8 * _ROW_GROUP  # in a task, each of which leaves two rows of sums to add up
_RUN_AHEAD = 1024  # elements that a prefetch is ahead
_SUMMED_PER_CYCLE = 2  # elements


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
    # Longer periods have fewer ends to handle, but their tables take longer to fill.
    wanted, shortest = _LONG_PERIOD if size >= _LONG_PERIOD**2 else _LEAST_PERIOD, max(channels * pixels, 1)
    whole = _PERIOD_LANES // math.gcd(shortest, _PERIOD_LANES)
    repeats = 1 if shortest >= wanted else round_up(ceil_div(wanted, shortest), whole)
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
    """Σa and Σa·(x - centre) in float64, lane by lane. Without `dy`, a is x - centre too."""

    def __init__(self, x: Pointer, dy: Pointer | None, centres: Any, initial: list[Any]) -> None:
        self._x, self._dy, self._centres, self.totals = x, dy, centres, [Variable(value) for value in initial]

    def add(self, offset: Any, live: Any, ahead: Any) -> None:
        """Meanwhile, prefetch `ahead` elements further on."""
        width, (plain, weighted) = self._centres.lanes, self.totals
        distance = convert(load(self._x + offset, live, self._centres, width), float) - convert(self._centres, float)
        a = distance if self._dy is None else convert(load(self._dy + offset, live, 0, width), float)
        for array in [self._x] if self._dy is None else [self._x, self._dy]:
            fetch(array + (offset + ahead), width, 1)
        plain.value, weighted.value = plain.value + a, fma(a, distance, weighted.value)


def _sum_pieces(first: Any, end: Any, x: Pointer, dy: Any, centres: Pointer, sums: Pointer, sweep: Sweep) -> None:
    """The pieces of all runs are numbered in the order of memory."""
    width, pieces = 4 * lanes(sums), sweep.pieces
    for part in loop(first, end):
        row, piece = part // pieces, part % pieces
        channel = row % sweep.channels
        running = _Sums(x, dy, filled(centres[channel], x, width), [filled(0, sums, width)] * 2)
        for i, live in spans(minimum(sweep.run - piece * CHUNK, CHUNK), width):
            running.add(row * sweep.run + piece * CHUNK + i, live, _RUN_AHEAD // 2)
        for which, total in enumerate(running.totals):
            sums[((row // sweep.channels * pieces + piece) * 2 + which) * sweep.period + channel] = sum_lanes(
                total.value
            )


def _sum_runs(task: Any, x: Pointer, dy: Any, centres: Pointer, sums: Pointer, sweep: Sweep, per_task: Any) -> None:
    end = minimum((task + 1) * per_task, sweep.size // sweep.run * sweep.pieces)
    _sum_pieces(task * per_task, end, x, dy, centres, sums, sweep)


def _sum_periods(task: Any, x: Pointer, dy: Any, centres: Pointer, sums: Pointer, sweep: Sweep, per_task: Any) -> None:
    width, period = 4 * lanes(sums), sweep.period
    start, targets = task * per_task * period, [sums + (2 * task + which) * period for which in range(2)]
    end = minimum(start + per_task * period, sweep.size)
    for i, live in spans(2 * period, lanes(sums)):
        store(targets[0] + i, 0, live)
    ahead = where(period <= _RUN_AHEAD, _ROW_GROUP * period, _RUN_AHEAD // _ROW_GROUP)  # the next group, or along a row
    for group in loop(start, end, _ROW_GROUP * period):
        stop = minimum(group + _ROW_GROUP * period, end)
        whole = stop - (stop - group) % period
        for i, live in spans(period, width):
            initial = [load(target + i, live, 0, width) for target in targets]
            running = _Sums(x, dy, load(centres + i, live, 0, width), initial)
            for row in loop(group, whole, period):
                running.add(row + i, live, ahead)
            with when(whole < stop):
                running.add(whole + i, stop - whole - i, ahead)
            for target, total in zip(targets, running.totals):
                store(target + i, total.value, live)


@traced
def sum_part(task: Any, x: Pointer, dy: Any, centres: Pointer, sums: Pointer, sweep: Sweep, per_task: Any) -> None:
    (_sum_periods if sweep.order.is_periodic else _sum_runs)(task, x, dy, centres, sums, sweep, per_task)


@kernel
def sum_channels(task: int, x: In, dy: Any, centres: In, sums: Out, sweep: Sweep, per_task: int) -> None:
    sum_part(task, x, dy, centres, sums, sweep, per_task)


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
