"""The spectra of the filters, and the correlation of a tile with them."""

import math
import operator
from collections.abc import Callable
from typing import Generic, NamedTuple

from ...._core.arrays import FLOAT64
from ...._core.tensors import Array
from ...._primitives.fft.butterflies import point, read, write
from ...._primitives.product.copies import Matrix, write_matrix
from ...._primitives.product.sinks import Sink, sink_at, with_shared_bias
from ...._primitives.product.tasks import split_task
from ...._runtime.jit import In, Out, Written, kernel, routine
from ...._simd import (
    Pointer,
    Variable,
    Vector,
    convert,
    either,
    fma,
    leading_lanes,
    load,
    loop,
    minimum,
    prefetch,
    spans,
    splat,
    store,
    traced,
    when,
    where,
)
from ..problems import Strides
from ..staging import box_at, dense_steps, dot, place_of
from ..windows import Boxes
from .cells import Source, Three
from .guard import TALLIES, FilterTally, Guard, Judge, TileTally, attempts, stretches
from .planes import (
    LANES,
    Plane,
    elements_ahead,
    in_strips,
    matrix_elements,
    read_runs,
    runs,
    transform_band,
    transform_strips,
)


class Spectra(NamedTuple, Generic[Array]):
    """data[filter of any group, band, channel] is a line."""

    data: Array
    tallies: Array
    channels: int
    filters: int


class Scratch(NamedTuple, Generic[Array]):
    run: Array
    matrices: Array  # one for each channel; the first serves the outputs too
    lines: Array  # of the spectrum of x, for each channel. With one filter they are not kept from band to band.
    product: Array
    outputs: Array  # a run, in their dtype


class Tiling(NamedTuple):
    """A task is a group and a box, which is the outputs of one tile."""

    boxes: Boxes
    per_group: int
    sample_step: int
    y_strides: Strides


def _fill(
    plane: Plane[Pointer],
    source: Source[Pointer],
    x: Pointer,
    first: Three,
    run: Pointer,
    matrix: Pointer,
    tally: Callable[[Vector], Vector],
) -> None:
    for _, offset in read_runs(plane, source, x, first, run):
        for column in loop(0, plane.columns, LANES):
            place = in_strips(plane, matrix + offset, column)
            store(place, tally(load(run + column)))
            prefetch(point(place, 2), 1)


def _line(lines: Pointer, plane: Plane[Pointer], band: int, channels: int, channel: int = 0) -> Pointer:
    return point(lines, (band * channels + channel) * plane.columns)


@traced
def _transform_filter(
    task: int,
    w: Pointer,
    steps: tuple[int, int],
    source: Source[Pointer],
    plane: Plane[Pointer],
    spectra: Spectra[Pointer],
    run: Pointer,
    matrix: Pointer,
) -> None:
    w, tally, bands = w + dot(split_task(task, spectra.filters), steps), FilterTally(), plane.rows // LANES
    for channel in loop(spectra.channels):
        _fill(plane, source, w + channel * source.channel_step, (0, 0, 0), run, matrix, tally.add)
        tally.end_channel()
        transform_strips(plane, matrix, "forward")
        for band in loop(bands):
            line = _line(spectra.data, plane, task * bands + band, spectra.channels, channel)
            transform_band(plane, matrix, band, line, "forward")
    tally.write(spectra.tallies + task * TALLIES)


@kernel
def transform_filter(
    task: int,
    w: In,
    steps: tuple[int, int],
    source: Source[Pointer],
    plane: Plane[Pointer],
    spectra: Written[Spectra[Pointer]],
    run: Out,
    matrix: Out,
) -> None:
    """`steps` lead to the next group and to the next filter."""
    _transform_filter(task, w, steps, source, plane, spectra, run, matrix)


@traced
def _multiply(x: Pointer, w: Pointer, points: int, channels: int, product: Pointer) -> None:
    for channel in loop(channels):
        for is_first in either(channel == 0):
            for i in loop(points):
                term = read(x, channel * points + i).times(read(w, channel * points + i).conjugate())
                write(product, i, term if is_first else read(product, i) + term)


@routine
def multiply_lines(x: Pointer, w: Pointer, points: int, channels: int, product: Pointer) -> None:
    """Σ x·conj(w) over the channels. `product` may be the first line of x."""
    _multiply(x, w, points, channels, product)


def _synthesise(
    plane: Plane[Pointer], spectra: Spectra[Pointer], number: int, is_first: bool, scratch: Scratch[Pointer]
) -> None:
    """Leave a filter's outputs in the first matrix. The first filter finishes the transforms of x on its way."""
    bands, channels, keeps = plane.rows // LANES, spectra.channels, spectra.filters > 1
    for band in loop(bands):
        lines = _line(scratch.lines, plane, where(keeps, band, 0), channels)
        for channel in loop(where(is_first, channels, 0)):
            matrix = scratch.matrices + channel * matrix_elements(plane)
            transform_band(plane, matrix, band, _line(lines, plane, 0, channels, channel), "forward")
        weights, product = (
            _line(spectra.data, plane, number * bands + band, channels),
            where(keeps, scratch.product, lines),
        )
        multiply_lines(lines, weights, plane.columns, channels, product)
        transform_band(plane, scratch.matrices, band, product, "inverse")
    transform_strips(plane, scratch.matrices, "inverse")


def _take_run(
    plane: Plane[Pointer], start: Pointer, count: int, rounding: float, outputs: Pointer, upcoming: Pointer, step: int
) -> Vector:
    """Returns the least of the outputs' sizes, lane by lane."""
    scale, least = 1 / convert(plane.rows * plane.columns, FLOAT64), Variable(splat(math.inf, FLOAT64))
    for column, live in spans(count, LANES):
        place = in_strips(plane, start, column)
        y = fma(load(place), scale, rounding) - rounding
        least.value = minimum(
            least.value, abs(y) if live is None else where(leading_lanes(live, LANES), abs(y), math.inf)
        )
        store(outputs + column, y)
        prefetch(point(place, 2), 1)
        prefetch(upcoming + column * step)
    return least.value


@traced
def _correlate_tile(
    task: int,
    x: Pointer,
    source: Source[Pointer],
    plane: Plane[Pointer],
    spectra: Spectra[Pointer],
    tiling: Tiling,
    sink: Sink,
    guard: Guard[Pointer],
    scratch: Scratch[Pointer],
) -> bool:
    (group, index), channels, y_steps = split_task(task, tiling.per_group), spectra.channels, tiling.y_strides.pixel[1:]
    box, found = box_at(tiling.boxes, index), Variable(False)
    x += box.first[0] * tiling.sample_step + group * channels * source.channel_step
    for attempt in attempts(guard):
        tally = TileTally(guard, attempt)
        for channel in loop(channels):
            matrix = scratch.matrices + channel * matrix_elements(plane)
            _fill(plane, source, x + channel * source.channel_step, box.first[1:], scratch.run, matrix, tally.add)
            transform_strips(plane, matrix, "forward")
        for number in loop(group * spectra.filters, (group + 1) * spectra.filters):
            _synthesise(plane, spectra, number, number == group * spectra.filters, scratch)
            judge = Judge(guard, tally, spectra.tallies + number * TALLIES, channels)
            corner = with_shared_bias(place_of(sink, tiling.y_strides, box, number))
            for cell, offset in runs(plane, box.size[1:]):
                count, place = minimum(box.size[3] - cell[2], plane.columns), sink_at(corner, dot(cell, y_steps), 0)
                sums, upcoming = scratch.matrices + offset, place.data + elements_ahead(plane, y_steps)
                least = _take_run(plane, sums, count, judge.rounding, scratch.outputs, upcoming, y_steps[2])
                kinds = guard.kinds + dot(cell, dense_steps((1, *plane.size), 1)[1:])
                with when(judge.doubts(least)):
                    with when(~judge.has_read.value):
                        judge.read_windows(plane, source, x, channels, box.first[1:], scratch.run)
                    first = tuple(map(operator.add, box.first, (0, *cell)))
                    with when(~judge.is_settled(count, kinds)):
                        found.value |= judge.mend(scratch.outputs, count, kinds, first, guard.marks + group)
                for start, length in stretches(attempt, count, kinds):
                    target = sink_at(place, start * y_steps[2], 0)
                    write_matrix(Matrix(scratch.outputs + start, 0, 1), 1, length, target, (0, y_steps[2]))
    return found.value


@kernel
def correlate_tile(
    task: int,
    x: In,
    source: Source[Pointer],
    plane: Plane[Pointer],
    spectra: Spectra[Pointer],
    tiling: Tiling,
    sink: Written[Sink],
    guard: Written[Guard[Pointer]],
    scratch: Written[Scratch[Pointer]],
) -> bool:
    return _correlate_tile(task, x, source, plane, spectra, tiling, sink, guard, scratch)
