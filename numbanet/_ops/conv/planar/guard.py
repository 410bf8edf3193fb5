"""Keeps `auto`'s promises for a tile, whose rounding noise reaches all its outputs.

No output exceeds (the largest |x| in its window)·Σ|w|, so one that stands far enough above the noise keeps both
promises, whatever its window holds. Only if a tile has other outputs is it read again, to note which kinds of cell
each window holds. Then zeros and NaN are written as such, and the boxes of outputs still in doubt are marked for a
direct sum. NaN, infinity and values near overflow are *poison*: they are transformed as zeros.

A direct sum of a large kernel costs many transforms. So where windows are too faint beside the tile's brightest cells,
as the sky is between stars, those cells become poison too, and another *attempt* writes the windows without any.
"""

import math
import operator
from collections.abc import Iterator
from typing import Generic, NamedTuple

import numpy as np

from ...._core.arrays import FLOAT64
from ...._core.tensors import Array
from ...._simd import (
    Pointer,
    Variable,
    Vector,
    any_lane,
    bit_length,
    convert,
    fma,
    fold_lanes,
    isnan,
    lanes,
    leading_lanes,
    load,
    loop,
    maximum,
    minimum,
    repeat,
    rint,
    splat,
    sqrt,
    store,
    sum_lanes,
    when,
    where,
)
from ..problems import Four
from ..staging import dense_steps, dot
from .cells import Source, Three
from .planes import LANES, Plane, read_runs

ROUNDOFF = 2.0**-53
# As in `spectral.noise`. The worst errors found, on tiles of up to 200,000 cells, take 0.55 of the bound.
_GAIN, _FLAT_GAIN = 16, 32
_CHANNELS_TO_DOUBLE = 24
_CEILING = 2.0**470  # of a cell and of Σ|w|; a transform of 2⁴⁰ cells of their product does not overflow
_TINY = float(np.finfo(FLOAT64).tiny)  # roundings are no finer below it
_ROUNDING = 1.5 * 2.0**52  # adding it leaves no fraction

# What is noted of a filter: Σ|w|; a bound on Σ ‖a channel's kernel‖₂; the least weight that is not 0; its fractions.
_TOTAL, _NORMS, _LEAST, _FRACTIONS, TALLIES = range(5)
# The kinds of cell, as bits. One that is large enough keeps the first promise for every window that holds it.
_NONZERO, _LARGE_ENOUGH, _NEGATIVE, _POISON, _NAN = (1 << bit for bit in range(5))


class Guard(NamedTuple, Generic[Array]):
    is_on: bool
    is_exact: bool  # whether the data is whole numbers, whose sums with whole weights must be exact
    of_window: float  # the two promises, as shares
    of_output: float
    retries: int
    kernel: Three
    kinds: Array  # a byte for each cell of a tile
    marks: Array
    marked_size: Four
    mark_steps: Four


class FilterTally:
    def __init__(self) -> None:
        self._total, self._norms, self._channel_total, self._peak, self._fractions = (
            Variable(splat(0, FLOAT64)) for _ in range(5)
        )
        self._least = Variable(splat(math.inf, FLOAT64))

    def add(self, w: Vector) -> Vector:
        self._channel_total.value += abs(w)
        self._peak.value = maximum(self._peak.value, abs(w))
        self._least.value = minimum(self._least.value, where(w == 0, math.inf, w))
        self._fractions.value += abs(w - rint(w))
        return w

    def end_channel(self) -> None:
        total, peak = sum_lanes(self._channel_total.value), fold_lanes(maximum, self._peak.value)
        self._total.value += total
        self._norms.value += sqrt(total) * sqrt(peak)  # ‖w‖₂² ≤ max|w|·Σ|w|, which cannot underflow
        self._channel_total.value = self._peak.value = 0

    def write(self, tallies: Pointer) -> None:
        tallies[_TOTAL], tallies[_NORMS] = self._total.value[0], self._norms.value[0]
        tallies[_LEAST], tallies[_FRACTIONS] = fold_lanes(minimum, self._least.value), sum_lanes(self._fractions.value)


class Attempt(NamedTuple):
    ceiling: float  # above which a cell is poison
    is_first: bool
    is_last: bool
    next_ceiling: Variable  # 0, until an output is left to another attempt


def attempts(guard: Guard[Pointer]) -> Iterator[Attempt]:
    ceiling, number = Variable(_CEILING), Variable(0)
    for stop_if in repeat():
        attempt = Attempt(ceiling.value, number.value == 0, number.value == guard.retries, Variable(0.0))
        yield attempt
        stop_if(attempt.next_ceiling.value == 0)
        ceiling.value, number.value = minimum(ceiling.value, attempt.next_ceiling.value), number.value + 1


def stretches(attempt: Attempt, count: int, kinds: Pointer) -> Iterator[tuple[int, int]]:
    """The start and the length of each part of a run of outputs that an attempt writes."""
    start = Variable(0)
    for is_done in repeat():
        end = Variable(where(attempt.is_first, count, start.value))
        for stop_if in repeat():
            stop_if(end.value == count)
            stop_if(kinds[end.value] & _POISON != 0)
            end.value += 1
        with when(end.value > start.value):
            yield start.value, end.value - start.value
        start.value = end.value + 1
        is_done(start.value >= count)


class TileTally:
    def __init__(self, guard: Guard[Pointer], attempt: Attempt) -> None:
        self._guard, self.attempt = guard, attempt
        self.peak, self.squares, self.poison = (Variable(splat(0, FLOAT64)) for _ in range(3))

    def add(self, x: Vector) -> Vector:
        """What is transformed in place of `x`."""
        is_kept = (abs(x) <= self.attempt.ceiling) | ~self._guard.is_on
        x, self.poison.value = where(is_kept, x, 0), where(is_kept, self.poison.value, 1)
        self.peak.value, self.squares.value = maximum(self.peak.value, abs(x)), fma(x, x, self.squares.value)
        return x


class Judge:
    """Of one filter's outputs in one tile."""

    def __init__(self, guard: Guard[Pointer], tile: TileTally, tallies: Pointer, channels: int) -> None:
        self._guard, self._attempt, self._tallies, self._least_cell = guard, tile.attempt, tallies, Variable(math.inf)
        peak, total, norms = (
            where(size > 0, maximum(size, _TINY), size)
            for size in (fold_lanes(maximum, tile.peak.value), tallies[_TOTAL], tallies[_NORMS])
        )
        # The second bound is the tighter one for a few bright cells. Squares that underflow may be missing from it.
        by_peak = peak * (_FLAT_GAIN * total + _GAIN * norms)
        by_norms = sqrt(sum_lanes(tile.squares.value) + 2.0**-960) * (_FLAT_GAIN + _GAIN) * norms
        noise = minimum(by_peak, by_norms) * ROUNDOFF * (1 + convert(channels - 1, FLOAT64) / _CHANNELS_TO_DOUBLE)
        is_whole = guard.is_exact & (tallies[_FRACTIONS] == 0)
        self._is_hopeless = ~(total <= _CEILING) | is_whole & (noise >= 0.25)
        self._noise = where(is_whole, 0, noise)
        self._large_enough = self._noise / guard.of_window / maximum(total, _TINY)
        self._doubts_all = self._is_hopeless | ~tile.attempt.is_first | any_lane(tile.poison.value != 0)
        self.rounding = where(is_whole, _ROUNDING, 0.0)
        self.has_read = Variable(False)

    def doubts(self, least: Vector) -> bool:
        """Whether outputs of which these are the least in size need `mend`, and before that `read_windows`."""
        return self._guard.is_on & (self._doubts_all | any_lane(least < self._noise / self._guard.of_window))

    def read_windows(
        self, plane: Plane[Pointer], source: Source[Pointer], x: Pointer, channels: int, first: Three, run: Pointer
    ) -> None:
        """Leave the kinds of cell that each window holds where the window begins."""
        kinds, steps, least = self._guard.kinds, dense_steps((1, *plane.size), 1), Variable(splat(math.inf, run))
        large_enough, ceiling = self._large_enough, self._attempt.ceiling
        for channel in loop(channels):
            for cell, _ in read_runs(plane, source, x + channel * source.channel_step, first, run):
                for column in loop(0, plane.columns, LANES):
                    value, place = load(run + column), kinds + dot(cell, steps[1:]) + column
                    size = where(value == 0, math.inf, abs(value))
                    least.value = minimum(least.value, size)
                    tests = value != 0, abs(value) >= large_enough, value < 0, abs(value) > ceiling, isnan(value)
                    kind = sum(where(holds, 1 << bit, 0) for bit, holds in enumerate(tests))
                    store(place, convert(kind, kinds) | where(channel == 0, 0, load(place, width=LANES)))
        for taps, step in zip(self._guard.kernel, steps[1:]):
            covered = Variable(1)
            for _ in loop(bit_length(taps - 1)):
                more = minimum(covered.value, taps - covered.value)
                for cell in loop(0, steps[0] - more * step, lanes(kinds)):
                    store(kinds + cell, load(kinds + cell) | load(kinds + cell + more * step))
                covered.value += more
        self._least_cell.value, self.has_read.value = fold_lanes(minimum, least.value), True

    def is_settled(self, count: int, kinds: Pointer) -> bool:
        """Whether the windows of a run of outputs all vouch for them, as on ordinary data. `mend` takes longer."""
        wanted = where(self._tallies[_LEAST] > 0, _LARGE_ENOUGH | _NEGATIVE, _LARGE_ENOUGH)
        is_open = Variable(self._is_hopeless)
        for i in loop(0, count, lanes(kinds)):
            is_wrong = load(kinds + i) & (wanted | _POISON | _NAN) != wanted
            is_open.value |= any_lane(is_wrong & leading_lanes(count - i, lanes(kinds)))
        return ~is_open.value

    def mend(self, y: Pointer, count: int, kinds: Pointer, first: Four, marks: Pointer) -> bool:
        """Of a run of outputs from `first` on. Returns whether it has marked any."""
        guard, noise, least_weight, found = self._guard, self._noise, self._tallies[_LEAST], Variable(False)
        least_term, attempt = self._least_cell.value * least_weight, self._attempt
        for i in loop(0, count, LANES):
            seen, size = (
                convert(load(kinds + i, width=LANES), np.int64),
                abs(convert(load(y + i, width=LANES), FLOAT64)),
            )
            is_positive = (seen & _NEGATIVE == 0) & (least_weight > 0)
            is_zero = (seen & _NONZERO == 0) | is_positive & (size + noise < least_term / 2)
            is_faint = (seen & _LARGE_ENOUGH == 0) & (size < noise / guard.of_window)
            is_noisy = ~is_zero & (is_faint | is_positive & (size < noise / guard.of_output))
            is_nan, is_poisoned = seen & _NAN != 0, seen & _POISON != 0
            is_own = ~is_nan & (attempt.is_first | ~is_poisoned) & leading_lanes(count - i, LANES)
            can_wait = is_noisy & (seen & (_LARGE_ENOUGH | _POISON) == 0) & ~(attempt.is_last | self._is_hopeless)
            with when(any_lane(can_wait & is_own)):
                attempt.next_ceiling.value = maximum(attempt.next_ceiling.value, self._large_enough)
            is_spoilt = (is_noisy | is_poisoned | self._is_hopeless) & ~can_wait & is_own
            store(y + i, where(is_nan, math.nan, where(is_zero, 0, load(y + i, width=LANES))))
            with when(any_lane(is_spoilt)):
                found.value = True
                for lane in loop(LANES):
                    with when(is_spoilt[lane]):
                        box = map(operator.floordiv, (*first[:3], first[3] + i + lane), guard.marked_size)
                        marks[dot(tuple(box), guard.mark_steps)] = 1
        return found.value
