"""Kernels that sum a window of neighbouring channels, and hand the sum to an elementwise formula."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from .._core.casts import CHUNK, fill_span
from .._core.layouts import Layout
from .._core.tensors import Tensor
from .._core.windows import ceil_div
from .._runtime.jit import Out, kernel
from .._simd import Pointer, Variable, Vector, fma, load, loop, minimum, store, traced
from .._simd.runs import cover, filled, run_width

_SEGMENT_PIXELS = 1024  # a window of such segments stays in L1
_LINE_CELLS = 2048


@dataclass(frozen=True)
class Variant:
    formula: Any  # (the window's sum, settings, an element of each input) -> an element of each output
    squares: bool
    width: int


class Window(NamedTuple):
    before: Any
    after: Any


class Rows(NamedTuple):
    """With channels first a row is one channel of one sample. With channels last it is one pixel."""

    number: Any
    per_task: Any
    length: Any
    segments: Any
    channels: Any
    lines: Any  # rows that the scratch memory holds


class Operands(NamedTuple):
    summed: Any
    inputs: Any
    settings: Any


def _finish(cells: Pointer, count: Any, step: Any, offset: Any, operands: Operands, outputs: Any, v: Variant) -> None:
    total = Variable(filled(0, cells, v.width))
    for tap in loop(count):
        value: Vector = load(cells + tap * step, width=v.width)
        total.value = fma(value, value, total.value) if v.squares else total.value + value
    values = [load(array + offset, width=v.width) for array in operands.inputs]
    for output, result in zip(outputs, v.formula(total.value, operands.settings, *values)):
        store(output + offset, result)


@traced
def _across_planes(task: Any, operands: Operands, outputs: Any, rows: Rows, window: Window, v: Variant) -> None:
    top, segment = task // rows.segments * rows.per_task, task % rows.segments
    left, right = ((segment + side) * rows.length // rows.segments for side in (0, 1))
    for row in loop(top, minimum(top + rows.per_task, rows.number)):
        channel = row % rows.channels
        before, after = minimum(window.before, channel), minimum(window.after, rows.channels - 1 - channel)
        for i in cover(right - left, v.width):
            offset = row * rows.length + left + i
            cells = operands.summed + (offset - before * rows.length)
            _finish(cells, before + after + 1, rows.length, offset, operands, outputs, v)


@kernel
def sum_channels_first(
    task: int, operands: Operands, outputs: Out, lines: None, rows: Rows, window: Window, variant: Variant
) -> None:
    _across_planes(task, operands, outputs, rows, window, variant)


@traced
def _along_lines(
    task: Any, operands: Operands, outputs: Any, lines: Pointer, rows: Rows, window: Window, v: Variant
) -> None:
    """Pixels are copied between margins of zeros, several before any is read, so that no load waits for a store."""
    top, pitch = task * rows.per_task, rows.length + window.before + window.after
    bottom = minimum(top + rows.per_task, rows.number)
    fill_span(lines, rows.lines * pitch, 0)
    for group in loop(top, bottom, rows.lines):
        count = minimum(bottom - group, rows.lines)
        for line in loop(count):
            for i in cover(rows.length, v.width):
                cells = load(operands.summed + (group + line) * rows.length + i, width=v.width)
                store(lines + line * pitch + window.before + i, cells)
        for line in loop(count):
            for i in cover(rows.length, v.width):
                offset = (group + line) * rows.length + i
                _finish(lines + line * pitch + i, pitch - rows.length + 1, 1, offset, operands, outputs, v)


@kernel
def sum_channels_last(
    task: int, operands: Operands, outputs: Out, lines: Out, rows: Rows, window: Window, variant: Variant
) -> None:
    _along_lines(task, operands, outputs, lines, rows, window, variant)


def plan_window_sums(
    kernel: Any, layout: Layout, window: Window, formula: Any, operands: Operands, results: int, *, squares: bool
) -> tuple[Tensor, ...]:
    x, channels = operands.summed, layout.channels
    outputs = tuple(x.program.tensor(x.shape, x.dtype) for _ in range(results))
    if x.size == 0:
        return outputs
    window = Window(*[min(reach, channels - 1) for reach in window])
    if kernel is sum_channels_last:
        length, segments, lines = channels, 1, ceil_div(_LINE_CELLS, channels + sum(window))
        scratch = x.program.scratch(lines * (channels + sum(window)), x.dtype)
    else:
        length, segments, lines, scratch = layout.pixels, ceil_div(layout.pixels, _SEGMENT_PIXELS), 0, None
    rows = Rows(x.size // length, ceil_div(2 * CHUNK * segments, length), length, segments, channels, lines)
    variant = Variant(formula, squares, run_width(length // segments, x.dtype))
    tasks = ceil_div(rows.number, rows.per_task) * segments
    x.program.step(kernel, tasks, operands, outputs, scratch, rows, window, variant, cycles=2 * x.size)
    return outputs
