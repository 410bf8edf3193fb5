"""The implicit product on words of four channels. Its problems have an `IntegerSink`, and their panels ready."""

from functools import partial

import numpy as np

from ...._core.casts import fill_span
from ...._core.dispatch import Candidate, Recipe
from ...._core.enums import PaddingMode
from ...._core.tensors import Tensor
from ...._core.windows import ceil_div
from ...._primitives.product.integers.tile import left_zero_point, multiply_channels
from ...._primitives.product.integers.words import WORD_BYTES
from ...._primitives.product.sinks import AnySink, IntegerSink
from ...._primitives.product.tile import Left, multiply
from ...._runtime.jit import In, Kernel, Out, Written, kernel
from ...._simd import Pointer, Variable, minimum, reinterpret, traced, when, where
from ..problems import Correlation, Four
from ..staging import Box, Output, list_offsets, place_of, visit_window, volume
from ..windows import Boxes, Window, all_sums
from .implicit import Blocking, Runs, begin_task, product_recipe, runs_of

_DEPTHWISE_TAP_STEPS = 2  # of the tile on words, in the time of one tap


def _is_depthwise(sink: AnySink) -> bool:
    return isinstance(sink, IntegerSink) and sink.micro_kernel is multiply_channels


@traced
def _pad(window: Window, first: Four, cells: Pointer, sink: AnySink) -> None:
    """Staging has left zeros where the zero point belongs."""
    assert isinstance(sink, IntegerSink)
    word, cursor = (left_zero_point(sink) & 0xFF) * 0x01010101, Variable(reinterpret(cells, np.int32))

    def fill(count: int, start: Pointer | None = None) -> None:
        if start is None:
            fill_span(cursor.value, count * window.axes[3].cell_step, word)
        cursor.value += count * window.axes[3].cell_step

    with when(word != 0):
        visit_window(window, cells, first, fill)


@traced
def _left_of(inputs: Pointer, filter: int, blocking: Blocking, sink: AnySink) -> Pointer:
    """A depthwise micro-kernel counts channels from the result's first, but the window begins with its group's."""
    return inputs - (filter - filter % blocking.filters) // WORD_BYTES if _is_depthwise(sink) else inputs


@traced
def _sink_of(output: Output, box: Box, filter: int, inner_lines: tuple[int, int]) -> IntegerSink:
    """Outside `inner_lines`, the first or the last run of an output is padding. After a ReLU, that is zeros."""
    sink: AnySink = place_of(output.sink, output.strides, box, filter)
    assert isinstance(sink, IntegerSink)
    lines = inner_lines[0] - box.first[2], box.first[2] + box.size[2] - inner_lines[1]
    width = where(left_zero_point(sink) == 0, box.size[3], 0)
    leading, trailing = (minimum(count, box.size[2]) * width for count in lines)
    return sink._replace(blank_rows=(leading, trailing))


@kernel
def integer_gemm(
    task: int,
    x: In,
    panels: In,
    output: Written[Output],
    blocking: Blocking,
    window: Out,
    runs: Runs,
    rows: Out,
    inner_lines: tuple[int, int],
) -> None:
    box, filter, inputs, weights = begin_task(task, x, panels, blocking, window)
    if not blocking.in_place:
        _pad(blocking.window, box.first, window, output.sink)
    pixels = volume(box.size)
    list_offsets(box.size, blocking.pixel_steps, rows)
    list_offsets(box.size, output.strides.pixel, rows + pixels)
    start = _left_of(inputs, filter, blocking, output.sink)
    patches = Left(start, rows, pixels, runs.offsets, runs.total, runs.length, None)
    multiply(patches, weights, _sink_of(output, box, filter, inner_lines), rows + pixels)


def _tables(problem: Correlation, boxes: Boxes, tap_steps: Four) -> tuple[Runs, Tensor, tuple[int, int]]:
    if _is_depthwise(problem.sink):
        taps = all_sums(np.arange(size) * step for size, step in zip(problem.kernel, tap_steps))
        runs = Runs(problem.program.constant(taps, np.int64), len(taps), 1)
    else:
        runs = runs_of(problem, tap_steps)
    height, inner_lines = problem.axes[2], (0, problem.outputs[2])
    if problem.padding_mode is PaddingMode.CONSTANT and runs.total > 1:
        ends = height.before, height.before + height.size - height.span + 1
        inner_lines = ceil_div(ends[0], height.stride), ceil_div(ends[1], height.stride)
    return runs, problem.program.scratch(2 * boxes.pixels, np.int64), inner_lines


def _recipes(problem: Correlation, kernel: Kernel) -> list[Recipe]:
    slowdown = _DEPTHWISE_TAP_STEPS / problem.channels if _is_depthwise(problem.sink) else 1
    return [product_recipe(problem, kernel, partial(_tables, problem), slowdown)]


INTEGER_PRODUCT = Candidate(integer_gemm, _recipes)
