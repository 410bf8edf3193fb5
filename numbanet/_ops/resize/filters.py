"""The weight that an output of a resize gives to a cell. The gradient has the same entries, transposed."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._primitives.taps import LANES, Ramp
from ..._runtime.jit import routine
from ..._simd import (
    Pointer,
    Variable,
    Vector,
    any_lane,
    convert,
    either,
    floor,
    load,
    loop,
    maximum,
    minimum,
    sqrt,
    store,
    traced,
    when,
    where,
)
from ..._simd.runs import filled

# The first three are the filter's radius.
NEAREST, LINEAR, CUBIC, AREA = range(4)


class Filter(NamedTuple):
    kind: Any
    positions: Ramp
    size: Any
    stretch: Any  # of the filter; for an area, its length
    cubic_coeff: Any
    excludes_outside: Any


def _height(f: Filter, offset: Vector) -> Vector:
    """A triangle, or Keys' kernel, factored so that it is exactly 0 at whole distances."""
    distance, a = Variable(abs(offset)), f.cubic_coeff
    with when(f.stretch > 1):
        distance.value /= f.stretch
    d, height = distance.value, Variable(maximum(1 - distance.value, 0))
    with when(f.kind == CUBIC):
        height.value = (d - 1) * where(d < 1, (a + 2) * (d * d) - d - 1, where(d < 2, a * ((d - 2) * (d - 2)), 0))
    return height.value


def _total(f: Filter, fraction: Vector, low: Any, high: Any) -> Vector:
    """The sum of the heights at the whole offsets from `low` to `high`, less `fraction`, however many they are.

    Each piece of the filter is a cubic, whose mean over n cells is that at two points as widely spread as they.
    """
    total = Variable(filled(0, fraction, LANES))
    for piece in loop(-f.kind, f.kind):
        left, right = (floor(fraction + convert(edge, np.float64) * f.stretch) for edge in (piece, piece + 1))
        first, last = maximum(left + 1, low), minimum(right, high)
        count, middle = maximum(last - first + 1, 0), (first + last) / 2 - fraction
        spread = sqrt(maximum(count * count - 1, 0) / 12)
        total.value += count / 2 * (_height(f, middle - spread) + _height(f, middle + spread))
    return total.value


def _interpolation(f: Filter, fraction: Vector, offset: Vector, first: Vector, last: Vector) -> Vector:
    """Offsets count from the cell that the position is in. What lies beyond the `first` and the `last` goes to them."""
    weight, radius = Variable(_height(f, offset - fraction)), convert(f.kind, np.float64) * f.stretch
    is_at_edge = (fraction - radius < first) | (fraction + radius > last)
    needs_total = is_at_edge | (f.stretch > 1)
    with when(any_lane(needs_total)):
        below, above = (Variable(filled(0, fraction, LANES)) for _ in range(2))
        with when(any_lane(is_at_edge) & ~f.excludes_outside):
            below.value, above.value = (
                _total(f, fraction, -math.inf, first - 1),
                _total(f, fraction, last + 1, math.inf),
            )
        total = where(needs_total, _total(f, fraction, first, last) + below.value + above.value, 1)
        gathered = weight.value + where(offset == first, below.value, 0) + where(offset == last, above.value, 0)
        weight.value = gathered / where(total == 0, 1, total)
    return weight.value


def _area(f: Filter, fraction: Vector, offset: Vector, last: Vector) -> Vector:
    end = minimum(where(offset == last, math.inf, offset + 1), fraction + f.stretch)
    return maximum(end - maximum(offset, fraction), 0) / f.stretch


@traced
def _weigh(f: Filter, outputs: Pointer, cells: Pointer, weights: Pointer) -> None:
    whole, remainder = f.positions.at(load(outputs, width=LANES))
    fraction, first = convert(remainder, np.float64) * f.positions.inverse, -convert(whole, np.float64)
    offset, last = convert(load(cells, width=LANES), np.float64) + first, first + convert(f.size - 1, np.float64)
    for is_area in either(f.kind == AREA):
        store(
            weights, _area(f, fraction, offset, last) if is_area else _interpolation(f, fraction, offset, first, last)
        )


@routine
def weigh(f: Filter, outputs: Pointer, cells: Pointer, weights: Pointer) -> None:
    _weigh(f, outputs, cells, weights)
