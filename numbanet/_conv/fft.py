"""A complex FFT whose elements are whole vectors, so that every lane transforms another channel."""

import cmath
import math
from typing import Any, NamedTuple

import numpy as np

from .._core.program import Program
from .._runtime.jit import routine
from .._simd import Pointer, Vector, broadcast, cases, either, fma, lanes, load, loop, store, traced

RADICES = 4, 2, 3, 5


class Complex(NamedTuple):
    re: Vector
    im: Vector

    def __add__(self, other: Any) -> "Complex":
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Any) -> "Complex":
        return Complex(self.re - other.re, self.im - other.im)

    def times(self, re: Any, im: Any) -> "Complex":
        return Complex(fma(self.re, re, -(self.im * im)), fma(self.re, im, self.im * re))

    def scaled(self, factor: Any) -> "Complex":
        return Complex(self.re * factor, self.im * factor)

    def times_i(self) -> "Complex":
        return Complex(-self.im, self.re)

    def conjugate(self) -> "Complex":
        return Complex(self.re, -self.im)


class Line(NamedTuple):
    """Complex vectors `step` apart, each imaginary part `gap` after its real part."""

    data: Any
    step: int
    gap: int


def read(line: Line, index: Any) -> Complex:
    return Complex(load(line.data + index * line.step), load(line.data + index * line.step + line.gap))


def write(line: Line, index: Any, value: Complex) -> None:
    store(line.data + index * line.step, value.re)
    store(line.data + index * line.step + line.gap, value.im)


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


def roots_of_unity(program: Program, length: int, dtype: np.dtype) -> Any:
    return program.constant(np.exp(-2j * np.pi * np.arange(length) / length).view(np.float64), dtype)


def _factors(length: int) -> list[int] | None:
    factors = []
    for radix in RADICES:
        while length % radix == 0:
            factors.append(radix)
            length //= radix
    return factors if length == 1 else None


def fast_length(least: int) -> int:
    """The first length from `least` on that has no other factors than the radices."""
    odd = (3**threes * 5**fives for threes in range(8) for fives in range(4))
    return min(factor << (max(-(-least // factor), 1) - 1).bit_length() for factor in odd)


def new_fft(program: Program, length: int, dtype: np.dtype) -> Fft:
    radices = _factors(length) or [1]
    return Fft(length, roots_of_unity(program, length, dtype), program.constant(radices, np.int64), len(radices))


def _small_dft(values: list[Complex]) -> list[Complex]:
    count = len(values)
    if count <= 2:
        return values if count == 1 else [values[0] + values[1], values[0] - values[1]]
    if count == 4:
        (even, even_turned), (odd, odd_turned) = _small_dft(values[::2]), _small_dft(values[1::2])
        return [even + odd, even_turned - odd_turned.times_i(), even - odd, even_turned + odd_turned.times_i()]
    # For an odd count, inputs k and -k meet only as their sum and their difference, and so do the outputs.
    half = range(1, count // 2 + 1)
    sums, differences = [values[k] + values[-k] for k in half], [values[k] - values[-k] for k in half]
    results = [sum(sums, values[0])] * count
    for j in half:
        roots = [cmath.exp(-2j * math.pi * j * k / count) for k in half]
        cosines = sum((total.scaled(root.real) for total, root in zip(sums, roots)), values[0])
        first, *rest = (difference.scaled(root.imag) for difference, root in zip(differences, roots))
        sines = sum(rest, first).times_i()
        results[j], results[-j] = cosines + sines, cosines - sines
    return results


@traced
def _stockham_pass(plan: Fft, radix: int, done: int, source: Line, target: Line) -> None:
    """One self-sorting pass; `done` is the product of the earlier radices."""
    for count in cases(radix, (1, *RADICES)):
        remaining = plan.length // (done * count)
        for p in loop(remaining):
            for is_first in either(p == 0):  # whose twiddle factors are all 1
                roots = [plan.roots + 2 * j * p * done for j in range(count)]
                for q in loop(done):
                    results = _small_dft([read(source, q + done * (p + k * remaining)) for k in range(count)])
                    for j, value in enumerate(results):
                        turned = (
                            value if is_first or j == 0 else value.times(broadcast(roots[j]), broadcast(roots[j] + 1))
                        )
                        write(target, q + done * (count * p + j), turned)


@routine
def transform_line(plan: Fft, source: Line, target: Line, work: Pointer) -> None:
    """The two lines may be the same. `work` holds two more."""
    done = 1
    for index in range(plan.passes):
        between = dense_line(work + index % 2 * plan.length * 2 * lanes(work))
        _stockham_pass(plan, plan.radices[index], done, source, target if index == plan.passes - 1 else between)
        source, done = between, done * plan.radices[index]
