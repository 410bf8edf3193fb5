"""A chain of one channelwise link, as a candidate for any call: for wide depthwise kernels, and for small groups."""

import math

from ...._core.arrays import FLOAT32
from ...._core.dispatch import Candidate, Recipe, offer_helpers
from ...._core.enums import PaddingMode
from ...._core.windows import Axis, ceil_div
from ...._primitives.map.views import View
from ...._primitives.product.copies import Matrix, copy_matrix
from ...._primitives.product.sinks import Sink, bias_vector
from ...._runtime.jit import Kernel, Out, kernel
from ...._simd import Pointer, lanes, loop, minimum, store, traced, when
from ..packing import GATHER_CYCLES
from ..problems import Correlation, Filters
from .links import CHANNELWISE_WIDTHS, HEADER, HIGH, LOW, Link, Source, Window, channelwise_link
from .splits import Layer
from .steps import Inputs, emit_chain
from .strips import run_chain

_VECTOR_CYCLES = 3  # beside its multiply-adds


@traced
def _pack(task: int, w: Filters, bias: Sink, filters: int, mixed: int, packed: Pointer) -> None:
    width = lanes(packed)
    first, rows = task * width, packed + HEADER + task * width * (w.taps * mixed + 1)
    for tap in loop(w.taps):
        terms = Matrix(w.data + first * w.filter_step + tap * w.tap_step, w.channel_step, w.filter_step)
        copy_matrix(terms, mixed, minimum(filters - first, width), rows + tap * mixed * width, width)
    store(rows + w.taps * mixed * width, bias_vector(bias, first, 0, filters - first))
    with when(task == 0):
        packed[LOW], packed[HIGH] = bias.low, bias.high


@kernel
def pack_channelwise(task: int, w: Filters, bias: Sink, filters: int, mixed: int, packed: Out) -> None:
    """As `links.packed` does. A task is a vector of filters."""
    _pack(task, w, bias, filters, mixed, packed)


offer_helpers("pack", pack_channelwise)


def _link(problem: Correlation) -> Link | None:
    _, _, kernel, stride, dilation, _, _ = zip(*problem.axes[2:])
    window, groups = Window(kernel, stride, None, dilation), problem.groups
    return channelwise_link(problem.channels * groups, problem.filters * groups, groups, window, problem.dtype)


def _refusal(problem: Correlation) -> str | None:
    if problem.groups == 1 or problem.dtype != FLOAT32 or problem.y_strides.channel != 1 or problem.axes[1] != Axis():
        return "it needs float32 images in groups, with their channels last"
    if problem.padding_mode is not PaddingMode.CONSTANT or problem.sink.scale != 1 or problem.sink.addend_scale != 0:
        return "it needs constant padding, and neither scale nor addend"
    link = _link(problem)
    if link and (link.mixed > 1 or problem.kernel[3] > CHANNELWISE_WIDTHS[0]):
        return None
    return "it needs a depthwise kernel that is 5 or 7 wide, or small groups and a kernel that is 3 wide"


def _recipes(problem: Correlation, kernel: Kernel) -> list[Recipe]:
    link, program, (batch, _, down, across) = _link(problem), problem.program, problem.axes
    assert link
    vectors = ceil_div(link.filters, problem.lanes)
    cycles = vectors * math.prod(problem.outputs) * (link.depth / 2 + _VECTOR_CYCLES)

    def emit() -> None:
        packed, sink = program.tensor(HEADER + vectors * problem.lanes * (link.depth + 1), problem.dtype), problem.sink
        known = sink.bias if sink.bias_kind else packed  # so that constant weights are packed in advance
        bias = sink._replace(data=known, addend=known, bias=known)
        program.step(pack_channelwise, vectors, problem.w, bias, link.filters, link.mixed, packed, cycles=packed.size)
        (by_sample, _, by_row, by_pixel), by_channel = problem.x_strides
        x = View(
            problem.x, (batch.size, down.size, across.size, link.channels), (by_sample, by_row, by_pixel, by_channel)
        )
        y = sink.data.at(0, (batch.size, down.outputs, across.outputs, link.filters))
        emit_chain(Inputs(packed, [x], [Source(0)]), [Layer(link, down, across)], y, problem.finish(link.filters))

    return [Recipe(cycles + (not problem.prepared) * vectors * link.depth * GATHER_CYCLES, emit)]


CHANNELWISE_CHAIN = Candidate(run_chain, _recipes, _refusal)
