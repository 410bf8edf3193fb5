"""The FFT of a line, in place, along one axis or several.

A signal is the coefficients of a polynomial modulo zⁿ - c. A pass of radix r splits it into its r remainders modulo
z^(n/r) - c', one for each r-th root c' of c; the last pass leaves its values at the n-th roots of c. They come in an
order of their own, which a convolution need not know, since the inverse undoes the passes from the last to the first.

With c = 1 that is the DFT. With c = i it serves a real signal of 2n samples, whose second half is put in the
imaginary parts: that is its remainder modulo zⁿ - i, and the one modulo zⁿ + i is only the conjugate. Products of such
spectra are convolutions that wrap around with a change of sign.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Generic, NamedTuple

import numpy as np

from ..._core.program import Program
from ..._core.tensors import Array, Tensor
from ..._core.windows import ceil_div
from ..._runtime.jit import routine
from ..._simd import TARGET, Pointer, Variable, cases, either, loop, opaque, traced
from .butterflies import point, read, small_dft, table_entry, write

RADICES = 8, 6, 4, 7, 5, 3, 2  # 16 spills registers and crowds the cache, and is half as fast
_BLOCK_BYTES = 24 << 10  # of a part of a line that goes through all its passes while it is in the nearest cache
_QUARTER_TURNS = np.array([1, -1j, -1, 1j])
# A row of the table of passes. `span` is the distance between the points of a butterfly.
_RADIX, _SPAN, _START, _STOP, _FIRST_TWIDDLE, _COLUMNS = range(6)


class Passes(NamedTuple, Generic[Array]):
    total: int
    table: Array
    twiddles: Array


@functools.lru_cache(1024)
def factors(length: int) -> tuple[int, ...] | None:
    """The radix of each pass; None if `length` has other prime factors."""
    found = []
    for radix in RADICES:
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return tuple(found) if length == 1 else None


def fast_length(least: int, multiple: int = 1) -> int:
    """The first multiple from `least` on, of a power of two, that has no odd factor but 3, 5, 7, 9 or 15."""
    least = max(ceil_div(least, multiple), 1)
    return multiple * min(odd << (ceil_div(least, odd) - 1).bit_length() for odd in (1, 3, 5, 7, 9, 15))


def roots_of_unity(powers: np.ndarray, length: int) -> np.ndarray:
    """e^(-2πi·powers/length), from angles of at most an eighth of a turn, whose roundings are smallest."""
    quarters = (4 * powers + length // 2) // length
    return np.exp((4 * powers - quarters * length) * (-0.5j * np.pi / length)) * _QUARTER_TURNS[quarters & 3]


def frequencies(length: int, passes: int | None = None) -> np.ndarray:
    """The frequency that each point holds in the end; or, modulo their number, each block after so many passes."""
    radices = (factors(length) or ())[:passes]
    return np.arange(math.prod(radices)).reshape(radices[::-1]).T.ravel()


def as_line(values: np.ndarray) -> np.ndarray:
    """Complex numbers whose last axis is the lanes."""
    return np.stack([values.real, values.imag], -2)


def plan_passes(
    program: Program, lengths: Sequence[int], dtype: np.dtype, real_axis: int | None = None
) -> Passes[Tensor]:
    """For a line that is an array of this shape. Along `real_axis` it is half of a real signal, and c is i."""
    points = size = math.prod(lengths)
    stages, twiddles, first = [], [np.empty(0, complex)], 0
    for axis, length in enumerate(lengths):
        for number, radix in enumerate(factors(length) or ()):
            quarters = 4 * frequencies(length, number) - (axis == real_axis)
            roots = roots_of_unity(quarters[:, None] * np.arange(1, radix), 4 * len(quarters) * radix)
            twiddles.append(np.tile(roots.ravel(), math.prod(lengths[:axis])))
            stages.append((radix, size, first))
            size, first = size // radix, first + len(twiddles[-1])
    fitting = _BLOCK_BYTES // (2 * TARGET.vector_bytes)
    large = [stage for stage in stages if stage[1] > fitting]
    small = stages[len(large) :]
    block = small[0][1] * (fitting // small[0][1]) if small else points
    table = [
        (radix, size // radix, start, min(start + count, points), first + start // size * (radix - 1))
        for some, count in ((large, points), (small, block))
        for start, (radix, size, first) in itertools.product(range(0, points, count), some)
    ]
    numbers = np.concatenate(twiddles).view(np.float64)
    return Passes(len(table), program.constant(table, np.int64), program.constant(numbers, dtype))


def _butterflies(first: Pointer, span: int, radix: int, twiddles: Pointer | None, inverse: bool) -> None:
    for i in loop(span):
        start = opaque(point(first, i))
        x = [read(start, j * span) for j in range(radix)]
        if inverse:
            x = [value.swapped() for value in small_dft([value.swapped() for value in x])]
        if twiddles is not None:
            roots = (table_entry(twiddles, j) for j in range(radix - 1))
            x[1:] = [value.times(root.conjugate() if inverse else root) for value, root in zip(x[1:], roots)]
        for j, value in enumerate(x if inverse else small_dft(x)):
            write(start, j * span, value)


@traced
def _run(passes: Passes[Pointer], line: Pointer, direction: str) -> None:
    inverse = direction == "inverse"
    for index in loop(passes.total):
        row = passes.table + _COLUMNS * (passes.total - 1 - index if inverse else index)
        span, twiddles = row[_SPAN], Variable(passes.twiddles + 2 * row[_FIRST_TWIDDLE])
        for radix in cases(row[_RADIX], RADICES):
            for block in loop(row[_START], row[_STOP], radix * span):
                for are_ones in either(twiddles.value[1] == 0):
                    _butterflies(point(line, block), span, radix, None if are_ones else twiddles.value, inverse)
                twiddles.value += 2 * (radix - 1)


@routine
def run_passes(passes: Passes[Pointer], line: Pointer, direction: str) -> None:
    """`direction` is "forward" or "inverse", which leaves the line multiplied by its number of points."""
    _run(passes, line, direction)
