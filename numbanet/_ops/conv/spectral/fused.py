"""The forward pass in a basis, with all its stages done on one box while that is in cache."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...._core.dispatch import Estimate, Recipe
from ...._core.windows import ceil_div, round_up
from ...._primitives.product.costs import (
    cache_penalty,
    overlapped,
    panel_blocks,
    product_cycles,
    stream_cycles,
)
from ...._primitives.product.tasks import block_at, parts, split_task
from ...._primitives.product.tile import panel_width
from ...._runtime.jit import In, Kernel, Written, kernel
from ..problems import Correlation
from ..splits import split_work
from ..staging import Output, box_at, output_for, volume
from ..windows import Boxes
from .bases import (
    Analyser,
    Basis,
    Spectrum,
    analyse_box,
    analysis_cycles,
    new_analyser,
    new_spectrum,
    spectrum_at,
    tile_counts,
    with_rows,
)
from .guard import emit_guard, guard_cycles
from .stages import (
    FILTER_CHUNK,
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


class Stages(NamedTuple):
    analyser: Analyser
    x: Spectrum
    y: Spectrum
    synthesis: Any


@kernel
def fused(task: int, x: In, panels: Spectrum, output: Written[Output], tiling: Tiling, stages: Written[Stages]) -> None:
    index, group, block = split_task(task, tiling.groups, parts(tiling.filters, tiling.block))
    box, (first, count) = box_at(tiling.boxes, index), block_at(block, tiling.block, tiling.filters)
    tiles = volume(tile_counts(box.size, tiling.tile))
    inputs, products = with_rows(stages.x, tiles), with_rows(stages.y, tiles)
    analyse_box(stages.analyser, x, group * tiling.channels, tiling.channels, box, inputs)
    for chunk in range(first, first + count, products.pitch):
        filters = min(products.pitch, first + count - chunk)
        for column in range(0, filters, panels.pitch):
            weights = spectrum_at(panels, 0, panel_offset(tiling, panels, group, chunk + column))
            shape = tiling.parts * tiles, tiling.channels, min(panels.pitch, filters - column)
            multiply_points(inputs, weights, spectrum_at(products, 0, column), tiling.points, tiling.parts, shape)
        synthesise_box(stages.synthesis, tiling.tile, products, output, box, group * tiling.filters + chunk, filters)


def fused_in(problem: Correlation, basis: Basis, kernel: Kernel) -> Estimate:
    weight_bytes, weight_cycles = weight_costs(problem, basis)
    besides = weight_cycles + guard_cycles(problem, basis)

    def recipes() -> list[Recipe]:
        cycles, emit = _plan(problem, basis, kernel, weight_bytes)
        return [Recipe(cycles + besides, emit, weight_bytes)]

    return Estimate(least_cycles(problem, basis, weight_bytes) + besides, recipes, weight_bytes)


def _plan(problem: Correlation, basis: Basis, kernel: Kernel, weight_bytes: int) -> tuple[float, Callable[[], None]]:
    program, dtype, channels = problem.program, problem.dtype, problem.channels
    chunk, all_tiles = min(round_up(problem.filters, panel_width(dtype)), FILTER_CHUNK), basis.tiles(problem.outputs)
    tile_bytes = basis.points * (basis.x_parts * channels + basis.parts * chunk) * dtype.itemsize

    def costs(boxes: Boxes) -> Callable[[int], tuple[int, float]]:
        tiles, pixels, count = basis.tiles(boxes.size), boxes.pixels, boxes.total
        analysis = analysis_cycles(problem, basis, boxes, channels)
        # The last boxes are not full, which spares their synthesis and half of their products' time.
        filled, penalty = all_tiles / (tiles * count), cache_penalty(tiles * tile_bytes)

        def cost(block: int) -> tuple[int, float]:
            block, blocks = min(block, problem.filters), ceil_div(problem.filters, block) * problem.groups
            product = basis.points * product_cycles(basis.parts * tiles, basis.parts * channels, block, dtype)
            cycles = overlapped(product * (1 + filled) / 2, stream_cycles(weight_bytes // blocks, weight_bytes))
            cycles += analysis + synthesis_cycles(problem, basis, tiles, pixels, block) * filled
            return count * blocks, cycles * penalty

        return cost

    choices = basis.boxes(problem.outputs, tiles_that_fit(problem, basis, channels))
    cycles, split = split_work(choices, list(panel_blocks(problem.filters, dtype)), costs)

    def emit() -> None:
        boxes, block, tasks, _ = split()
        transforms, tiles = basis.transforms(), basis.tiles(boxes.size)
        stages = Stages(
            new_analyser(problem, basis, transforms.of_x, boxes, channels, True),
            new_spectrum(problem, program.scratch, basis.points, basis.x_parts, tiles, channels),
            new_spectrum(problem, program.scratch, basis.points, basis.parts, tiles, chunk),
            transforms.to_y,
        )
        output = output_for(
            problem, boxes, min(chunk, block, problem.filters), boxes.pixels * chunk, problem.y_strides.channel != 1
        )
        weights, tallies = filter_spectra(problem, basis, transforms.of_w)
        arguments = problem.x, weights, output, tiling_of(problem, basis, boxes, block)
        program.step(kernel, tasks, *arguments, stages, cycles=cycles)
        emit_guard(problem, basis, tallies)

    return cycles, emit
