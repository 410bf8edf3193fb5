"""The stages of the forward pass in a basis: the filters' spectra, the products at each point, and the synthesis."""

import math
from typing import Any, NamedTuple

from ...._core.dispatch import offer_helpers
from ...._core.windows import ceil_div, round_up
from ...._primitives.product.costs import copy_cycles, overlapped, planar_write_cycles, product_cycles, stream_cycles
from ...._primitives.product.sinks import sink_at
from ...._primitives.product.tasks import parts
from ...._primitives.product.tile import TILE_ROWS, Left, Right, multiply_into, panel_width
from ...._runtime.jit import Out, Written, inline, kernel, routine
from ...._simd import TARGET, Pointer, traced
from ..packing import GATHER_CYCLES, FilterBlocks, cut_filters, gathered_channels
from ..problems import Correlation, Filters, Problem, Strides
from ..staging import Box, Output, close_box, dense_steps, dot, open_box, volume
from ..windows import Boxes
from .bases import (
    Basis,
    Spectrum,
    Tile,
    cell_steps,
    new_spectrum,
    spectrum_at,
    tile_at,
    tile_counts,
)
from .noise import Tallies, new_tallies, tally_kernel

MOST_TILES = 16 * TILE_ROWS
FILTER_CHUNK = 64  # filters that are multiplied and then synthesised while they are in cache
_MOST_CACHES = 8  # boxes are tried up to so many times the core's cache
_KERNEL_SHARE = 0.7  # transforming a kernel, over transforming a whole tile
_WRITING_STREAMS = 2.5  # writing the weights' spectra takes as long as so many plain reads


class Tiling(NamedTuple):
    boxes: Boxes
    tile: Tile
    points: int
    parts: int
    groups: int
    channels: int
    filters: int
    block: int  # of the channels or filters in one task


@traced
def _analyse_filters(
    task: int,
    w: Filters,
    blocks: FilterBlocks,
    panels: Spectrum,
    points: int,
    transform: Any,
    taps: Any,
    tallies: Pointer,
) -> None:
    first_tap, steps = taps
    for panel, filters, channel, block in gathered_channels(task, w, blocks):
        target = spectrum_at(panels, channel, panel * points * panels.point_step)
        transform.apply(transform, block + first_tap, steps, filters, target)
        tally_kernel(block, w.taps, blocks, panel, channel, tallies)


@kernel
def analyse_filters(
    task: int,
    w: Filters,
    blocks: Written[FilterBlocks],
    panels: Written[Spectrum],
    points: int,
    transform: Written[Any],
    taps: Any,
    tallies: Out,
) -> None:
    """Each panel of filters has a spectrum of its own, which the products read from front to back."""
    _analyse_filters(task, w, blocks, panels, points, transform, taps, tallies)


offer_helpers("transform", analyse_filters)


@inline
def panel_offset(tiling: Tiling, panels: Spectrum, group: int, filter: int) -> int:
    return (group * parts(tiling.filters, panels.pitch) + filter // panels.pitch) * tiling.points * panels.point_step


@routine
def multiply_points(
    x: Spectrum, w: Spectrum, y: Spectrum, points: int, parts: int, shape: tuple[int, int, int]
) -> None:
    """y = x·conj(w) at each point, for one panel. `shape` is (rows, channels, filters)."""
    for point in range(points):
        left = Left(x.data + point * x.point_step, x.pitch, shape[0], x.part_step, parts, shape[1], None)
        multiply_into(
            left, Right(w.data + point * w.point_step, shape[2], None, 0), y.data + point * y.point_step, y.pitch
        )


@routine
def synthesise_box(
    transform: Any, tile: Tile, y: Spectrum, output: Output, box: Box, filter: int, filters: int
) -> None:
    canvas = Strides(dense_steps(box.size, filters), 1)
    sink, strides = open_box(output, box, filter, canvas)
    for index in range(volume(tile_counts(box.size, tile))):
        first, extent = tile_at(index, box, tile)
        place = sink_at(sink, dot(first, strides.pixel), 0)
        transform.apply(transform, spectrum_at(y, index, 0), filters, place, cell_steps(strides.pixel, tile), extent)
    close_box(output, box, filter, filters, canvas)


def tiling_of(problem: Problem, basis: Basis, boxes: Boxes, block: int) -> Tiling:
    return Tiling(
        boxes, basis.tile, basis.points, basis.parts, problem.groups, problem.channels, problem.filters, block
    )


def filter_spectra(problem: Correlation, basis: Basis, transform: Any) -> tuple[Spectrum, Tallies]:
    program, width, (_, _, height, length) = problem.program, panel_width(problem.dtype), problem.kernel
    panels, blocks = (
        problem.groups * ceil_div(problem.filters, width),
        cut_filters(problem.w, problem.filters, problem.channels),
    )
    spectra = new_spectrum(problem, program.tensor, panels * basis.points, basis.parts, problem.channels, width)
    first = int(problem.stored_taps[0]) * width
    step = -width if first else width  # the data gradient reads the taps backwards
    arguments = (
        problem.w,
        blocks,
        spectra,
        basis.points,
        transform,
        (first, (0, step * height * length, step * length, step)),
    )
    tallies = new_tallies(problem, blocks)
    program.step(analyse_filters, problem.groups * blocks.tasks, *arguments, tallies.data, cycles=spectra.data.size)
    return spectra, tallies


def weight_costs(problem: Correlation, basis: Basis) -> tuple[int, float]:
    """The bytes of the weights' spectra, and the cycles to make them at each call."""
    vectors = problem.groups * problem.channels * ceil_div(problem.filters, problem.lanes)
    size = vectors * basis.points * basis.parts * TARGET.vector_bytes
    cycles = vectors * (basis.cycles * _KERNEL_SHARE + GATHER_CYCLES * problem.taps) + _WRITING_STREAMS * stream_cycles(
        size, size
    )
    return size, 0 if problem.prepared else cycles


def synthesis_cycles(problem: Correlation, basis: Basis, tiles: float, pixels: int, filters: int) -> float:
    transposing = problem.y_strides.channel != 1 and planar_write_cycles(filters, pixels, problem.dtype)
    return tiles * ceil_div(filters, problem.lanes) * basis.cycles + transposing


def least_cycles(problem: Correlation, basis: Basis, weight_bytes: int) -> float:
    """Of the transforms and products, if every weight is read once and every input staged once."""
    tiles, pixels, dtype = basis.tiles(problem.outputs), math.prod(problem.outputs), problem.dtype
    product = basis.points * product_cycles(basis.parts * tiles, basis.parts * problem.channels, problem.filters, dtype)
    transforms = tiles * ceil_div(problem.channels, problem.lanes) * basis.cycles
    transforms += copy_cycles(pixels, problem.channels, dtype, transposing=problem.x_strides.channel > 1)
    transforms += synthesis_cycles(problem, basis, tiles, pixels, problem.filters)
    return overlapped(problem.groups * product, stream_cycles(weight_bytes, weight_bytes)) + problem.groups * transforms


def tiles_that_fit(problem: Problem, basis: Basis, channels: int) -> int:
    tile_bytes = basis.points * basis.x_parts * round_up(channels, problem.lanes) * problem.dtype.itemsize
    return max(min(_MOST_CACHES * TARGET.cache_bytes // tile_bytes, MOST_TILES), 1)
