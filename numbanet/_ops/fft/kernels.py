"""The four transforms, of any length, as complex forward ones of a length that has only small factors."""

from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple

from ..._core.tensors import Array
from ..._primitives.fft.butterflies import Complex
from ..._runtime.jit import Written, kernel
from ..._simd import Pointer, loop, minimum, splat, traced, when
from ..._simd.runs import cover
from .signals import Floats, Layout, Parts, Reader, Rows, Writer


class Transform(NamedTuple, Generic[Array]):
    """A complex one of `size` samples, done by one of `length`; the two differ for Bluestein's method.

    Tables and buffers are `Parts` of `capacity` samples.
    """

    size: int
    length: int
    capacity: int
    scale: float
    turns: Array | None  # -i·e^(-πi·k/size)
    chirp: Array | None
    chirp_spectrum: Array | None


@dataclass(frozen=True)
class Variant:
    inverse: bool
    # "complex"; "real", of odd length; or "paired": real, with each two neighbours read as one complex sample.
    signal: str


def _entry(layout: Layout, transform: Transform[Pointer], table: Pointer | None, k: int) -> Complex:
    assert table is not None
    return Complex(layout.table_entry(table, k), layout.table_entry(table, k + transform.capacity))


def _by_chirps(layout: Layout, transform: Transform[Pointer], buffer: Parts, source: Reader, target: Writer) -> None:
    """Bluestein's method: jk = (j² + k² - (k-j)²)/2 turns the transform into a convolution."""
    entry, zeros = partial(_entry, layout, transform), splat(0, buffer.data)
    for k in cover(transform.size, layout.samples):
        buffer.write(k, source(k).times(entry(transform.chirp, k)))
    for k in loop(transform.size, transform.length, layout.samples):
        buffer.write(k, Complex(zeros, zeros))
    for turn in loop(2):
        layout.transform(buffer.read, buffer.write)
        with when(turn == 0):
            for k in loop(0, transform.length, layout.samples):
                buffer.write(k, buffer.read(k).times(entry(transform.chirp_spectrum, k)).swapped())
    for k in cover(transform.size, layout.samples):
        target(k, buffer.read(k).swapped().times(entry(transform.chirp, k)))


def _transform_signal(
    x: Floats, y: Floats, layout: Layout, transform: Transform[Pointer], buffers: tuple[Pointer, ...], variant: Variant
) -> None:
    size, (inverse, signal) = transform.size, (variant.inverse, variant.signal)
    spectrum, spare = (Parts(buffer, transform.capacity, layout.samples) for buffer in buffers)
    dft = layout.transform if transform.chirp is None else partial(_by_chirps, layout, transform, spare)

    def untangled(k: int) -> Complex:
        """Between the spectrum of a real signal and that of its paired samples."""
        here, mirror = spectrum.read(k), spectrum.read_backwards(size - k).conjugate()
        turn = _entry(layout, transform, transform.turns, k)
        return here + mirror + (here - mirror).times(turn.conjugate() if inverse else turn)

    def put(k: int, value: Complex) -> None:
        write = y.write_real if inverse and signal == "real" else y.write
        write(k, (value.swapped() if inverse else value).scaled(transform.scale))

    if signal == "complex":
        dft(lambda k: x.read(k).swapped() if inverse else x.read(k), put)
    elif inverse:
        for k in cover(size + 1, layout.samples):
            spectrum.write(k, x.read(k))
        # Of an odd length, the terms that are left out would double the real part of all but the first.
        spectrum.keep_real(0, 0.5 if signal == "real" else 1)
        spectrum.keep_real(size)
        dft(lambda k: (spectrum.read(k) if signal == "real" else untangled(k)).swapped(), put)
    else:
        dft(x.read_real if signal == "real" else x.read, spectrum.write)
        spectrum.write(size, spectrum.read(0))
        for k in cover(y.used // 2, layout.samples):
            put(k, spectrum.read(k) if signal == "real" else untangled(k))


@traced
def _transform_rows(
    first: int,
    stop: int,
    x: Rows[Pointer],
    y: Rows[Pointer],
    layout: Layout,
    transform: Transform[Pointer],
    buffers: tuple[Pointer, ...],
    variant: Variant,
) -> None:
    for source, target in layout.signals(x, y, first, stop):
        _transform_signal(source, target, layout, transform, buffers, variant)


@kernel
def transform_rows(
    task: int,
    per_task: int,
    signals: int,
    x: Rows[Pointer],
    y: Written[Rows[Pointer]],
    layout: Written[Layout],
    transform: Transform[Pointer],
    buffers: Written[tuple[Pointer, ...]],
    variant: Variant,
) -> None:
    _transform_rows(task * per_task, minimum((task + 1) * per_task, signals), x, y, layout, transform, buffers, variant)
