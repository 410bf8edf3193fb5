"""The forward pass in a basis: fused per box, or as three passes over whole spectra."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from .._core.windows import ceil_div, round_up
from .._matmul.costs import (
    NOMINAL_CORES,
    balanced,
    best_split,
    cache_penalty,
    copy_cycles,
    overlapped,
    panel_blocks,
    product_cycles,
    stream_cycles,
)
from .._matmul.sinks import sink_at
from .._matmul.tasks import block_at, parts, split_task
from .._matmul.tile import TILE_ROWS, Left, Right, multiply_into, panel_width
from .._runtime.jit import In, Written, inline, kernel, routine
from .._runtime.threads import CORES
from .._simd import TARGET, traced
from .bases import (
    Analyser,
    Basis,
    Spectrum,
    Tile,
    analyse_box,
    analysis_cycles,
    cell_steps,
    new_analyser,
    new_spectrum,
    spectrum_at,
    tile_at,
    tile_counts,
    tiles_before,
    with_rows,
)
from .choice import cheapest
from .packing import FilterBlocks, cut_filters, gathered_channels
from .problems import Correlation, Filters, Problem, Recipe, Strides
from .staging import Box, Output, box_at, close_box, dense_steps, dot, open_box, output_for, volume
from .windows import Boxes

_MOST_TILES = 16 * TILE_ROWS
_FILTER_CHUNK = 64  # filters that are multiplied and then synthesised while they are in cache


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
    task: int, w: Filters, blocks: FilterBlocks, panels: Spectrum, points: int, transform: Any, taps: Any
) -> None:
    first_tap, steps = taps
    for panel, filters, channel, block in gathered_channels(task, w, blocks):
        target = spectrum_at(panels, channel, panel * points * panels.point_step)
        transform.apply(transform, block + first_tap, steps, filters, target)


@kernel
def analyse_filters(
    task: int,
    w: Filters,
    blocks: Written[FilterBlocks],
    panels: Written[Spectrum],
    points: int,
    transform: Written[Any],
    taps: Any,
) -> None:
    """Each panel of filters has a spectrum of its own, which the products read from front to back."""
    _analyse_filters(task, w, blocks, panels, points, transform, taps)


@inline
def _panel_offset(tiling: Tiling, panels: Spectrum, group: int, filter: int) -> int:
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
def synthesise_box(transform: Any, tile: Tile, y: Spectrum, output: Output, box: Box, filter: int, filters: int) -> int:
    canvas = Strides(dense_steps(box.size, filters), 1)
    (sink, strides), not_finite = open_box(output, box, filter, canvas), 0
    for index in range(volume(tile_counts(box.size, tile))):
        first, extent = tile_at(index, box, tile)
        place = sink_at(sink, dot(first, strides.pixel), 0)
        not_finite |= transform.apply(
            transform, spectrum_at(y, index, 0), filters, place, cell_steps(strides.pixel, tile), extent
        )
    close_box(output, box, filter, filters, canvas)
    return not_finite


class Stages(NamedTuple):
    analyser: Analyser
    x: Spectrum
    y: Spectrum
    synthesis: Any


@kernel
def fused(task: int, x: In, panels: Spectrum, output: Written[Output], tiling: Tiling, stages: Written[Stages]) -> int:
    index, group, block = split_task(task, tiling.groups, parts(tiling.filters, tiling.block))
    box, (first, count) = box_at(tiling.boxes, index), block_at(block, tiling.block, tiling.filters)
    tiles, not_finite = volume(tile_counts(box.size, tiling.tile)), 0
    inputs, products = with_rows(stages.x, tiles), with_rows(stages.y, tiles)
    analyse_box(stages.analyser, x, group * tiling.channels, tiling.channels, box, inputs)
    for chunk in range(first, first + count, products.pitch):
        filters = min(products.pitch, first + count - chunk)
        for column in range(0, filters, panels.pitch):
            weights = spectrum_at(panels, 0, _panel_offset(tiling, panels, group, chunk + column))
            shape = tiling.parts * tiles, tiling.channels, min(panels.pitch, filters - column)
            multiply_points(inputs, weights, spectrum_at(products, 0, column), tiling.points, tiling.parts, shape)
        not_finite |= synthesise_box(
            stages.synthesis, tiling.tile, products, output, box, group * tiling.filters + chunk, filters
        )
    return not_finite


@inline
def _whole_spectrum_at(task: int, tiling: Tiling, spectrum: Spectrum, channels: int) -> Any:
    """A task's box, first channel and number of channels, and its corner of a spectrum of all tiles and groups."""
    index, group, block = split_task(task, tiling.groups, parts(channels, tiling.block))
    box, (first, count) = box_at(tiling.boxes, index), block_at(block, tiling.block, channels)
    row = tiles_before(box, tiling.boxes.outputs, tiling.tile)
    corner = spectrum_at(spectrum, row, group * tiling.points * spectrum.point_step + first)
    return box, group * channels + first, count, corner


@kernel
def analysis_pass(
    task: int, source: In, spectrum: Written[Spectrum], tiling: Tiling, channels: int, analyser: Written[Analyser]
) -> None:
    box, first, count, corner = _whole_spectrum_at(task, tiling, spectrum, channels)
    analyse_box(analyser, source, first, count, box, corner)


@kernel
def product_pass(
    task: int, x: Spectrum, panels: Spectrum, y: Written[Spectrum], tiling: Tiling, rows: int, points: int
) -> None:
    """A task is some points of one panel, so that the weights are read in order."""
    row_block = min(rows, _MOST_TILES)
    group, some, block, panel = split_task(
        task, parts(tiling.points, points), parts(rows, row_block), parts(tiling.filters, panels.pitch)
    )
    (point, count), (row, height) = block_at(some, points, tiling.points), block_at(block, row_block, rows)
    (filter, filters), plane = block_at(panel, panels.pitch, tiling.filters), group * tiling.points + point
    weights = spectrum_at(panels, 0, _panel_offset(tiling, panels, group, filter) + point * panels.point_step)
    inputs, products = spectrum_at(x, row, plane * x.point_step), spectrum_at(y, row, plane * y.point_step + filter)
    multiply_points(inputs, weights, products, count, tiling.parts, (height, tiling.channels, filters))


@kernel
def synthesis_pass(task: int, y: Spectrum, output: Written[Output], tiling: Tiling, transform: Written[Any]) -> int:
    box, first, count, corner = _whole_spectrum_at(task, tiling, y, tiling.filters)
    return synthesise_box(transform, tiling.tile, corner, output, box, first, count)


def tiling_of(problem: Problem, basis: Basis, boxes: Boxes, block: int) -> Tiling:
    return Tiling(
        boxes, basis.tile, basis.points, basis.parts, problem.groups, problem.channels, problem.filters, block
    )


def _filter_spectra(problem: Correlation, basis: Basis, transform: Any) -> Spectrum:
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
    program.step(analyse_filters, problem.groups * blocks.tasks, *arguments, cycles=spectra.data.size)
    return spectra


def _weight_costs(problem: Correlation, basis: Basis) -> tuple[int, float]:
    """The bytes of the weights' spectra, and the cycles to make them at each call."""
    vectors = problem.groups * problem.channels * ceil_div(problem.filters, problem.lanes)
    size = vectors * basis.points * basis.parts * TARGET.vector_bytes
    return size, 0 if problem.prepared else vectors * (basis.cycles * 0.7 + 5 * problem.taps) + stream_cycles(
        size, size
    )


def _synthesis_cycles(problem: Correlation, basis: Basis, tiles: float, pixels: int, filters: int) -> float:
    transposing = (problem.y_strides.channel != 1) * 1.6 * copy_cycles(filters, pixels, problem.dtype, transposing=True)
    return tiles * ceil_div(filters, problem.lanes) * basis.cycles + transposing


def _tiles_that_fit(problem: Problem, basis: Basis, channels: int) -> int:
    tile_bytes = basis.points * basis.x_parts * round_up(channels, problem.lanes) * problem.dtype.itemsize
    return max(min(8 * TARGET.cache_bytes // tile_bytes, _MOST_TILES), 1)


def _fused(problem: Correlation, basis: Basis, kernel: Any) -> Recipe:
    program, dtype, channels = problem.program, problem.dtype, problem.channels
    weight_bytes, weight_cycles = _weight_costs(problem, basis)
    chunk = min(round_up(problem.filters, panel_width(dtype)), _FILTER_CHUNK)
    choices = basis.boxes(problem.outputs, _tiles_that_fit(problem, basis, channels))
    analysis = {boxes: analysis_cycles(problem, basis, boxes, channels) for boxes in choices}

    def cost(split: tuple[Boxes, int]) -> tuple[int, float]:
        boxes, block = split[0], min(split[1], problem.filters)
        tiles, blocks = basis.tiles(boxes.size), ceil_div(problem.filters, block)
        held = basis.points * tiles * (basis.x_parts * channels + basis.parts * chunk) * dtype.itemsize
        product = basis.points * product_cycles(basis.parts * tiles, basis.parts * channels, block, dtype)
        reading = stream_cycles(weight_bytes // (blocks * problem.groups), weight_bytes)
        synthesis = _synthesis_cycles(problem, basis, tiles, boxes.pixels, block)
        filled = basis.tiles(problem.outputs) / (tiles * boxes.total)
        cycles = overlapped(product * (1 + filled) / 2, reading) + analysis[boxes] + synthesis * filled
        return boxes.total * problem.groups * blocks, cycles * cache_penalty(held)

    splits = [(boxes, block) for boxes in analysis for block in panel_blocks(problem.filters, dtype)]
    cycles = best_split(splits, cost, NOMINAL_CORES)[1]

    def emit() -> None:
        (boxes, block), _ = best_split(splits, cost, CORES)
        transforms, tiles = basis.transforms(), basis.tiles(boxes.size)
        stages = Stages(
            new_analyser(problem, basis, transforms.of_x, boxes, channels, True),
            new_spectrum(problem, program.scratch, basis.points, basis.x_parts, tiles, channels),
            new_spectrum(problem, program.scratch, basis.points, basis.parts, tiles, chunk),
            transforms.to_y,
        )
        output = output_for(problem, boxes.pixels * chunk, problem.y_strides.channel != 1)
        arguments = (
            problem.x,
            _filter_spectra(problem, basis, transforms.of_w),
            output,
            tiling_of(problem, basis, boxes, block),
        )
        program.step(kernel, cost((boxes, block))[0], *arguments, stages, cycles=cycles, flag=problem.flag)

    return Recipe(cycles + weight_cycles, emit, weight_bytes)


def pass_tiling(problem: Problem, basis: Basis) -> Tiling:
    """Small tasks for a pass that only transforms."""
    boxes = next(basis.boxes(problem.outputs, min(_tiles_that_fit(problem, basis, 8 * _FILTER_CHUNK), 16)))
    return tiling_of(problem, basis, boxes, problem.lanes * (2 if basis.parts > 1 else 4))


def pass_tasks(tiling: Tiling, channels: int) -> int:
    return tiling.boxes.total * tiling.groups * ceil_div(channels, tiling.block)


def whole_spectrum(problem: Problem, basis: Basis, parts: int, channels: int) -> Spectrum:
    return new_spectrum(
        problem, problem.program.tensor, problem.groups * basis.points, parts, basis.tiles(problem.outputs), channels
    )


def emit_analysis(problem: Problem, basis: Basis, transform: Any, source: Any, of_x: bool) -> Spectrum:
    tiling, channels = pass_tiling(problem, basis), problem.channels if of_x else problem.filters
    spectrum = whole_spectrum(problem, basis, basis.x_parts if of_x else basis.parts, channels)
    analyser = new_analyser(problem, basis, transform, tiling.boxes, min(tiling.block, channels), of_x)
    problem.program.step(
        analysis_pass,
        pass_tasks(tiling, channels),
        source,
        spectrum,
        tiling,
        channels,
        analyser,
        cycles=spectrum.data.size,
    )
    return spectrum


def spectra_bytes(problem: Problem, basis: Basis) -> int:
    per_tile = basis.x_parts * round_up(problem.channels, problem.lanes) + basis.parts * round_up(
        problem.filters, problem.lanes
    )
    return problem.groups * basis.points * basis.tiles(problem.outputs) * per_tile * problem.dtype.itemsize


def passes_cycles(size: int) -> float:
    """What separate passes add: their spectra are written, and then read by other cores, in small pieces."""
    return 5 * stream_cycles(size, size) + 8000


def _in_passes(problem: Correlation, basis: Basis, kernel: Any) -> Recipe:
    program, tiling, tiles = problem.program, pass_tiling(problem, basis), basis.tiles(problem.outputs)
    (weight_bytes, weight_cycles), size, rows = (
        _weight_costs(problem, basis),
        spectra_bytes(problem, basis),
        basis.parts * tiles,
    )
    product = basis.points * product_cycles(rows, basis.parts * problem.channels, problem.filters, problem.dtype)
    transforming = tiling.boxes.total * analysis_cycles(problem, basis, tiling.boxes, problem.channels)
    transforming += _synthesis_cycles(problem, basis, tiles, tiling.boxes.total * tiling.boxes.pixels, problem.filters)
    cycles = (
        overlapped(problem.groups * product, stream_cycles(weight_bytes, weight_bytes)) + problem.groups * transforming
    )
    cycles += passes_cycles(size)

    def emit() -> None:
        transforms, panels = basis.transforms(), ceil_div(problem.filters, panel_width(problem.dtype))
        weights = _filter_spectra(problem, basis, transforms.of_w)
        x, y = (
            emit_analysis(problem, basis, transforms.of_x, problem.x, True),
            whole_spectrum(problem, basis, basis.parts, problem.filters),
        )
        point_bytes = min(rows, _MOST_TILES) * x.pitch * problem.dtype.itemsize
        points = balanced(basis.points, min(TARGET.cache_bytes // 2 // point_bytes, ceil_div(basis.points, 2)))
        tasks = problem.groups * ceil_div(basis.points, points) * ceil_div(rows, _MOST_TILES) * panels
        program.step(kernel, tasks, x, weights, y, tiling, rows, points, cycles=problem.groups * product)
        output = output_for(problem, tiling.boxes.pixels * tiling.block, problem.y_strides.channel != 1)
        tasks = pass_tasks(tiling, problem.filters)
        program.step(synthesis_pass, tasks, y, output, tiling, transforms.to_y, cycles=y.data.size, flag=problem.flag)

    return Recipe(cycles + weight_cycles, emit, weight_bytes + size)


def fused_in(problem: Correlation, bases: Iterable[Basis], kernel: Any) -> Recipe:
    return cheapest(*[_fused(problem, basis, kernel) for basis in bases])


def passes_in(problem: Correlation, bases: Iterable[Basis], kernel: Any) -> Recipe:
    return cheapest(*[_in_passes(problem, basis, kernel) for basis in bases])
