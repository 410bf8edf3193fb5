"""A convolution as one plain matrix product, which reads the weights where they are and packs them as it goes.

The patch matrix of a 1×1 kernel is the input itself. Any other is stored whole, and so only where it is small: that is
where there are few pixels for each weight, and a pass that packs the weights beforehand would cost the most.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from .._core.tensors import Tensor
from .._core.windows import Axis
from .._matmul.blocks import Product, multiply_blocks, plan_blocks
from .._matmul.copies import Matrix, transposed
from .._matmul.costs import MOST_ADDITIONS, Recipe, stream_cycles
from .._matmul.sinks import Sink, plain_sink, with_shared_bias
from .._matmul.tile import TILE_DEPTH
from .._tensor.maps import move
from .._tensor.padding import padded
from .._tensor.walks import loops_over, strides_of
from .filter_shares import MOST_PARTIAL_BYTES, PLANNED_CORES, emit_partials_sum
from .problems import Correlation, FilterGradient, Filters, Problem, Strides

MOST_PATCH_BYTES = 16 << 20


class Patches(NamedTuple):
    matrix: Matrix  # pixels × depth; with channels first, of one sample
    cycles: float = 0
    fill: Callable[[], None] = lambda: None


def taps_are_inner(w: Filters) -> bool:
    return w.taps > 1 and w.channel_step == w.taps * w.tap_step


def weight_matrix(w: Filters) -> Matrix:
    """depth × filters, the depth running over taps and channels in the order in which they are stored."""
    return Matrix(w.data, w.tap_step if taps_are_inner(w) else w.channel_step, w.filter_step)


def as_matrix(data: Tensor, strides: Strides, channels: int) -> Matrix:
    """pixels × channels. Channels-first samples of one pixel count as channels last."""
    return Matrix(data, channels if strides.channel == 1 else 1, strides.channel)


def _is_dense(strides: Strides, sizes: tuple[int, ...], channels: int) -> bool:
    unit = channels if strides.channel == 1 else 1
    wanted = [channels * math.prod(sizes[1:]), *[unit * step for step in strides_of(sizes[1:])]]
    is_planar = strides.channel == math.prod(sizes[1:]) and strides.pixel[3] == 1
    steps_fit = all(size == 1 or step == want for size, step, want in zip(sizes, strides.pixel, wanted))
    return steps_fit and (is_planar or (strides.channel, strides.pixel[3]) == (1, channels))


def own_patches(problem: Problem) -> Iterator[Patches]:
    is_pointwise = problem.w.taps == 1 and all(axis == Axis(axis.size, axis.size) for axis in problem.axes)
    if is_pointwise and problem.groups == 1 and _is_dense(problem.y_strides, problem.outputs, problem.filters):
        yield Patches(as_matrix(problem.x, problem.x_strides, problem.channels))


def stored_patches(problem: Problem) -> Iterator[Patches]:
    """For a problem as the user gave it, with all its taps."""
    axes, channels, is_last = problem.axes, problem.channels, problem.x_strides.channel == 1
    widths = [(a.before, max((a.outputs - 1) * a.stride + a.span - a.before - a.size, 0)) for a in axes]
    sizes, depth = [axis.size + sum(pair) for axis, pair in zip(axes, widths)], channels * problem.taps
    cells, copied = math.prod(problem.outputs) * depth, math.prod(sizes) * channels * any(map(any, widths))
    if problem.groups > 1 or (cells + copied) * problem.dtype.itemsize > MOST_PATCH_BYTES or any(own_patches(problem)):
        return
    patches, place = problem.program.tensor(cells, problem.dtype), 4 if is_last else 1

    def with_channels(by_axis: list, channel: object) -> list:
        return [*by_axis[:place], channel, *by_axis[place:]]

    steps = strides_of(with_channels(sizes, channels))
    channel = [(channels, steps.pop(place))]
    taps = [(axis.kernel, axis.dilation * step) for axis, step in zip(axes, steps)]
    sample, *pixels = [(axis.outputs, axis.stride * step) for axis, step in zip(axes, steps)]
    across = channel + taps if taps_are_inner(problem.w) else taps + channel
    shape, reads = zip(sample, *(pixels + across if is_last else across + pixels))
    run, step = [(1, 1), *[(size, step) for size, step in zip(shape, reads) if size > 1]][-1]

    def fill() -> None:
        x = problem.x.reshape(with_channels([axis.size for axis in axes], channels))
        source = padded(x, with_channels(widths, (0, 0)), problem.padding_mode)
        move(source, patches, loops_over(shape, reads, strides_of(shape)))

    cycles = cells * (12 / run + (2 if step > 1 else 0.1)) + copied * (0.2 if is_last else 0.3 + 30 / sizes[3])
    matrix = Matrix(patches, depth, 1) if is_last else Matrix(patches, 1, math.prod(problem.outputs[1:]))
    yield Patches(matrix, cycles + stream_cycles(patches.nbytes, patches.nbytes), fill)


def product(a: Matrix, b: Matrix, sink: Sink, shape: tuple[int, ...], *, is_constant: bool = False) -> Recipe:
    """`shape` is (batch, rows, depth, columns). If `a` holds only one matrix, the whole batch shares it."""
    a_step = a.data.size > shape[1] * shape[2]
    pairs = a.data.program.constant(np.arange(shape[0])[:, None] * [a_step, 1], np.int64)
    return plan_blocks(multiply_blocks, a, b, sink, Product(shape[0], pairs, *shape[1:]), is_constant)


def _after(patches: Patches, recipe: Recipe) -> Recipe:
    def emit() -> None:
        patches.fill()
        recipe.emit()

    return Recipe(patches.cycles + recipe.cycles, emit)


def _pixels_are_evenly_spaced(problem: Problem) -> bool:
    return problem.x_strides.channel == problem.y_strides.channel == 1


def as_product(problem: Correlation, patches: Patches) -> Recipe:
    (batch, *sizes), depth, w = problem.outputs, problem.channels * problem.taps, weight_matrix(problem.w)
    if _pixels_are_evenly_spaced(problem):
        shape = 1, batch * math.prod(sizes), depth, problem.filters
        return _after(patches, product(patches.matrix, w, problem.sink, shape, is_constant=problem.prepared))
    sink = with_shared_bias(problem.sink)
    shape = batch, problem.filters, depth, math.prod(sizes)
    return _after(patches, product(transposed(w), transposed(patches.matrix), sink, shape))


def _gradient(problem: FilterGradient, patches: Patches, sink: Sink, runs: int) -> Recipe:
    """A product for each of `runs` equal parts of the pixels."""
    dy = as_matrix(problem.dy, problem.y_strides, problem.filters)
    pixels, depth, filters = math.prod(problem.outputs) // runs, problem.channels * problem.taps, problem.filters
    if pixels > TILE_DEPTH * MOST_ADDITIONS:
        patches = patches._replace(cycles=math.inf)
    if problem.w.filter_step == 1:
        return _after(patches, product(transposed(patches.matrix), dy, sink, (runs, depth, pixels, filters)))
    return _after(patches, product(transposed(dy), patches.matrix, sink, (runs, filters, pixels, depth)))


def gradient_as_product(problem: FilterGradient, ways: Iterable[Patches]) -> Iterator[Recipe]:
    if problem.outputs[0] == 1 or _pixels_are_evenly_spaced(problem):
        yield from (_gradient(problem, patches, problem.sink, 1) for patches in ways)


def gradient_as_partial_products(problem: FilterGradient) -> Iterator[Recipe]:
    """For many pixels and few weights: each core reads only its own pixels."""
    runs, pixels, dw = problem.outputs[0], math.prod(problem.outputs), problem.w.data
    if _pixels_are_evenly_spaced(problem):
        most = min(2 * PLANNED_CORES, max(pixels // TILE_DEPTH, 1))
        runs = max(count for count in range(1, most + 1) if pixels % count == 0)
    if runs == 1 or runs * dw.nbytes > MOST_PARTIAL_BYTES:
        return
    partials = problem.program.tensor((runs, dw.size), dw.dtype)
    for patches in chain(own_patches(problem), stored_patches(problem)):
        products = _gradient(problem, patches, plain_sink(partials), runs)

        def emit(products: Recipe = products) -> None:
            products.emit()
            emit_partials_sum(partials, problem.sink)

        yield Recipe(products.cycles + 2 * stream_cycles(partials.nbytes, partials.nbytes), emit)
