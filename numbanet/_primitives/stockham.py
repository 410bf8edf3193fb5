"""What the FFT functions and FFT convolution share: complex vectors, and one pass of Stockham's algorithm.

Each lane of a vector works on a signal of its own, so nothing is shuffled.
"""

import cmath
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._core.program import Program
from .._core.tensors import Tensor
from .._simd import Pointer, Vector, either, fma, loop
from .._simd.runs import filled


class Complex(NamedTuple):
    real: Vector
    imag: Vector

    def __add__(self, other: Any) -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Any) -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def times(self, other: "Complex") -> "Complex":
        return Complex(
            fma(self.real, other.real, -(self.imag * other.imag)), fma(self.real, other.imag, self.imag * other.real)
        )

    def times_i(self) -> "Complex":
        return Complex(-self.imag, self.real)

    def scaled(self, factor: Any) -> "Complex":
        return Complex(self.real * factor, self.imag * factor)

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)


class Samples(Protocol):
    """Complex vectors in memory, in whatever layout."""

    @property
    def width(self) -> int: ...

    def read(self, index: Any) -> Complex: ...

    def write(self, index: Any, value: Complex) -> None: ...


def factors(length: int, radices: Sequence[int]) -> list[int] | None:
    """The radix of each pass; None if `length` has other prime factors."""
    found = []
    for radix in radices:
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return found if length == 1 else None


def roots_of_unity(powers: np.ndarray, length: int) -> np.ndarray:
    return np.exp(powers * (-2j * np.pi / length))


def complex_table(program: Program, values: np.ndarray, dtype: np.dtype) -> Tensor:
    """Real and imaginary parts in turn."""
    return program.constant(values.view(np.float64), dtype)


def table_entry(table: Pointer, index: Any, width: int) -> Complex:
    """One number of a `complex_table`, in every lane."""
    return Complex(*(filled(table[2 * index + part], table, width) for part in (0, 1)))


def _weighted(total: Complex, values: list[Complex], weights: list[float]) -> Complex:
    for value, weight in zip(values, weights, strict=True):
        total = Complex(fma(value.real, weight, total.real), fma(value.imag, weight, total.imag))
    return total


def _small_dft(x: list[Complex]) -> list[Complex]:
    if len(x) == 2:
        return [x[0] + x[1], x[0] - x[1]]
    if len(x) == 4:
        (a, b), (c, d) = _small_dft(x[::2]), _small_dft(x[1::2])
        return [a + c, b - d.times_i(), a - c, b + d.times_i()]
    # For an odd count, inputs j and -j meet only as their sum and their difference, and so do the outputs.
    half = range(1, len(x) // 2 + 1)
    sums, differences = [x[j] + x[-j] for j in half], [x[j] - x[-j] for j in half]
    y = [sum(sums, x[0])] * len(x)
    for k in half:
        roots = [cmath.exp(2j * cmath.pi * j * k / len(x)) for j in half]
        cosines, sines = [root.real for root in roots], [root.imag for root in roots]
        even = _weighted(x[0], sums, cosines)
        odd = _weighted(differences[0].scaled(sines[0]), differences[1:], sines[1:]).times_i()
        y[k], y[-k] = even - odd, even + odd
    return y


def stockham_pass(
    source: Samples, target: Samples, length: Any, roots: Pointer, radix: int, done: Any, *, short: bool = False
) -> None:
    """One self-sorting pass; `done` is the product of the earlier radices.

    The first group's twiddle factors are all 1. In a `short` transform it is much of the work, and gets its own code.
    """
    part = length // radix
    for group in loop(0, part, done):
        for is_plain in either(short and group == 0):
            twiddles = {} if is_plain else {k: table_entry(roots, group * k, source.width) for k in range(1, radix)}
            for i in loop(done):
                for k, value in enumerate(_small_dft([source.read(group + i + j * part) for j in range(radix)])):
                    target.write(group * radix + k * done + i, value.times(twiddles[k]) if k in twiddles else value)
