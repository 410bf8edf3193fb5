"""Chooses the tiles, estimates their cost, and adds the steps."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ...._core.arrays import FLOAT64
from ...._core.dispatch import Estimate, Key, Recipe, offer_helpers, perform
from ...._core.enums import PaddingMode
from ...._core.tensors import Tensor
from ...._core.windows import Axis, ceil_div
from ...._primitives.fft.passes import factors, fast_length
from ...._primitives.product.costs import NOMINAL_CORES, best_split, stream_cycles
from ...._runtime.jit import Kernel
from ...._simd import TARGET, lanes
from ..marks import clear, new_marks
from ..problems import ConvertingRecipe, Correlation
from ..spectral.noise import TOLERANCES
from ..staging import dense_steps
from ..windows import Boxes
from .cells import Three, new_source
from .guard import TALLIES, Guard
from .kernels import Scratch, Spectra, Tiling, transform_filter
from .planes import LANES, Plane, matrix_elements, matrix_of, new_plane, size_multiples

TILE_RATIOS = 1.5, 2, 3, 4, 5, 6, 8, 12, 16, 24  # of a tile's side to the kernel's
_LEAST_SIDE = 8
# For each point of a line: one pass of a transform; the copies of one direction; a product; a twist.
_PASS_CYCLES, _COPY_CYCLES, _PRODUCT_CYCLES, _TWIST_CYCLES = 4, 18, 6, 4
# More for each direction, for the share of a task's memory that lies beyond each cache.
_MISS_CYCLES = {TARGET.cache_bytes: 7, 6 << 20: 80}
_REREADING_CYCLES = 20  # more for each channel and filter, where the guard has no digits to spare
_RUN_CYCLES = 45
_STRIDED_CYCLES = 3  # for each cell of a channel that lies among others
_TAPS_PER_RETRY, _MOST_RETRIES = 400, 4  # another attempt at a tile takes as long as a direct sum of so many taps
_FEW_PASSES, _LEAST_WASTE = 4, 1.25  # the latter for overlaps, runs and the wait for the last task

offer_helpers("transform", transform_filter)


def _boxes(problem: Correlation, size: Three) -> Boxes:
    return Boxes(problem.outputs, (1, *[side - taps + 1 for side, taps in zip(size, problem.kernel[1:])]))


def _spectra(problem: Correlation, plane: Plane[Tensor], cycles: float) -> Spectra[Tensor]:
    program, w, (_, *kernel) = problem.program, problem.w, problem.kernel
    filters, taps = problem.groups * problem.filters, problem.stored_taps
    data = program.tensor((filters, problem.channels, *plane.size), FLOAT64)
    spectra = Spectra(data, program.tensor((filters, TALLIES), FLOAT64), problem.channels, problem.filters)
    steps = dense_steps(problem.kernel, w.tap_step if taps[0] == 0 else -w.tap_step)  # the data gradient flips them
    source = new_source(w.data, [Axis(n, n) for n in kernel], steps[1:], w.channel_step, PaddingMode.CONSTANT)
    scratch = program.scratch(plane.columns, FLOAT64), program.scratch(matrix_elements(plane), FLOAT64)
    arguments = w.data.at(int(taps[0]) * w.tap_step), (w.group_step, w.filter_step), source, plane, spectra, *scratch
    program.step(transform_filter, filters, *arguments, cycles=cycles)
    return spectra


def _scratch(problem: Correlation, plane: Plane[Tensor]) -> Scratch[Tensor]:
    line, bands = 2 * LANES * plane.columns, plane.rows // LANES if problem.filters > 1 else 1
    sizes = plane.columns, problem.channels * matrix_elements(plane), bands * problem.channels * line, line
    run, matrices, lines, product = (problem.program.scratch(size, FLOAT64) for size in sizes)
    return Scratch(run, matrices, lines, product, problem.program.scratch(plane.columns, problem.dtype))


def _emit(problem: Correlation, kernel: Kernel, size: Three, cycles: float, filter_cycles: float) -> None:
    program, boxes, x_steps = problem.program, _boxes(problem, size), problem.x_strides
    x, plane = problem.x if problem.unconverted is None else problem.unconverted, new_plane(program, size)
    spectra = _spectra(problem, plane, filter_cycles)
    marked, marks, redo = boxes, new_marks(program, 1), None
    if problem.is_guarded:
        marked, marks, redo = perform(Key("conv_redo_boxes"), problem)
        clear(marks)
    of_window, of_output = (0.99 * share for share in TOLERANCES[problem.dtype])  # the rest is for rounding the result
    guard = Guard(
        problem.is_guarded,
        problem.is_exact,
        of_window,
        of_output,
        min(problem.taps // _TAPS_PER_RETRY, _MOST_RETRIES),
        problem.kernel[1:],
        program.scratch(math.prod(size) * problem.is_guarded + 2 * lanes(np.uint8), np.uint8),
        marks.data,
        marked.size,
        dense_steps(tuple(map(ceil_div, problem.outputs, marked.size)), problem.groups),
    )
    source = new_source(x, problem.axes[1:], x_steps.pixel[1:], x_steps.channel, problem.padding_mode)
    tiling, flag = Tiling(boxes, boxes.total, x_steps.pixel[0], problem.y_strides), program.new_flag() if redo else 0
    arguments = x, source, plane, spectra, tiling, problem.sink, guard, _scratch(problem, plane)
    program.step(kernel, problem.groups * boxes.total, *arguments, cycles=cycles, flag=flag)
    if redo:
        with program.only_if(flag):
            problem.convert()
            redo.emit()


def _recipe(problem: Correlation, kernel: Kernel, size: Three) -> Recipe:
    (lengths, columns), cells, channels, filters = matrix_of(size), math.prod(size), problem.channels, problem.filters
    points, tile_bytes = cells / (2 * LANES), cells * FLOAT64.itemsize
    held = tile_bytes * (channels * (1 + (filters > 1)) + channels * filters)
    passes = sum(len(factors(length) or ()) for length in (*lengths, columns))
    per_point: float = _PASS_CYCLES * passes + _COPY_CYCLES + _TWIST_CYCLES * (size[1] == 1)
    per_point += sum(cycles * max(1 - cache / held, 0) for cache, cycles in _MISS_CYCLES.items())
    per_pair = _PRODUCT_CYCLES + _REREADING_CYCLES * (problem.is_guarded and problem.dtype == FLOAT64)
    one_way = points * per_point + _RUN_CYCLES * cells / columns
    strided = channels * (problem.x_strides.pixel[3] > 1) + filters * (problem.y_strides.pixel[3] > 1)
    task = (channels + filters) * one_way + channels * filters * points * per_pair
    task += _STRIDED_CYCLES * strided * cells
    weight_bytes, tasks = problem.groups * filters * channels * tile_bytes, problem.groups * _boxes(problem, size).total
    cycles = best_split([size], lambda _: (tasks, task), NOMINAL_CORES)[1] + stream_cycles(weight_bytes, weight_bytes)
    filter_cycles = best_split([size], lambda _: (problem.groups * filters, channels * one_way), NOMINAL_CORES)[1]
    emit = partial(_emit, problem, kernel, size, cycles, filter_cycles)
    return ConvertingRecipe(cycles + filter_cycles * (not problem.prepared), emit, weight_bytes + held)


def _size(problem: Correlation, ratio: float) -> Three:
    """The smallest tile that covers the outputs as few times as one of `ratio` times the kernel's sides does."""
    size = []
    for outputs, taps, multiple in zip(problem.outputs[1:], problem.kernel[1:], size_multiples(problem.kernel[1:])):
        tiles = max(round(outputs / max((ratio - 1) * max(taps, _LEAST_SIDE), multiple - taps + 1)), 1)
        size.append(fast_length(ceil_div(outputs, tiles) + taps - 1, multiple) if multiple > 1 else 1)
    return tuple(size)


def _least_cycles(problem: Correlation) -> float:
    """As if a tile of a few passes covered a whole image."""
    cells = problem.groups * math.prod([outputs + taps - 1 for outputs, taps in zip(problem.outputs, problem.kernel)])
    one_way, channels, filters = _FEW_PASSES * _PASS_CYCLES + _COPY_CYCLES, problem.channels, problem.filters
    per_point = (channels + filters) * one_way + channels * filters * _PRODUCT_CYCLES
    return _LEAST_WASTE * per_point * cells / (2 * LANES)


def planar_recipes(ratios: Sequence[float], problem: Correlation, kernel: Kernel) -> list[Estimate]:
    """For tiles of about these `ratios` to the kernel."""

    def recipes() -> list[Recipe]:
        return [_recipe(problem, kernel, size) for size in sorted({_size(problem, ratio) for ratio in ratios})]

    return [Estimate(_least_cycles(problem), recipes)]
