"""What `auto` promises, and how much rounding noise a transform may put into any output of a tile.

    noise = peak · u · (gain·T + flat_gain·Σ|w|) · growth

`peak` is the largest |x| in the tile, u the unit roundoff and the gains the basis's own. T = Σ ‖a channel's kernel‖₂ is
small for kernels that spread their weight over the taps. `growth` is for the sum over the channels, whose roundings
add up at random, or all to one side where the same term comes again and again. The constants cover the largest
errors found on the worst data and weights known, which `tests/test_conv_promises.py` keeps.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from ...._core.dispatch import offer_helpers
from ...._core.tensors import Tensor
from ...._core.windows import ceil_div
from ...._primitives.product.tasks import parts
from ...._primitives.product.tile import panel_width
from ...._runtime.jit import In, Out, kernel
from ...._simd import Pointer, Variable, lanes, load, loop, maximum, minimum, splat, sqrt, store, where
from ..packing import FilterBlocks
from ..problems import Correlation
from .bases import Basis

# An output's error over (the largest |x| in its window)·Σ|w|, and over its own size where nothing is negative.
TOLERANCES = {np.dtype(np.float32): (1e-4, 1e-3), np.dtype(np.float64): (1e-12, 1e-9)}
_CHANNELS_TO_DOUBLE = 24  # of equal terms; or their square, of unequal ones
_HEADROOM = 2.0**36  # no value inside a transform is this many times peak·Σ|w|


class Promise(NamedTuple):
    """The most noise that an output may hold, in roundoffs."""

    of_window: float  # beside (the largest |x| in its window)·Σ|w|
    of_output: float  # beside its own size, where weights and data are not negative
    ceiling: float  # of peak·Σ|w|; a transform may overflow beyond it


@functools.cache
def promise(dtype: np.dtype) -> Promise:
    numbers = np.finfo(dtype)
    of_window, of_output = TOLERANCES[dtype]
    roundoff = float(numbers.eps) / 2
    # An output that only just passes may itself be too large by its noise.
    return Promise(of_window / roundoff, of_output / (1 + of_output) / roundoff, float(numbers.max) / _HEADROOM)


def redone_share(basis: Basis, dtype: np.dtype, concentration: float) -> float:
    """The share of ordinary data that a guard sends to a direct sum, for weights with T/Σ|w| = `concentration`.

    In trained ResNets, the share of tiles whose peak is r times their smallest window's is about r⁻³ or a little more.
    """
    return min((basis.gain * concentration + basis.flat_gain) / promise(dtype).of_window, 1) ** 3


# Tallies are sums over a chunk of each filter's channels: tallies[panel, chunk, which, filter].
_TOTAL, _PEAKS, _REPEATED, _NEGATIVE, _TALLIES = range(5)


class Tallies(NamedTuple):
    data: Tensor
    chunk: int


def new_tallies(problem: Correlation, blocks: FilterBlocks) -> Tallies:
    width = panel_width(problem.dtype)
    shape = problem.groups * ceil_div(problem.filters, width), ceil_div(problem.channels, blocks.chunk), _TALLIES, width
    return Tallies(problem.program.tensor(shape, problem.dtype), blocks.chunk)


def tally_kernel(block: Pointer, taps: int, blocks: FilterBlocks, panel: int, channel: int, tallies: Pointer) -> None:
    """Count in one channel's block[tap, filter], which follows that of the channel before it in its chunk."""
    width, is_first = panel_width(block), channel % blocks.chunk == 0
    row = tallies + (panel * parts(blocks.channels, blocks.chunk) + channel // blocks.chunk) * _TALLIES * width
    previous = block - where(is_first, 0, taps * width)
    for lane in loop(0, width, lanes(block)):
        total, peak, repeated, lowest = (Variable(splat(0, block)) for _ in range(_TALLIES))
        for cell in loop(lane, taps * width, width):
            w = load(block + cell)
            total.value += abs(w)
            repeated.value += where(w == load(previous + cell), abs(w), 0)
            peak.value, lowest.value = maximum(peak.value, abs(w)), minimum(lowest.value, w)
        for which, tally in enumerate((total.value, peak.value, where(is_first, 0, repeated.value), lowest.value)):
            place = row + which * width + lane
            store(place, where(is_first, 0, load(place)) + tally)


# A group's limits: how far a window may lie below its tile's peak, as a factor; the largest peak that is safe from
# overflow; and whether any of its filters has a floor.
LEAST_WINDOW, LARGEST_PEAK, HAS_FLOORS, LIMITS = range(4)


class Rating(NamedTuple):
    promise: Promise
    gain: float
    flat_gain: float
    scale: float
    terms: int  # of the sum at a point of the spectrum
    filters: int
    chunks: int
    chunk: int


@kernel
def rate_filters(task: int, tallies: In, rating: Rating, limits: Out, floors: Out) -> None:
    """A task is a group. A filter's floor, times a tile's peak, is its least output that keeps its own digits."""
    width, least_window, heaviest, has_floors = panel_width(tallies), 0.0, 0.0, False
    for filter in range(rating.filters):
        panel = task * parts(rating.filters, width) + filter // width
        total = peaks = repeated = lowest = 0.0
        for chunk in range(panel * rating.chunks, (panel + 1) * rating.chunks):
            tally = tallies + chunk * _TALLIES * width + filter % width
            total, peaks = total + tally[_TOTAL * width], peaks + tally[_PEAKS * width]
            repeated, lowest = repeated + tally[_REPEATED * width], lowest + tally[_NEGATIVE * width]
        floor = 0.0
        if total != 0:
            # The first channel of a chunk is compared with nothing. And ‖w‖₂² ≤ max|w|·Σ|w|, which cannot overflow.
            repeats = repeated / total * rating.chunk / (rating.chunk - 1) if rating.chunk > 1 else 1.0
            growth = 1 + (sqrt(1.0 * rating.terms) + repeats * rating.terms) / _CHANNELS_TO_DOUBLE
            noise = (rating.gain * sqrt(peaks / total) + rating.flat_gain) * growth
            least_window = maximum(least_window, noise / rating.promise.of_window)
            heaviest = maximum(heaviest, total if total == total else math.inf)
            floor = noise / rating.promise.of_output * total * rating.scale if lowest == 0 else 0.0
        floors[task * rating.filters + filter], has_floors = floor, has_floors or floor > 0
    limits += task * LIMITS
    limits[LEAST_WINDOW], limits[HAS_FLOORS] = least_window, has_floors
    limits[LARGEST_PEAK] = rating.promise.ceiling / (heaviest + 1) - 1


offer_helpers("check", rate_filters)


def emit_rating(problem: Correlation, basis: Basis, tallies: Tallies) -> tuple[Tensor, Tensor]:
    """The limits of each group, and the floor of each filter."""
    program, dtype = problem.program, problem.dtype
    limits, floors = (program.tensor((problem.groups, count), dtype) for count in (LIMITS, problem.filters))
    sizes = basis.parts * problem.channels, problem.filters, tallies.data.shape[1], tallies.chunk
    rating = Rating(promise(dtype), basis.gain, basis.flat_gain, abs(problem.sink.scale), *sizes)
    program.step(rate_filters, problem.groups, tallies.data, rating, limits, floors, cycles=tallies.data.size)
    return limits, floors
