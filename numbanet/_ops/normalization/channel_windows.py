"""Kernels that sum a window of neighbouring channels, and hand the sum to an elementwise formula."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._core.casts import CHUNK, fill_span
from ..._core.dispatch import Candidate, Key, perform, unrivalled
from ..._core.layouts import Layout
from ..._core.tensors import Tensor
from ..._core.windows import ceil_div
from ..._runtime.jit import Kernel, Out, kernel
from ..._simd import Pointer, Variable, Vector, fma, load, loop, minimum, store, traced
from ..._simd.runs import cover, filled, run_width

_SEGMENT_PIXELS = 1024  # a window of such segments stays in L1
_LINE_CELLS = 2048  # in the scratch lines, which stay in L1 too
_TASK_CELLS = 2 * CHUNK
_CELL_CYCLES = 2  # for a window's sum and the formula

Formula = Callable[
    ..., tuple[Vector, ...]
]  # (the window's sum, settings, an element of each input) -> one of each output


@dataclass(frozen=True)
class Variant:
    formula: Formula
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


class _Sums(NamedTuple):
    layout: Layout
    window: Window
    formula: Formula
    squares: bool
    operands: Operands
    outputs: tuple[Tensor, ...]


def _step(sums: _Sums, by: Kernel, length: int, segments: int, lines: int = 0, scratch: Tensor | None = None) -> None:
    x = sums.operands.summed
    rows = Rows(
        x.size // length, ceil_div(_TASK_CELLS * segments, length), length, segments, sums.layout.channels, lines
    )
    variant = Variant(sums.formula, sums.squares, run_width(length // segments, x.dtype))
    arguments = sums.operands, sums.outputs, scratch, rows, sums.window, variant
    x.program.step(by, ceil_div(rows.number, rows.per_task) * segments, *arguments, cycles=_CELL_CYCLES * x.size)


def _plane_steps(sums: _Sums, by: Kernel) -> None:
    _step(sums, by, sums.layout.pixels, ceil_div(sums.layout.pixels, _SEGMENT_PIXELS))


def _line_steps(sums: _Sums, by: Kernel) -> None:
    x, pitch = sums.operands.summed, sums.layout.channels + sum(sums.window)
    lines = ceil_div(_LINE_CELLS, pitch)
    _step(sums, by, sums.layout.channels, 1, lines, x.program.scratch(lines * pitch, x.dtype))


def _has_planes(sums: _Sums) -> str | None:
    """With one pixel the formats are the same, and only channels can fill a vector."""
    return None if sums.layout.channels_last or sums.layout.pixels == 1 else "a pixel's channels are not neighbours"


ACROSS_PLANES = Candidate(sum_channels_first, unrivalled(_plane_steps))
ALONG_LINES = Candidate(sum_channels_last, unrivalled(_line_steps), _has_planes)


def window_sums(
    key: Key, layout: Layout, window: Window, formula: Formula, operands: Operands, results: int, *, squares: bool
) -> tuple[Tensor, ...]:
    x = operands.summed
    outputs = tuple(x.program.tensor(x.shape, x.dtype) for _ in range(results))
    if x.size:
        window = Window(*[min(reach, layout.channels - 1) for reach in window])
        perform(key, _Sums(layout, window, formula, squares, operands, outputs))
    return outputs
