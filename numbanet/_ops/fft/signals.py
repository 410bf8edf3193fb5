"""The two ways to fill a vector, and the transform in each: with a sample of several signals, or several of one.

A signal is read and written by functions of a sample's number, so what precedes or follows a transform costs no pass.
"""

from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple

from ..._core.tensors import Array
from ..._primitives.fft.butterflies import Complex, point, read, write
from ..._primitives.fft.passes import Passes, run_passes
from ..._simd import (
    Pointer,
    Variable,
    Vector,
    broadcast,
    either,
    interleave,
    lanes,
    load,
    loop,
    minimum,
    prefetch,
    shuffle,
    splat,
    store,
    transpose,
)
from ..._simd.runs import cover

Reader = Callable[[int], Complex]
Writer = Callable[[int, Complex], None]
Memory = Any  # a tensor while a transform is planned, and a pointer in the methods, which only kernels call


class Factor(NamedTuple):
    """A transform of a line."""

    length: int
    passes: Passes[Memory]
    places: Memory  # where each frequency is left


class SideBySide(NamedTuple):
    """For short signals. A task's rows are transposed into `rows`, and back."""

    whole: Factor
    line: Memory
    rows: Memory

    @property
    def samples(self) -> int:
        """In a vector."""
        return 1

    def table_entry(self, table: Pointer, index: int) -> Vector:
        return broadcast(table + index)

    def signals(self, x: "Rows", y: "Rows", first: int, stop: int) -> Iterator[tuple["Floats", "Floats"]]:
        width = lanes(self.rows)
        for start in loop(first, stop, width):
            numbers = [minimum(start + lane, stop - 1) for lane in range(width)]  # the last row fills the lanes
            _transpose_rows([x.data + number * x.stride for number in numbers], self.rows, x.used, inwards=True)
            yield Floats(self.rows, x.used, 1, 0), Floats(self.rows, y.used, 1, 0)
            _transpose_rows([y.data + number * y.stride for number in numbers], self.rows, y.used, inwards=False)

    def transform(self, source: Reader, target: Writer) -> None:
        for k in loop(self.whole.length):
            write(self.line, k, source(k))
        run_passes(self.whole.passes, self.line, "forward")
        for k in loop(self.whole.length):
            target(k, read(self.line, self.whole.places[k]))


class Folded(NamedTuple):
    """One signal as a matrix: its columns are transformed, a strip at a time, then twisted, and then its rows.

    Both sides have at least a vector's samples, and the last strip and band overlap those before them.
    """

    down: Factor
    across: Factor
    twists: Memory  # a line for each strip
    matrix: Memory
    pitch: int  # from one strip to the next
    line: Memory

    @property
    def samples(self) -> int:
        return lanes(self.line)

    def table_entry(self, table: Pointer, index: int) -> Vector:
        return load(table + index)

    def signals(self, x: "Rows", y: "Rows", first: int, stop: int) -> Iterator[tuple["Floats", "Floats"]]:
        for number in loop(first, stop):
            source, target = (Floats(a.data + number * a.stride, a.used, self.samples, a.ahead) for a in (x, y))
            yield source, target

    def _strips(self) -> Iterator[tuple[int, Pointer, Pointer]]:
        """The first column of each, its line, and its twists."""
        for strip, column in _numbered(cover(self.across.length, self.samples)):
            yield column, self.matrix + strip * self.pitch, point(self.twists, strip * self.down.length)

    def transform(self, source: Reader, target: Writer) -> None:
        rows, columns, width = self.down.length, self.across.length, self.samples
        for column, strip, _ in self._strips():
            for row in loop(rows):
                write(strip, row, source(row * columns + column))
            run_passes(self.down.passes, strip, "forward")
        for band in cover(rows, width):
            for column, strip, twists in self._strips():
                square = [read(strip, self.down.places[band + i]).times(read(twists, band + i)) for i in range(width)]
                for part, vectors in enumerate(zip(*square)):
                    for i, vector in enumerate(transpose(vectors)):
                        store(point(point(self.line, column), i) + part * width, vector)
            run_passes(self.across.passes, self.line, "forward")
            for k in loop(columns):
                target(k * rows + band, read(self.line, self.across.places[k]))


Layout = SideBySide | Folded


def _numbered(values: Iterator[int]) -> Iterator[tuple[int, int]]:
    """`enumerate` for a run-time loop."""
    number = Variable(0)
    for value in values:
        yield number.value, value
        number.value += 1


def _transpose_rows(rows: list[Pointer], vectors: Pointer, count: int, *, inwards: bool) -> None:
    width = len(rows)
    for is_whole in either(count >= width):
        for i in cover(count, width if is_whole else 1):
            if is_whole:
                places = [row + i for row in rows], [vectors + (i + j) * width for j in range(width)]
                sources, targets = places if inwards else places[::-1]
                for place, vector in zip(targets, transpose([load(place) for place in sources])):
                    store(place, vector)
                continue
            for lane, row in enumerate(rows):
                places = row + i, vectors + i * width + lane
                source, target = places if inwards else places[::-1]
                target[0] = source[0]


class Rows(NamedTuple, Generic[Array]):
    """Signals in memory. All sizes are in floats."""

    data: Array
    stride: int
    used: int
    ahead: int  # how far to prefetch


class Floats(NamedTuple):
    """A real signal, or the parts of a complex one in turn. Beyond `used` it reads as zeros."""

    data: Pointer
    used: int
    samples: int
    ahead: int

    def _place(self, index: int) -> Pointer:
        return self.data + index * (lanes(self.data) // self.samples)

    def _vectors(self, index: int, count: int) -> list[Vector]:
        starts, width = [index + i * self.samples for i in range(count)], lanes(self.data)
        vectors = [Variable(splat(0, self.data)) for _ in starts]
        for is_whole in either(index + count * self.samples <= self.used):
            for vector, start in zip(vectors, starts):
                live = None if is_whole else (self.used - start) * (width // self.samples)
                vector.value = load(self._place(start), live)
                self._fetch(start)
        return [vector.value for vector in vectors]

    def _fetch(self, index: int) -> None:
        if self.samples > 1:
            prefetch(self.data + index + self.ahead)

    def read_real(self, k: int) -> Complex:
        return Complex(self._vectors(k, 1)[0], splat(0, self.data))

    def read(self, k: int) -> Complex:
        low, high = self._vectors(2 * k, 2)
        if self.samples == 1:
            return Complex(low, high)
        return Complex(*(shuffle(low, high, range(part, 2 * self.samples, 2)) for part in (0, 1)))

    def write_real(self, k: int, value: Complex) -> None:
        store(self._place(k), value.real)
        self._fetch(k)

    def write(self, k: int, value: Complex) -> None:
        for i, vector in enumerate(value if self.samples == 1 else interleave(value)):
            self.write_real(2 * k + i * self.samples, Complex(vector, vector))


class Parts(NamedTuple):
    """A complex signal in scratch memory, with its imaginary parts after all the real ones."""

    data: Pointer
    capacity: int
    samples: int

    def _place(self, k: int, part: int) -> Pointer:
        return self.data + (k + part * self.capacity) * (lanes(self.data) // self.samples)

    def read(self, k: int) -> Complex:
        return Complex(load(self._place(k, 0)), load(self._place(k, 1)))

    def read_backwards(self, k: int) -> Complex:
        picks = range(lanes(self.data))[:: -1 if self.samples > 1 else 1]
        return Complex(*(shuffle(part, part, picks) for part in self.read(k - (self.samples - 1))))

    def write(self, k: int, value: Complex) -> None:
        for part, vector in enumerate(value):
            store(self._place(k, part), vector)

    def keep_real(self, k: int, factor: float = 1) -> None:
        """Of sample k alone, keep `factor` times the real part."""
        real = load(self._place(k, 0), width=lanes(self.data) // self.samples)
        self.write(k, Complex(real * factor, splat(0, real)))
