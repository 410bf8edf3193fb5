"""Stockham's FFT of any length. Each lane of a vector works on a signal of its own, so no pass shuffles."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._primitives.map.walks import take
from ..._primitives.stockham import Complex, stockham_pass, table_entry
from ..._runtime.jit import In, Out, kernel
from ..._simd import Pointer, Variable, cases, either, loop, minimum, store, traced, transpose, vector_of
from ..._simd.runs import cover

# Lengths that have other prime factors than these become a convolution of a length that has not.
RADICES = (4, 2, 3, 5, 7)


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
        return table_entry(table, index, self.width)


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


def _passes(x: Signals, spare: Signals, transform: Transform) -> tuple[Signals, Signals]:
    """Transform `length` samples. Returns the buffer that holds the result, and the other one."""
    first, second, done = Variable(x.start), Variable(spare.start), Variable(1)
    for index in loop(transform.passes):
        source, target, stride = Signals(first.value, x.width), Signals(second.value, x.width), done.value
        for radix in cases(transform.radices[index], RADICES):
            stockham_pass(source, target, transform.length, transform.roots, radix, stride)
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
        even, odd = a + b, (a - b).times(x.factor(turns, k))
        x.write(size - k, (even - odd).conjugate())
        x.write(k, even + odd)


def _gather(rows: list[Pointer], x: Signals, count: Any) -> None:
    for whole in either(count >= x.width):
        for i in cover(count, x.width if whole else 1):
            if whole:
                for j, vector in enumerate(transpose([take(row + i, x.width) for row in rows])):
                    store(x.start + (i + j) * x.width, vector)
            else:
                for lane, row in enumerate(rows):
                    x.start[i * x.width + lane] = row[i]


def _spread(x: Signals, rows: list[Pointer], count: Any, scale: Any) -> None:
    for whole in either(count >= x.width):
        for i in cover(count, x.width if whole else 1):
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
