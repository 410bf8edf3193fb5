"""Correlation through the FFT, of whole images or of overlapping tiles, with a channel in each lane.

The data is real, so the second half of each row is the imaginary part of the first.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ...._core.casts import fill_span
from ...._core.dispatch import Candidate
from ...._core.windows import ceil_div
from ...._primitives.fft.butterflies import Complex, point, read, write
from ...._primitives.fft.passes import Passes, fast_length, plan_passes, run_passes
from ...._primitives.product.sinks import Sink, bias_vector, writers
from ...._runtime.jit import routine
from ...._simd import TARGET, Pointer, lanes, load, loop, store, traced, when, where
from ..geometry import Geometry
from ..planar.kernels import correlate_tile
from ..planar.recipes import TILE_RATIOS, planar_recipes
from ..problems import Correlation, Four, Problem
from ..staging import dense_steps, dot, grid
from .bases import Basis, Spectrum, Tile, Transforms
from .offers import offer_bases, stride_refusal

_GAIN, _FLAT_GAIN = 12.0, 16.0  # they grow only with the logarithm of the length
_TILE_CYCLES = 300  # to start a tile's transform
# For each point: copying it, each doubling of the points, and for a tile's share beyond the core's cache.
_POINT_CYCLES, _DOUBLING_CYCLES, _MISS_CYCLES = 18, 2.2, 45
_HELD_VECTORS = 24  # for each point: the line, and the cells and the spectra of a box of three tiles


class Transform(NamedTuple):
    apply: Any
    passes: Passes[Any]
    lengths: Four  # of the line, so with half the width
    extent: Four  # of the tile that is analysed; beyond it are zeros
    third_part: bool
    line: Any


def _cells(transform: Transform, extent: Four) -> Iterator[tuple[Four, Pointer]]:
    """Each cell in a corner of the tile, and its place in the line."""
    half, steps = transform.lengths[3], dense_steps(transform.lengths, 1)
    for row in grid(extent[1:3]):
        start = point(transform.line, dot(row, steps[1:]))
        for cell in loop(extent[3]):
            yield (*row, cell), start + where(cell < half, 2 * cell, 2 * (cell - half) + 1) * lanes(start)


@traced
def _analyse(transform: Transform, tile: Pointer, steps: Four, width: int, spectrum: Spectrum) -> None:
    line, points = transform.line, math.prod(transform.lengths)
    for lane in loop(0, width, lanes(tile)):
        with when(math.prod(transform.extent[1:]) < 2 * points):
            fill_span(line, 2 * points * lanes(line), 0)
        for cell, place in _cells(transform, transform.extent):
            store(place, load(tile + lane + dot(cell, steps[1:])))
        run_passes(transform.passes, line, "forward")
        for index in loop(points):
            value, target = read(line, index), spectrum.data + lane + index * spectrum.point_step
            store(target, value.real)
            store(target + spectrum.part_step, value.imag)
            with when(transform.third_part):
                store(target + 2 * spectrum.part_step, -value.real)


@traced
def _synthesise(transform: Transform, spectrum: Spectrum, width: int, sink: Sink, steps: Four, extent: Four) -> None:
    line, points = transform.line, math.prod(transform.lengths)
    scale = 1.0 / points
    for lane in loop(0, width, lanes(line)):
        for index in loop(points):
            source = spectrum.data + lane + index * spectrum.point_step
            write(line, index, Complex(load(source), load(source + spectrum.part_step)))
        run_passes(transform.passes, line, "inverse")
        bias = bias_vector(sink, lane, 0, width - lane)
        for put in writers(sink):
            for cell, place in _cells(transform, extent):
                put(lane + dot(cell, steps[1:]), load(place) * scale, bias, width - lane)


@routine
def analyse(transform: Transform, tile: Pointer, steps: Four, width: int, spectrum: Spectrum) -> None:
    _analyse(transform, tile, steps, width, spectrum)


@routine
def synthesise(transform: Transform, spectrum: Spectrum, width: int, sink: Sink, steps: Four, extent: Four) -> None:
    _synthesise(transform, spectrum, width, sink, steps, extent)


def _transforms(problem: Problem, lengths: Four, tile: Four, points: int) -> Transforms:
    passes = plan_passes(problem.program, lengths, problem.dtype, real_axis=3)
    reach = tuple(outputs + taps - 1 for outputs, taps in zip(tile, problem.kernel))
    line = problem.program.scratch(2 * points * problem.lanes, problem.dtype)
    of_x = Transform(analyse, passes, lengths, reach, True, line)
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
    lengths = 1, fast_length(reach[1]), fast_length(reach[2]), fast_length(ceil_div(reach[3], 2))
    sides, points = (*lengths[:3], 2 * lengths[3]), math.prod(lengths)
    tile = tuple(min(side - taps + 1, outputs) for side, taps, outputs in zip(sides, problem.kernel, problem.outputs))
    beyond_cache = max(1 - TARGET.cache_bytes / (_HELD_VECTORS * points * TARGET.vector_bytes), 0)
    cycles = _TILE_CYCLES + points * (
        _POINT_CYCLES + _DOUBLING_CYCLES * math.log2(points) + _MISS_CYCLES * beyond_cache
    )
    transforms = functools.partial(_transforms, problem, lengths, tile, points)
    return Basis(Tile(tile, (1, 1, 1, 1)), points, 2, cycles, _GAIN, transforms, _FLAT_GAIN)


def _whole(problem: Problem) -> Iterator[Basis]:
    yield _basis(problem, (1, *problem.outputs[1:]))


def _tiles(problem: Problem) -> Iterator[Basis]:
    """Tiles of up to a few times the kernel, however large the image."""
    sizes = set()
    for ratio in 0.5, 1, 2, 4:
        counts = [
            max(round(n / (ratio * max(taps - 1, 2))), 1) if taps > 1 else n
            for n, taps in zip(problem.outputs, problem.kernel)
        ]
        sizes.add(tuple(-(-n // count) for n, count in zip(problem.outputs, counts)))
    return (_basis(problem, size) for size in sorted(sizes))


def _limits(geometry: Geometry) -> str | None:
    return "it needs dilation 1" if any(axis.dilation > 1 for axis in geometry.axes) else None


def _least_cycles(problem: Problem) -> float:
    """As if no two tiles overlapped."""
    points = problem.groups * math.prod(problem.outputs) / 2
    vectors = ceil_div(problem.channels, problem.lanes), ceil_div(problem.filters, problem.lanes)
    return points * ((_POINT_CYCLES + 4 * _DOUBLING_CYCLES) * sum(vectors) + 2 * problem.channels * vectors[1])


def _offer(name: str, bases: Callable[[Problem], Iterator[Basis]], ratios: Sequence[float], *, is_fused: bool) -> None:
    def refusal(problem: Problem) -> str | None:
        return stride_refusal(problem.geometry) or _limits(problem.geometry)

    planar: Candidate[Correlation] = Candidate(correlate_tile, functools.partial(planar_recipes, ratios), refusal)
    offer_bases(name, bases, _limits, planar, is_fused=is_fused, least_cycles=_least_cycles)


_offer("FFT", _whole, [math.inf], is_fused=False)
_offer("FFT_TILING", _tiles, TILE_RATIOS, is_fused=True)
