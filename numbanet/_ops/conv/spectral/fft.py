"""A complex FFT whose elements are whole vectors, so that every lane transforms another channel."""

from typing import Any, NamedTuple

import numpy as np

from ...._core.program import Program
from ...._primitives.stockham import Complex, complex_table, factors, roots_of_unity, stockham_pass
from ...._runtime.jit import routine
from ...._simd import Pointer, cases, lanes, load, store, traced

RADICES = 4, 2, 3, 5


class Line(NamedTuple):
    """Complex vectors `step` apart, each imaginary part `gap` after its real part."""

    data: Any
    step: int
    gap: int

    @property
    def width(self) -> int:
        return lanes(self.data)

    def read(self, index: Any) -> Complex:
        return Complex(load(self.data + index * self.step), load(self.data + index * self.step + self.gap))

    def write(self, index: Any, value: Complex) -> None:
        store(self.data + index * self.step, value.real)
        store(self.data + index * self.step + self.gap, value.imag)


@traced
def dense_line(data: Pointer) -> Line:
    return Line(data, 2 * lanes(data), lanes(data))


@traced
def swapped(line: Line) -> Line:
    """With real and imaginary parts swapped on both sides, the forward transform is the inverse one, unscaled."""
    return Line(line.data + line.gap, line.step, -line.gap)


class Fft(NamedTuple):
    length: int
    roots: Any  # e^(-2πi·k/length), real and imaginary parts in turn
    radices: Any  # one for each pass
    passes: int


def root_table(program: Program, length: int, dtype: np.dtype) -> Any:
    return complex_table(program, roots_of_unity(np.arange(length), length), dtype)


def fast_length(least: int) -> int:
    """The first length from `least` on that has no other factors than the radices."""
    odd = (3**threes * 5**fives for threes in range(8) for fives in range(4))
    return min(factor << (max(-(-least // factor), 1) - 1).bit_length() for factor in odd)


def new_fft(program: Program, length: int, dtype: np.dtype) -> Fft:
    radices = factors(length, RADICES) or [1]
    return Fft(length, root_table(program, length, dtype), program.constant(radices, np.int64), len(radices))


@traced
def _pass(plan: Fft, radix: int, done: int, source: Line, target: Line) -> None:
    for count in cases(radix, (1, *RADICES)):
        stockham_pass(source, target, plan.length, plan.roots, count, done, short=True)


@routine
def transform_line(plan: Fft, source: Line, target: Line, work: Pointer) -> None:
    """The two lines may be the same. `work` holds two more."""
    done = 1
    for index in range(plan.passes):
        between = dense_line(work + index % 2 * plan.length * 2 * lanes(work))
        _pass(plan, plan.radices[index], done, source, target if index == plan.passes - 1 else between)
        source, done = between, done * plan.radices[index]
