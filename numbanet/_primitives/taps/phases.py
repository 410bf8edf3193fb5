"""The formulas for planes of one channel whose axes both have a `Pattern`: upsamplings, and averages' gradients.

A phase is a weighted sum of whole vectors, and a fixed shuffle interleaves the phases of a line. This widens it. The
phases of the last few widened lines are then lines of the result.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._core.windows import ceil_div
from ..._simd import Vector, fma, interleave, lanes, load
from ..._simd.runs import filled
from .passes import Pass
from .periods import Pattern, pattern_weights
from .taps import Taps

_CELLS_PER_CYCLE = 3  # read or written, roughly; it only decides whether a step is worth several threads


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


def plan_phases(one: Pass) -> tuple[Extent, Extent, Variant]:
    """The rows, the columns and the variant of a pass that is phased."""
    assert one.rows and one.patterns
    x, (down, across) = one.x, one.patterns
    cells = ceil_div(one.columns.outputs, across.period)
    v = Variant(down, across, min(lanes(x.dtype), 1 << (cells - 1).bit_length()))  # no wider than a line needs

    def extent(taps: Taps, pattern: Pattern, width: int) -> Extent:
        weights = None if taps.weights is None else x.program.constant(pattern_weights(taps, pattern, width), x.dtype)
        return Extent(taps.size, taps.outputs, weights)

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
