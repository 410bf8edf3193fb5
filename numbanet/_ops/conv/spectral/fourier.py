"""Correlation through the FFT, of whole images or of overlapping tiles. Real data needs only half the spectrum.

Along the width, even and odd cells are the real and imaginary parts of a transform of half the length.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...._primitives.product.copies import zero_matrix
from ...._primitives.product.sinks import Sink, bias_vector, writers
from ...._primitives.stockham import table_entry
from ...._runtime.jit import routine
from ...._simd import (
    TARGET,
    Pointer,
    either,
    lanes,
    load,
    loop,
    store,
    traced,
    when,
    where,
)
from ..geometry import Geometry
from ..problems import Four, Problem
from ..staging import dot, grid
from .bases import Basis, Spectrum, Tile, Transforms
from .fft import Fft, Line, dense_line, fast_length, new_fft, root_table, swapped, transform_line
from .offers import offer_bases

_GAIN = 12.0  # it grows only as the root of the logarithm of the length
_TILE_CYCLES = 300  # to start a tile's transform
# For each point: copying and untangling it, each doubling of the points, and a half spectrum beyond the core's cache.
_POINT_CYCLES, _DOUBLING_CYCLES, _MISS_CYCLES = 18, 2.2, 25


class Transform(NamedTuple):
    apply: Any
    axes: tuple[Fft, Fft, Fft]  # depth, height and half the width
    roots: Any  # of the whole width
    extent: Four  # of the tile that is analysed; beyond it are zeros
    third_part: bool
    half_spectrum: Any
    row: Any
    work: Any


def _columns(transform: Transform) -> Any:
    return transform.axes[2].length + 1


def _spectrum_row(transform: Transform, plane: Any, row: Any) -> Line:
    start = (plane * transform.axes[1].length + row) * _columns(transform) * 2 * lanes(transform.row)
    return dense_line(transform.half_spectrum + start)


def _transform_columns(transform: Transform, inverse: bool) -> None:
    depth, height, _ = transform.axes
    element = 2 * lanes(transform.row)
    for plan, blocks, step in (
        (depth, 1, height.length * _columns(transform)),
        (height, depth.length, _columns(transform)),
    ):
        with when(plan.length > 1):
            for block, column in grid((blocks, step)):
                start = transform.half_spectrum + (block * plan.length * step + column) * element
                line = Line(start, step * element, lanes(start))
                transform_line(plan, *[swapped(line) if inverse else line] * 2, transform.work)


def _untangle(transform: Transform, source: Line, target: Line, inverse: bool) -> None:
    """Between the transform of the interleaved halves and that of the real line; each way is the other's mirror."""
    half = transform.axes[2].length
    for k in loop(half if inverse else half + 1):
        here, there = (k, half - k) if inverse else (where(k == half, 0, k), where(k == 0, 0, half - k))
        value, mirror = source.read(here), source.read(there).conjugate()
        root = table_entry(transform.roots, k, source.width)
        turned = (value - mirror).times(root.conjugate() if inverse else root).times_i()
        target.write(k, value + mirror + turned if inverse else (value + mirror - turned).scaled(0.5))


def _points(transform: Transform) -> Any:
    return transform.axes[0].length * transform.axes[1].length * _columns(transform)


@traced
def _analyse(transform: Transform, tile: Pointer, steps: Four, width: int, spectrum: Spectrum) -> None:
    (depth, height, half), extent, size, row = transform.axes, transform.extent, lanes(tile), dense_line(transform.row)
    for lane in loop(0, width, size):
        for d, h in grid((depth.length, height.length)):
            for is_inside in either((d < extent[1]) & (h < extent[2])):
                if not is_inside:
                    zero_matrix(1, _columns(transform) * 2 * size, _spectrum_row(transform, d, h).data, 0)
                    continue
                for cell in loop(extent[3]):
                    store(row.data + cell * size, load(tile + lane + dot((d, h, cell), steps[1:])))
                zero_matrix(1, (2 * half.length - extent[3]) * size, row.data + extent[3] * size, 0)
                transform_line(half, row, row, transform.work)
                _untangle(transform, row, _spectrum_row(transform, d, h), False)
        _transform_columns(transform, False)
        target = Line(spectrum.data + lane, spectrum.point_step, spectrum.part_step)
        for point in loop(_points(transform)):
            value = dense_line(transform.half_spectrum).read(point)
            target.write(point, value)
            with when(transform.third_part):
                store(target.data + point * target.step + 2 * target.gap, -value.real)


@traced
def _synthesise(transform: Transform, spectrum: Spectrum, width: int, sink: Sink, steps: Four, extent: Four) -> None:
    (depth, height, half), size, row = transform.axes, lanes(sink.data), dense_line(transform.row)
    scale = 1.0 / (depth.length * height.length * 2 * half.length)
    for lane in loop(0, width, size):
        source = Line(spectrum.data + lane, spectrum.point_step, spectrum.part_step)
        for point in loop(_points(transform)):
            dense_line(transform.half_spectrum).write(point, source.read(point))
        _transform_columns(transform, True)
        bias = bias_vector(sink, lane, 0, width - lane)
        for d, h in grid(extent[1:3]):
            _untangle(transform, _spectrum_row(transform, d, h), row, True)
            transform_line(half, swapped(row), swapped(row), transform.work)
            for put in writers(sink):
                for cell in loop(extent[3]):
                    value = load(row.data + cell * size) * scale
                    put(lane + dot((d, h, cell), steps[1:]), value, bias, width - lane)


@routine
def analyse(transform: Transform, tile: Pointer, steps: Four, width: int, spectrum: Spectrum) -> None:
    _analyse(transform, tile, steps, width, spectrum)


@routine
def synthesise(transform: Transform, spectrum: Spectrum, width: int, sink: Sink, steps: Four, extent: Four) -> None:
    _synthesise(transform, spectrum, width, sink, steps, extent)


def _transforms(problem: Problem, lengths: Four, tile: Four, points: int) -> Transforms:
    program, dtype, element = problem.program, problem.dtype, 2 * problem.lanes
    depth, height, half = (new_fft(program, length, dtype) for length in (lengths[1], lengths[2], lengths[3] // 2))
    scratch = [program.scratch(count * element, dtype) for count in (points, half.length, 2 * max(lengths))]
    reach = tuple(outputs + taps - 1 for outputs, taps in zip(tile, problem.kernel))
    of_x = Transform(analyse, (depth, height, half), root_table(program, lengths[3], dtype), reach, True, *scratch)
    back = of_x._replace(apply=synthesise)
    return Transforms(
        of_x,
        of_x._replace(extent=problem.kernel, third_part=False),
        of_x._replace(extent=tile, third_part=False),
        back,
        back,
    )


def _basis(problem: Problem, wanted: Four) -> Basis:
    """The basis whose tiles hold at least `wanted` outputs."""
    reach = [outputs + taps - 1 for outputs, taps in zip(wanted, problem.kernel)]
    lengths = 1, fast_length(reach[1]), fast_length(reach[2]), 2 * fast_length(-(-reach[3] // 2))
    tile = tuple(
        min(length - taps + 1, outputs) for length, taps, outputs in zip(lengths, problem.kernel, problem.outputs)
    )
    points = lengths[1] * lengths[2] * (lengths[3] // 2 + 1)
    beyond_cache = 2 * points * TARGET.vector_bytes > TARGET.cache_bytes
    cycles = _TILE_CYCLES + points * (
        _POINT_CYCLES + _DOUBLING_CYCLES * math.log2(points) + _MISS_CYCLES * beyond_cache
    )
    transforms = functools.partial(_transforms, problem, lengths, tile, points)
    return Basis(Tile(tile, (1, 1, 1, 1)), points, 2, cycles, _GAIN, transforms)


def _whole(problem: Problem) -> Iterator[Basis]:
    yield _basis(problem, (1, *problem.outputs[1:]))


def _tiles(problem: Problem) -> Iterator[Basis]:
    """Tiles of up to a few times the kernel, however large the image."""
    sizes = set()
    for ratio in 0.5, 1, 2, 4, 8:
        counts = [
            max(round(n / (ratio * max(taps, 4))), 1) if taps > 1 else n
            for n, taps in zip(problem.outputs, problem.kernel)
        ]
        sizes.add(tuple(-(-n // count) for n, count in zip(problem.outputs, counts)))
    return (_basis(problem, size) for size in sorted(sizes))


def _limits(geometry: Geometry) -> str | None:
    return "it needs dilation 1" if any(axis.dilation > 1 for axis in geometry.axes) else None


offer_bases("FFT", _whole, _limits, is_fused=False)
offer_bases("FFT_TILING", _tiles, _limits, is_fused=True)
