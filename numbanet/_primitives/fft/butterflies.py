"""Complex vectors, and the transform of a few of them in registers."""

import cmath
from collections.abc import Sequence
from typing import NamedTuple

from ..._simd import Pointer, Vector, broadcast, fma, lanes, load, store


class Complex(NamedTuple):
    real: Vector
    imag: Vector

    def __add__(self, other: "Complex") -> "Complex":  # type: ignore[override]
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def times(self, other: "Complex") -> "Complex":
        return Complex(
            fma(self.real, other.real, -(self.imag * other.imag)), fma(self.real, other.imag, self.imag * other.real)
        )

    def times_i(self) -> "Complex":
        return Complex(-self.imag, self.real)

    def scaled(self, factor: Vector | float) -> "Complex":
        return Complex(self.real * factor, self.imag * factor)

    def plus_scaled(self, other: "Complex", factor: Vector | float) -> "Complex":
        return Complex(fma(other.real, factor, self.real), fma(other.imag, factor, self.imag))

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def swapped(self) -> "Complex":
        """With this on both sides, the forward transform is the inverse one, unscaled."""
        return Complex(self.imag, self.real)


def point(line: Pointer, index: int) -> Pointer:
    """A *line* is complex vectors in memory: for each point a vector of real parts, then one of imaginary parts."""
    return line + index * (2 * lanes(line))


def read(line: Pointer, index: int = 0) -> Complex:
    return Complex(load(point(line, index)), load(point(line, index) + lanes(line)))


def write(line: Pointer, index: int, value: Complex) -> None:
    store(point(line, index), value.real)
    store(point(line, index) + lanes(line), value.imag)


def table_entry(table: Pointer, index: int) -> Complex:
    """One number of a table of real and imaginary parts in turn, in every lane."""
    return Complex(broadcast(table + 2 * index), broadcast(table + 2 * index + 1))


def _odd_dft(x: Sequence[Complex]) -> list[Complex]:
    """Inputs j and -j meet only as their sum and their difference, and so do the outputs."""
    half = range(1, len(x) // 2 + 1)
    sums, differences = [x[j] + x[-j] for j in half], [x[j] - x[-j] for j in half]
    y = [sum(sums, x[0])] * len(x)
    for k in half:
        roots = [cmath.exp(2j * cmath.pi * (j * k % len(x)) / len(x)) for j in half]
        even, odd = x[0], differences[0]
        for value, root in zip(sums, roots):
            even = even.plus_scaled(value, root.real)
        for value, root in zip(differences[1:], roots[1:]):
            odd = odd.plus_scaled(value, root.imag / roots[0].imag)
        y[k], y[-k] = (even.plus_scaled(odd.times_i(), sign * roots[0].imag) for sign in (-1, 1))
    return y


def _butterfly(even: Complex, odd: Complex, k: int, count: int) -> tuple[Complex, Complex]:
    """even ± odd·e^(-2πi·k/count). k/count is a multiple of an eighth."""
    if 4 * k >= count:
        return _butterfly(even, odd.times_i(), k - count // 4, count)[::-1]
    if k == 0:
        return even + odd, even - odd
    turned = odd - odd.times_i()
    return even.plus_scaled(turned, 0.5**0.5), even.plus_scaled(turned, -(0.5**0.5))


def small_dft(x: Sequence[Complex]) -> list[Complex]:
    """Of at most 8 points."""
    count, half = len(x), len(x) // 2
    if count % 2:
        return _odd_dft(x)
    if half % 2:  # 2 and an odd number need no roots between them, if the inputs are taken in this order
        even, odd = (_odd_dft([x[(2 * j + shift) % count] for j in range(half)]) for shift in (0, half))
        return [even[k % half] - odd[k % half] if k % 2 else even[k % half] + odd[k % half] for k in range(count)]
    pairs = [
        _butterfly(even, odd, k, count) for k, (even, odd) in enumerate(zip(small_dft(x[::2]), small_dft(x[1::2])))
    ]
    return [pair[side] for side in (0, 1) for pair in pairs]
