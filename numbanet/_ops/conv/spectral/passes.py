"""The forward pass in a basis, as three passes over whole spectra."""

from collections.abc import Callable
from typing import Any

from ...._core.dispatch import Estimate, Recipe, offer_helpers
from ...._core.windows import ceil_div, round_up
from ...._primitives.product.costs import balanced, overlapped, product_cycles, stream_cycles
from ...._primitives.product.tasks import block_at, parts, split_task
from ...._primitives.product.tile import panel_width
from ...._runtime.jit import In, Kernel, Written, inline, kernel
from ...._runtime.threads import CORES
from ...._simd import TARGET
from ..problems import Correlation, Problem
from ..staging import Output, box_at, output_for
from .bases import (
    Analyser,
    Basis,
    Spectrum,
    analyse_box,
    analysis_cycles,
    new_analyser,
    new_spectrum,
    spectrum_at,
    tiles_before,
)
from .guard import emit_guard, guard_cycles
from .stages import (
    FILTER_CHUNK,
    MOST_TILES,
    Tiling,
    filter_spectra,
    least_cycles,
    multiply_points,
    panel_offset,
    synthesis_cycles,
    synthesise_box,
    tiles_that_fit,
    tiling_of,
    weight_costs,
)

_PASS_TILES = 16  # at most, in a task that only transforms
_SPECTRUM_STREAMS = 6  # writing a spectrum and reading it back takes as long as so many plain reads
_PASSES_CYCLES = 8000  # to start the further steps, and wait for their last tasks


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
    row_block = min(rows, MOST_TILES)
    group, some, block, panel = split_task(
        task, parts(tiling.points, points), parts(rows, row_block), parts(tiling.filters, panels.pitch)
    )
    (point, count), (row, height) = block_at(some, points, tiling.points), block_at(block, row_block, rows)
    (filter, filters), plane = block_at(panel, panels.pitch, tiling.filters), group * tiling.points + point
    weights = spectrum_at(panels, 0, panel_offset(tiling, panels, group, filter) + point * panels.point_step)
    inputs, products = spectrum_at(x, row, plane * x.point_step), spectrum_at(y, row, plane * y.point_step + filter)
    multiply_points(inputs, weights, products, count, tiling.parts, (height, tiling.channels, filters))


@kernel
def synthesis_pass(task: int, y: Spectrum, output: Written[Output], tiling: Tiling, transform: Written[Any]) -> None:
    box, first, count, corner = _whole_spectrum_at(task, tiling, y, tiling.filters)
    synthesise_box(transform, tiling.tile, corner, output, box, first, count)


offer_helpers("transform", analysis_pass, synthesis_pass)


def pass_tiling(problem: Problem, basis: Basis) -> Tiling:
    """Small tasks for a pass that only transforms."""
    boxes = next(basis.boxes(problem.outputs, min(tiles_that_fit(problem, basis, 8 * FILTER_CHUNK), _PASS_TILES)))
    tasks_of_four = boxes.total * problem.groups * ceil_div(problem.channels, 4 * problem.lanes)
    return tiling_of(problem, basis, boxes, problem.lanes * (2 if basis.parts > 1 or tasks_of_four < CORES else 4))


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
    return _SPECTRUM_STREAMS * stream_cycles(size, size) + _PASSES_CYCLES


def passes_in(problem: Correlation, basis: Basis, kernel: Kernel) -> Estimate:
    (weight_bytes, weight_cycles), size = weight_costs(problem, basis), spectra_bytes(problem, basis)
    besides = passes_cycles(size) + weight_cycles + guard_cycles(problem, basis)

    def recipes() -> list[Recipe]:
        cycles, emit = _plan(problem, basis, kernel, weight_bytes)
        return [Recipe(cycles + besides, emit, weight_bytes + size)]

    return Estimate(least_cycles(problem, basis, weight_bytes) + besides, recipes, weight_bytes + size)


def _plan(problem: Correlation, basis: Basis, kernel: Kernel, weight_bytes: int) -> tuple[float, Callable[[], None]]:
    program, tiling, tiles = problem.program, pass_tiling(problem, basis), basis.tiles(problem.outputs)
    rows = basis.parts * tiles
    product = basis.points * product_cycles(rows, basis.parts * problem.channels, problem.filters, problem.dtype)
    transforming = tiling.boxes.total * analysis_cycles(problem, basis, tiling.boxes, problem.channels)
    transforming += synthesis_cycles(problem, basis, tiles, tiling.boxes.total * tiling.boxes.pixels, problem.filters)
    cycles = (
        overlapped(problem.groups * product, stream_cycles(weight_bytes, weight_bytes)) + problem.groups * transforming
    )

    def emit() -> None:
        transforms, panels = basis.transforms(), ceil_div(problem.filters, panel_width(problem.dtype))
        weights, tallies = filter_spectra(problem, basis, transforms.of_w)
        x, y = (
            emit_analysis(problem, basis, transforms.of_x, problem.x, True),
            whole_spectrum(problem, basis, basis.parts, problem.filters),
        )
        point_bytes = min(rows, MOST_TILES) * x.pitch * problem.dtype.itemsize
        points = balanced(basis.points, min(TARGET.cache_bytes // 2 // point_bytes, ceil_div(basis.points, 2)))
        tasks = problem.groups * ceil_div(basis.points, points) * ceil_div(rows, MOST_TILES) * panels
        program.step(kernel, tasks, x, weights, y, tiling, rows, points, cycles=problem.groups * product)
        filters, canvas_size = min(tiling.block, problem.filters), tiling.boxes.pixels * tiling.block
        output = output_for(problem, tiling.boxes, filters, canvas_size, problem.y_strides.channel != 1)
        tasks = pass_tasks(tiling, problem.filters)
        program.step(synthesis_pass, tasks, y, output, tiling, transforms.to_y, cycles=y.data.size)
        emit_guard(problem, basis, tallies)

    return cycles, emit
