"""A convolution as one plain matrix product, which reads the weights where they are and packs them as it goes.

The patch matrix of a 1×1 kernel is the input itself. For the filter gradient, any other is stored whole where it is
small.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ...._core.dispatch import Candidate, Recipe
from ...._core.tensors import Tensor
from ...._core.windows import Axis
from ...._primitives.map.cells import move
from ...._primitives.map.stores import TakeFinish
from ...._primitives.map.walks import Loop, loops_over, strides_of
from ...._primitives.padding.steps import padded
from ...._primitives.product.blocks import emit_blocks, multiply_blocks, plan_blocks
from ...._primitives.product.copies import Matrix, transposed
from ...._primitives.product.costs import MOST_ADDITIONS, stream_cycles
from ...._primitives.product.problems import Multiplication, product_over
from ...._primitives.product.sinks import Sink, with_shared_bias
from ...._primitives.product.tile import TILE_DEPTH
from ...._runtime.jit import Kernel
from ..problems import Correlation, FilterGradient, Filters, Problem, Strides

_MOST_PATCH_BYTES = 16 << 20

# Storing patches: cycles to start a run, and for each cell of one that is contiguous or is strided.
_RUN_CYCLES, _CELL_CYCLES, _STRIDED_CELL_CYCLES = 12, 0.1, 2
# Padding the input before that: cycles of a cell with channels last and first, and to start a row of the latter.
_PADDED_CYCLES, _PADDED_PLANAR_CYCLES, _PADDED_ROW_CYCLES = 0.2, 0.3, 30


class Patches(NamedTuple):
    matrix: Matrix  # pixels × depth; with channels first, of one sample
    cycles: float = 0
    fill: Callable[[], None] = lambda: None


class PatchSource(NamedTuple):
    """A way to come by the patch matrix, and why it cannot serve a problem."""

    patches: Callable[[Problem], Patches]
    refusal: Callable[[Problem], str | None]


def _taps_are_inner(w: Filters) -> bool:
    return w.taps > 1 and w.channel_step == w.taps * w.tap_step


def _as_matrix(data: Tensor, strides: Strides, channels: int) -> Matrix:
    """pixels × channels. Channels-first samples of one pixel count as channels last."""
    return Matrix(data, channels if strides.channel == 1 else 1, strides.channel)


def _is_dense(strides: Strides, sizes: tuple[int, ...], channels: int) -> bool:
    unit = channels if strides.channel == 1 else 1
    wanted = [channels * math.prod(sizes[1:]), *[unit * step for step in strides_of(sizes[1:])]]
    is_planar = strides.channel == math.prod(sizes[1:]) and strides.pixel[3] == 1
    steps_fit = all(size == 1 or step == want for size, step, want in zip(sizes, strides.pixel, wanted))
    return steps_fit and (is_planar or (strides.channel, strides.pixel[3]) == (1, channels))


def _is_not_pointwise(problem: Problem) -> str | None:
    is_pointwise = problem.w.taps == 1 and all(axis == Axis(axis.size, axis.size) for axis in problem.axes)
    if is_pointwise and problem.groups == 1 and _is_dense(problem.y_strides, problem.outputs, problem.filters):
        return None
    return "it needs a 1×1 kernel with no stride, padding or groups"


def _padding(problem: Problem) -> tuple[list[tuple[int, int]], list[int], int]:
    """The widths that some window reaches, the sizes with them, and the cells of a padded copy if one is needed."""
    widths = [(a.before, max((a.outputs - 1) * a.stride + a.span - a.before - a.size, 0)) for a in problem.axes]
    sizes = [axis.size + sum(pair) for axis, pair in zip(problem.axes, widths)]
    return widths, sizes, math.prod(sizes) * problem.channels * any(map(any, widths))


def _cannot_store(problem: Problem) -> str | None:
    cells = math.prod(problem.outputs) * problem.channels * problem.taps
    if problem.groups > 1 or (cells + _padding(problem)[2]) * problem.dtype.itemsize > _MOST_PATCH_BYTES:
        return "it needs one group, and a small patch matrix"
    return None if _is_not_pointwise(problem) else "the input is its own patch matrix"


def _stored_patches(problem: Problem) -> Patches:
    """For a problem as the user gave it, with all its taps."""
    axes, channels, is_last = problem.axes, problem.channels, problem.x_strides.channel == 1
    (widths, sizes, copied), depth = _padding(problem), channels * problem.taps
    cells = math.prod(problem.outputs) * depth
    patches, place = problem.program.tensor(cells, problem.dtype), 4 if is_last else 1

    def with_channels(by_axis: list, channel: object) -> list:
        return [*by_axis[:place], channel, *by_axis[place:]]

    steps = strides_of(with_channels(sizes, channels))
    channel = [(channels, steps.pop(place))]
    taps = [(axis.kernel, axis.dilation * step) for axis, step in zip(axes, steps)]
    sample, *pixels = [(axis.outputs, axis.stride * step) for axis, step in zip(axes, steps)]
    across = channel + taps if _taps_are_inner(problem.w) else taps + channel
    shape, reads = zip(sample, *(pixels + across if is_last else across + pixels))
    run, step = [(1, 1), *[(size, step) for size, step in zip(shape, reads) if size > 1]][-1]

    def fill() -> None:
        x = problem.x.reshape(with_channels([axis.size for axis in axes], channels))
        source = padded(x, with_channels(widths, (0, 0)), problem.padding_mode)
        move(source, patches, loops_over(shape, reads, strides_of(shape)))

    cycles = cells * (_RUN_CYCLES / run + (_STRIDED_CELL_CYCLES if step > 1 else _CELL_CYCLES))
    cycles += copied * (_PADDED_CYCLES if is_last else _PADDED_PLANAR_CYCLES + _PADDED_ROW_CYCLES / sizes[3])
    matrix = Matrix(patches, depth, 1) if is_last else Matrix(patches, 1, math.prod(problem.outputs[1:]))
    return Patches(matrix, cycles + stream_cycles(patches.nbytes, patches.nbytes), fill)


def _own_patches(problem: Problem) -> Patches:
    return Patches(_as_matrix(problem.x, problem.x_strides, problem.channels))


OWN_PATCHES = PatchSource(_own_patches, _is_not_pointwise)
STORED_PATCHES = PatchSource(_stored_patches, _cannot_store)


def _product(
    a: Matrix,
    b: Matrix,
    sink: Sink,
    shape: tuple[int, ...],
    is_constant: bool = False,
    take_finish: TakeFinish | None = None,
) -> Multiplication:
    """`shape` is (batch, rows, depth, columns). If `a` holds only one matrix, the whole batch shares it."""
    batch, rows, depth, columns = shape
    steps = rows * depth * (a.data.size > rows * depth), depth * columns
    product = product_over(a.data.program, [Loop(batch, steps)], rows, depth, columns)
    return Multiplication(a, b, sink, product, is_constant, take_finish)


def _pixels_are_evenly_spaced(problem: Problem) -> bool:
    return problem.x_strides.channel == problem.y_strides.channel == 1


def _forward(problem: Correlation, kernel: Kernel) -> list[Recipe]:
    (batch, *sizes), depth, w = problem.outputs, problem.channels, problem.w
    pixels, weights = _own_patches(problem).matrix, Matrix(w.data, w.channel_step, w.filter_step)
    if _pixels_are_evenly_spaced(problem):
        shape = 1, batch * math.prod(sizes), depth, problem.filters
        product = _product(pixels, weights, problem.sink, shape, problem.prepared, problem.take_finish)
        # With nothing to stage or to pack, it is all that the others could be.
        return [Recipe(0, partial(emit_blocks, product, kernel)) if problem.prepared else plan_blocks(product, kernel)]
    sink, shape = with_shared_bias(problem.sink), (batch, problem.filters, depth, math.prod(sizes))
    return [
        plan_blocks(_product(transposed(weights), transposed(pixels), sink, shape, False, problem.take_finish), kernel)
    ]


PLAIN_PRODUCT = Candidate(multiply_blocks, _forward, _is_not_pointwise)


def _gradient(problem: FilterGradient, patches: Patches) -> Recipe:
    dy = _as_matrix(problem.dy, problem.y_strides, problem.filters)
    pixels, depth, filters = math.prod(problem.outputs), problem.channels * problem.taps, problem.filters
    if problem.w.filter_step == 1:
        product = _product(transposed(patches.matrix), dy, problem.sink, (1, depth, pixels, filters))
    else:
        product = _product(transposed(dy), patches.matrix, problem.sink, (1, filters, pixels, depth))
    recipe = plan_blocks(product, multiply_blocks)

    def emit() -> None:
        patches.fill()
        recipe.emit()

    return Recipe(math.inf if pixels > TILE_DEPTH * MOST_ADDITIONS else patches.cycles + recipe.cycles, emit)


def gradient_product(source: PatchSource) -> Candidate[FilterGradient]:
    def refusal(problem: FilterGradient) -> str | None:
        is_one_matrix = problem.outputs[0] == 1 or _pixels_are_evenly_spaced(problem)
        return source.refusal(problem) if is_one_matrix else "it needs one sample, or channels last"

    return Candidate(multiply_blocks, lambda problem, kernel: [_gradient(problem, source.patches(problem))], refusal)
