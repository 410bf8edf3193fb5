"""Stockham's FFT of any length. Each lane of a vector works on a signal of its own, so no pass shuffles."""

import cmath
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._runtime.jit import In, Out, kernel
from .._simd import Pointer, Variable, Vector, cases, either, fma, loop, minimum, store, traced, transpose, vector_of
from .walks import overlapping, repeat, take

# Lengths that have other prime factors than these become a convolution of a length that has not.
RADICES = (4, 2, 3, 5, 7)


class Complex(NamedTuple):
    real: Vector
    imag: Vector

    def plus(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def times(self, other: "Complex") -> "Complex":
        return Complex(
            fma(self.real, other.real, -(self.imag * other.imag)), fma(self.real, other.imag, self.imag * other.real)
        )

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def turned(self) -> "Complex":
        """Times -i."""
        return Complex(self.imag, -self.real)


class Signals(NamedTuple):
    """`width` signals side by side: for each sample a vector of real parts, then one of imaginary parts."""

    start: Pointer
    width: int

    def read(self, index: Any) -> Complex:
        return Complex(*(take(self.start + (2 * index + part) * self.width, self.width) for part in (0, 1)))

    def write(self, index: Any, value: Complex) -> None:
        for part, vector in enumerate(value):
            store(self.start + (2 * index + part) * self.width, vector)

    def factor(self, table: Pointer, index: Any) -> Complex:
        return Complex(*(repeat(table + (2 * index + part), self.width) for part in (0, 1)))


class Transform(NamedTuple):
    """A complex transform of `size` samples, done by passes over `length`; the two differ for Bluestein's method."""

    size: int
    length: int
    passes: int
    radices: Any
    roots: Any  # exp(-2πi·k/length)
    chirp: Any
    chirp_spectrum: Any


class Rows(NamedTuple):
    signals: int
    x_stride: int  # in floats, as are the next two
    x_used: int
    y_stride: int
    scale: Any


@dataclass(frozen=True)
class Variant:
    width: int
    inverse: bool
    # "complex"; "real", of odd length; or "paired": real, with each two neighbours read as one complex sample.
    signal: str


def _weighted(values: list[Complex], weights: list[float]) -> Complex:
    real, imag = values[0].real * weights[0], values[0].imag * weights[0]
    for value, weight in zip(values[1:], weights[1:]):
        real, imag = fma(value.real, weight, real), fma(value.imag, weight, imag)
    return Complex(real, imag)


def _butterfly(x: list[Complex]) -> list[Complex]:
    """The transform of a few samples."""
    if len(x) == 2:
        return [x[0].plus(x[1]), x[0].minus(x[1])]
    if len(x) == 4:
        (a, b), (c, d) = _butterfly(x[::2]), _butterfly(x[1::2])
        return [a.plus(c), b.plus(d.turned()), a.minus(c), b.minus(d.turned())]
    half = range(1, len(x) // 2 + 1)
    sums, differences = [x[0], *[x[j].plus(x[-j]) for j in half]], [x[j].minus(x[-j]) for j in half]
    y = [_weighted(sums, [1] * len(sums))] * len(x)
    for k in half:
        roots = [cmath.exp(2j * cmath.pi * j * k / len(x)) for j in half]
        even = _weighted(sums, [1, *[root.real for root in roots]])
        odd = _weighted(differences, [root.imag for root in roots]).turned()
        y[k], y[-k] = even.plus(odd), even.minus(odd)
    return y


def _passes(x: Signals, spare: Signals, transform: Transform) -> tuple[Signals, Signals]:
    """Transform `length` samples. Returns the buffer that holds the result, and the other one."""
    first, second, done = Variable(x.start), Variable(spare.start), Variable(1)
    for index in loop(transform.passes):
        source, target, stride = Signals(first.value, x.width), Signals(second.value, x.width), done.value
        for radix in cases(transform.radices[index], RADICES):
            part = transform.length // radix
            for group in loop(0, part, stride):
                twiddles = [x.factor(transform.roots, group * k) for k in range(1, radix)]
                for i in loop(stride):
                    y = _butterfly([source.read(group + i + j * part) for j in range(radix)])
                    for k, value in enumerate(y):
                        target.write(group * radix + k * stride + i, value.times(twiddles[k - 1]) if k else value)
            done.value = stride * radix
        first.value, second.value = target.start, source.start
    return Signals(first.value, x.width), Signals(second.value, x.width)


def _clear(x: Signals, start: Any, stop: Any) -> None:
    """Zero the vectors from `start` to `stop`."""
    for i in loop(start, stop):
        store(x.start + i * x.width, vector_of([0] * x.width, x.start.dtype))


def _transformed(x: Signals, spare: Signals, transform: Transform) -> Signals:
    """The forward transform of `size` samples."""
    if transform.chirp is None:
        return _passes(x, spare, transform)[0]
    for k in loop(transform.size):
        x.write(k, x.read(k).times(x.factor(transform.chirp, k)))
    _clear(x, 2 * transform.size, 2 * transform.length)
    x, spare = _passes(x, spare, transform)
    for k in loop(transform.length):
        x.write(k, x.read(k).times(x.factor(transform.chirp_spectrum, k)).conjugate())
    x, spare = _passes(x, spare, transform)
    for k in loop(transform.size):
        x.write(k, x.read(k).conjugate().times(x.factor(transform.chirp, k)))
    return x


def _untangle(x: Signals, size: Any, turns: Pointer) -> None:
    """Between the spectrum of a real signal and that of its paired samples; `turns` decides which way."""
    for k in loop(size // 2 + 1):
        a, b = x.read(k), x.read(size - k).conjugate()
        even, odd = a.plus(b), a.minus(b).times(x.factor(turns, k))
        x.write(size - k, even.minus(odd).conjugate())
        x.write(k, even.plus(odd))


def _gather(rows: list[Pointer], x: Signals, count: Any) -> None:
    for whole in either(count >= x.width):
        for i in overlapping(count, x.width if whole else 1):
            if whole:
                for j, vector in enumerate(transpose([take(row + i, x.width) for row in rows])):
                    store(x.start + (i + j) * x.width, vector)
            else:
                for lane, row in enumerate(rows):
                    x.start[i * x.width + lane] = row[i]


def _spread(x: Signals, rows: list[Pointer], count: Any, scale: Any) -> None:
    for whole in either(count >= x.width):
        for i in overlapping(count, x.width if whole else 1):
            if whole:
                for row, vector in zip(
                    rows, transpose([take(x.start + (i + j) * x.width, x.width) for j in range(x.width)])
                ):
                    store(row + i, vector * scale)
            else:
                for lane, row in enumerate(rows):
                    row[i] = x.start[i * x.width + lane] * scale


def _conjugate(x: Signals, count: Any) -> None:
    for k in loop(count):
        x.write(k, x.read(k).conjugate())


@traced
def _transform_rows(
    task: Any, x: Pointer, y: Pointer, buffers: Any, rows: Rows, transform: Transform, turns: Any, variant: Variant
) -> None:
    width, size = variant.width, transform.size
    z, spare = (Signals(buffer, width) for buffer in buffers)
    numbers = [minimum(task * width + lane, rows.signals - 1) for lane in range(width)]  # the last row fills the lanes
    _gather([x + number * rows.x_stride for number in numbers], z, rows.x_used)
    _clear(z, rows.x_used, 2 * size + 2)
    if variant.inverse:  # the inverse transform is the conjugate of the conjugate's forward transform
        _conjugate(z, size + 1)
        if variant.signal != "complex":
            _clear(z, 1, 2)
        if variant.signal == "paired":
            _clear(z, 2 * size + 1, 2 * size + 2)
            _untangle(z, size, turns)
        elif variant.signal == "real":
            for k in loop(1, (size + 1) // 2):
                z.write(size - k, z.read(k).conjugate())
    elif variant.signal == "real":
        _clear(spare, 0, 2 * size)
        for k in loop(size):
            store(spare.start + 2 * k * width, take(z.start + k * width, width))
        z, spare = spare, z

    z = _transformed(z, spare, transform)

    if variant.inverse and variant.signal == "real":
        for k in loop(size):
            store(z.start + k * width, z.read(k).real)
    elif variant.inverse:
        _conjugate(z, size)
    elif variant.signal == "paired":
        z.write(size, z.read(0))
        _untangle(z, size, turns)
    _spread(z, [y + number * rows.y_stride for number in numbers], rows.y_stride, rows.scale)


@kernel
def transform_rows(
    task: int, x: In, y: Out, buffers: Any, rows: Rows, transform: Transform, turns: Any, variant: Variant
) -> None:
    _transform_rows(task, x, y, buffers, rows, transform, turns, variant)
