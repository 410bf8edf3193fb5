"""The formulas for planes of one channel whose axes both have a `Pattern`: upsamplings, and averages' gradients.

A phase is a weighted sum of whole vectors, and a fixed shuffle interleaves the phases of a line. This widens it. The
phases of the last few widened lines are then lines of the result.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._core.dispatch import offer_helpers
from ..._core.tensors import Tensor
from ..._core.windows import ceil_div, round_up
from ..._runtime.jit import In, Out, kernel
from ..._simd import (
    Pointer,
    Vector,
    fma,
    interleave,
    lanes,
    load,
    local_array,
    loop,
    maximum,
    minimum,
    store,
    traced,
    vector_of,
    where,
)
from ..._simd.runs import filled
from .passes import Pass
from .periods import Pattern
from .tables import ENTRY_CYCLES, when_to_write
from .taps import LANES, Taps, Weights

_CELLS_PER_CYCLE = 3  # read or written, roughly; it only decides whether a step is worth several threads
_TASK_PERIODS = 1024  # of a table of weights


@dataclass(frozen=True)
class Variant:
    rows: Pattern
    columns: Pattern
    width: int


class Extent(NamedTuple):
    cells: Any
    outputs: Any
    weights: Any


def unless_phased(one: Pass) -> str | None:
    return None if one.run == 1 and one.patterns else "it takes planes of one channel with a pattern along both axes"


class _Weighing(NamedTuple):
    """The table is by vector of `width` periods, then by entry and lane."""

    weights: Weights
    size: Any
    outputs: Any
    period: Any
    entries: Any  # each one's phase and shift
    count: Any
    width: Any
    periods: Any


@traced
def _weigh(task: Any, table: Pointer, w: _Weighing) -> None:
    weighed, end = local_array(np.float64, LANES), minimum((task + 1) * _TASK_PERIODS, w.periods)
    for first in loop(task * _TASK_PERIODS, end, LANES):
        for entry in loop(w.count):
            i = vector_of(range(LANES), np.int64) + first
            outputs, cells = i * w.period + w.entries[2 * entry], i + w.entries[2 * entry + 1]
            weights = w.weights.of(minimum(outputs, w.outputs - 1), minimum(maximum(cells, 0), w.size - 1))
            store(weighed, where((outputs < w.outputs) & (cells >= 0) & (cells < w.size), weights, 0))
            for period in loop(first, minimum(first + LANES, end)):
                lane = period & w.width - 1
                table[(period - lane) * w.count + entry * w.width + lane] = weighed[period - first]


@kernel
def weigh_phases(task: int, table: Out, weighing: _Weighing, after: In) -> None:
    """A cell outside the axis has weight 0."""
    _weigh(task, table, weighing)


offer_helpers("pack", weigh_phases)


def _pattern_weights(one: Pass, taps: Taps, pattern: Pattern, width: int) -> Tensor | None:
    if not taps.weights:
        return None
    program, periods, count = (
        one.x.program,
        round_up(ceil_div(taps.outputs, pattern.period), width),
        len(pattern.entries),
    )
    table, entries = program.tensor(periods * count, one.x.dtype), program.constant(np.array(pattern.entries, np.int64))
    weighing = _Weighing(taps.weights, taps.size, taps.outputs, pattern.period, entries, count, width, periods)
    arguments = table, weighing, when_to_write(one.x, table, table.size, phase_cycles(one))
    program.step(weigh_phases, ceil_div(periods, _TASK_PERIODS), *arguments, cycles=ENTRY_CYCLES * table.size)
    return table


def plan_phases(one: Pass) -> tuple[Extent, Extent, Variant]:
    """The rows, the columns and the variant of a pass that is phased."""
    assert one.rows and one.patterns
    x, (down, across) = one.x, one.patterns
    cells = ceil_div(one.columns.outputs, across.period)
    v = Variant(down, across, min(lanes(x.dtype), 1 << (cells - 1).bit_length()))  # no wider than a line needs

    def extent(taps: Taps, pattern: Pattern, width: int) -> Extent:
        return Extent(taps.size, taps.outputs, _pattern_weights(one, taps, pattern, width))

    return extent(one.rows, down, 1), extent(one.columns, across, v.width), v


def phase_cycles(one: Pass) -> float:
    return (one.x.size + one.y.size) / _CELLS_PER_CYCLE


def weights_at(extent: Extent, pattern: Pattern, i: Any, width: int | None = None) -> list[Any]:
    count = len(pattern.entries)
    if extent.weights is None:
        return [None] * count
    first = extent.weights + i * count
    return [first[k] if width is None else load(first + k * width, width=width) for k in range(count)]


def _phases(pattern: Pattern, cells: Mapping[int, Vector], weights: list[Any]) -> list[Vector]:
    totals: dict[int, Vector] = {}
    for (phase, shift), weight in zip(pattern.entries, weights):
        if phase in totals:
            totals[phase] = fma(cells[shift], weight, totals[phase])
        else:
            totals[phase] = cells[shift] if weight is None else cells[shift] * weight
    like = cells[pattern.shifts[0]]
    return [totals.get(phase, filled(0, like, like.lanes)) for phase in range(pattern.period)]


def widen(columns: Pattern, cells: Mapping[int, Vector], weights: list[Any]) -> list[Vector]:
    """From a vector of a line at each shift, `period` vectors of the widened line: its parts."""
    return interleave(_phases(columns, cells, weights))


def output_lines(rows: Pattern, parts: Sequence[Mapping[int, Vector]], weights: list[Any]) -> list[tuple[Vector, ...]]:
    """From each part of the widened line at each shift, the parts of `period` lines of the result."""
    return list(zip(*[_phases(rows, lines, weights) for lines in parts]))
