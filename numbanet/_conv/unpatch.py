"""The data gradient from that of the patch matrix, which is one plain product: each cell of dx sums its copies."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._core.windows import ceil_div
from .._matmul.copies import Matrix, copy_matrix, corner, transposed, zero_matrix
from .._matmul.costs import Recipe, balanced, stream_cycles
from .._matmul.sinks import Sink, plain_sink, sink_at
from .._matmul.tasks import block_at, parts, split_task
from .._runtime.jit import Out, Written, kernel
from .._runtime.threads import CORES
from .._simd import Pointer, lanes, load, loop, store, traced
from .problems import Correlation, Strides
from .products import MOST_PATCH_BYTES, as_matrix, product, taps_are_inner, weight_matrix
from .staging import write_box

_BLOCK_BYTES = 16 << 10


class Unpatching(NamedTuple):
    """A task is a sample and a block of its channels."""

    patches: Matrix  # pixels of dy × channels, for the first tap of the first sample
    sample_step: int
    tap_step: int
    taps: int
    targets: Any  # for each tap and pixel of dy, the pixel of dx that it reads; `pixels` if that is padding
    outputs: int
    pixels: int
    channels: int
    block: int
    strides: Strides


@traced
def _add_rows(rows: Pointer, count: int, targets: Pointer, sums: Pointer, pitch: int) -> None:
    for row in loop(count):
        total = sums + targets[row] * pitch
        for i in loop(0, pitch, lanes(sums)):
            store(total + i, load(total + i) + load(rows + row * pitch + i))


@kernel
def sum_patches(task: int, plan: Unpatching, sink: Written[Sink], rows: Out, sums: Out) -> None:
    sample, index = split_task(task, parts(plan.channels, plan.block))
    first, count = block_at(index, plan.block, plan.channels)
    pitch = count + -count % lanes(sums)
    zero_matrix(plan.pixels + 1, pitch, sums, pitch)
    for tap in range(plan.taps):
        source = corner(plan.patches, sample * plan.sample_step + tap * plan.tap_step, 0, first)
        copy_matrix(source, plan.outputs, count, rows, pitch)
        _add_rows(rows, plan.outputs, plan.targets + tap * plan.outputs, sums, pitch)
    place = sink_at(sink, sample * plan.strides.pixel[0] + first * plan.strides.channel, first)
    write_box(sums, Strides((0, 0, 0, pitch), 1), (1, 1, 1, plan.pixels), count, place, plan.strides)


def _targets(problem: Correlation) -> np.ndarray:
    axes = problem.axes[1:]
    grid = np.indices([axis.kernel for axis in axes] + [axis.outputs for axis in axes])
    cells = [tap * a.dilation + output * a.stride - a.before for a, tap, output in zip(axes, grid, grid[3:])]
    sizes = [axis.size for axis in axes]
    is_inside = np.all([(cell >= 0) & (cell < size) for cell, size in zip(cells, sizes)], axis=0)
    return np.where(is_inside, np.ravel_multi_index(cells, sizes, mode="clip"), math.prod(sizes))


def through_patches(problem: Correlation) -> Iterator[Recipe]:
    program, dtype, channels, taps = problem.program, problem.dtype, problem.filters, problem.taps
    w = problem.w.swapped()  # as the forward pass sees them
    (batch, *_), outputs = problem.outputs, math.prod(problem.outputs[1:])
    pixels, columns = math.prod(axis.size for axis in problem.axes[1:]), channels * taps
    held = max(batch * outputs * columns, (pixels + outputs * taps) * problem.lanes) * dtype.itemsize
    if problem.groups > 1 or held > MOST_PATCH_BYTES:
        return
    patches = program.tensor(batch * outputs * columns, dtype)
    dy, weights = as_matrix(problem.x, problem.x_strides, problem.channels), transposed(weight_matrix(w))
    by_channel, by_tap = (taps, 1) if taps_are_inner(w) else (1, channels)
    if problem.x_strides.channel == 1:
        shape, by_pixel, by_column = (1, batch * outputs, problem.channels, columns), columns, 1
        recipe = product(dy, weights, plain_sink(patches), shape, is_constant=problem.prepared)
    else:
        shape, by_pixel, by_column = (batch, columns, problem.channels, outputs), 1, outputs
        recipe = product(transposed(weights), transposed(dy), plain_sink(patches), shape)
    cycles = patches.size * (0.5 if by_channel * by_column == 1 else 1 if by_pixel == 1 else 2)
    cycles += 2 * stream_cycles(patches.nbytes, patches.nbytes) + batch * pixels * channels * 0.7

    def emit() -> None:
        recipe.emit()
        widest = min(_BLOCK_BYTES // (pixels * dtype.itemsize), batch * channels // CORES)
        block = balanced(channels, max(widest, 2 * problem.lanes), problem.lanes)
        source = Matrix(patches, by_pixel, by_channel * by_column), outputs * columns, by_tap * by_column, taps
        targets = program.constant(_targets(problem), np.int64)
        plan = Unpatching(*source, targets, outputs, pixels, channels, block, problem.y_strides)
        scratch = [program.scratch((count + 1, block), dtype) for count in (outputs, pixels)]
        program.step(sum_patches, batch * ceil_div(channels, block), plan, problem.sink, *scratch, cycles=cycles)

    yield Recipe(recipe.cycles + cycles, emit)
