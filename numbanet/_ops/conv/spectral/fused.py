"""The forward pass in a basis, with all its stages done on one box while that is in cache."""

from typing import Any, NamedTuple

from ...._core.dispatch import Recipe
from ...._core.windows import ceil_div, round_up
from ...._primitives.product.costs import (
    NOMINAL_CORES,
    best_split,
    cache_penalty,
    overlapped,
    panel_blocks,
    product_cycles,
    stream_cycles,
)
from ...._primitives.product.tasks import block_at, parts, split_task
from ...._primitives.product.tile import panel_width
from ...._runtime.jit import In, Kernel, Written, kernel
from ...._runtime.threads import CORES
from ..problems import Correlation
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


def fused_in(problem: Correlation, basis: Basis, kernel: Kernel) -> Recipe:
    program, dtype, channels = problem.program, problem.dtype, problem.channels
    weight_bytes, weight_cycles = weight_costs(problem, basis)
    chunk = min(round_up(problem.filters, panel_width(dtype)), FILTER_CHUNK)
    choices = basis.boxes(problem.outputs, tiles_that_fit(problem, basis, channels))
    analysis = {boxes: analysis_cycles(problem, basis, boxes, channels) for boxes in choices}

    def cost(split: tuple[Boxes, int]) -> tuple[int, float]:
        boxes, block = split[0], min(split[1], problem.filters)
        tiles, blocks = basis.tiles(boxes.size), ceil_div(problem.filters, block)
        held = basis.points * tiles * (basis.x_parts * channels + basis.parts * chunk) * dtype.itemsize
        product = basis.points * product_cycles(basis.parts * tiles, basis.parts * channels, block, dtype)
        reading = stream_cycles(weight_bytes // (blocks * problem.groups), weight_bytes)
        synthesis = synthesis_cycles(problem, basis, tiles, boxes.pixels, block)
        # The last boxes are not full, which spares their synthesis and half of their products' time.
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
        output = output_for(
            problem, boxes, min(chunk, block, problem.filters), boxes.pixels * chunk, problem.y_strides.channel != 1
        )
        weights, tallies = filter_spectra(problem, basis, transforms.of_w)
        arguments = problem.x, weights, output, tiling_of(problem, basis, boxes, block)
        program.step(kernel, cost((boxes, block))[0], *arguments, stages, cycles=cycles)
        emit_guard(problem, basis, tallies)

    return Recipe(cycles + weight_cycles + guard_cycles(problem, basis), emit, weight_bytes)
