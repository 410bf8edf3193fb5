"""Plans boxes of outputs, and the windows of input that they read."""

import functools
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._core.enums import PaddingMode
from ..._core.tensors import Tensor
from ..._core.windows import Axis, ceil_div
from ..._primitives.product.copies import spread_out
from ..._primitives.product.costs import balanced, copy_cycles
from ..._simd import lanes
from .problems import Four, Problem, Strides

PADDING_MODES = PaddingMode.CONSTANT, PaddingMode.REFLECT, PaddingMode.SYMMETRIC, "edge", "wrap"
_LINE_CYCLES = 30  # to find a line of a window in the source, and pad it
_PLANE_CYCLES = 4  # to move on to the same line of the next channel


class Boxes(NamedTuple):
    """Outputs, cut into boxes of one size but for the last along each axis."""

    outputs: Four
    size: Four

    @property
    def total(self) -> int:
        return math.prod(map(ceil_div, self.outputs, self.size))

    @property
    def pixels(self) -> int:
        return math.prod(self.size)


def box_choices(outputs: Four, most: int, multiples: Four = (1, 1, 1, 1), least: int = 1) -> Iterator[Boxes]:
    """Boxes of whole rows where possible, from `most` cells down to about `least`. A cell is `multiples` outputs."""
    cells, last = list(map(ceil_div, outputs, multiples)), None
    limit = min(most, math.prod(cells))
    while not last or limit >= least:
        size, room = [1, 1, 1, 1], limit
        for axis in 3, 2, 1, 0:
            if room < cells[axis]:
                size[axis] = balanced(cells[axis], room)
                break
            size[axis], room = cells[axis], room // cells[axis]
        if size != last:
            yield Boxes(outputs, tuple(map(operator.mul, size, multiples)))
        last, limit = size, limit * 2 // 3


def compact_boxes(outputs: Four, height: int, width: int) -> Boxes:
    """Small boxes that lie close around a spot: so many lines of a plane, or as many outputs of a single line."""
    return Boxes(outputs, (1, 1, height, width) if 2 * outputs[2] >= height else (1, 1, 1, height * width))


def all_sums(offsets: Iterable[np.ndarray]) -> np.ndarray:
    """The sum of one offset along each axis, for every combination in row-major order."""
    return functools.reduce(np.add.outer, offsets, np.zeros(1, np.int64)).ravel()


class WindowAxis(NamedTuple):
    """Cell i of phase q holds the input first·stride - before + q·phase_step + i·step, `first` being the box's."""

    size: int
    stride: int
    before: int
    phases: int
    phase_step: int
    length: int
    step: int
    source_step: int
    # In the window, in elements: from one cell to the next, and from one output to the next.
    cell_step: int
    output_step: int


class Window(NamedTuple):
    axes: tuple[WindowAxis, ...]
    source_channel_step: int
    channel_step: int
    padding_mode: int


class _Cut(NamedTuple):
    phases: int
    length: int
    step: int
    output_step: int


@functools.lru_cache(4096)
def _cut(kernel: int, stride: int, dilation: int, box: int, adjacent: bool) -> _Cut:
    """The smallest arrangement of the inputs that `box` outputs read; with `adjacent`, outputs are a cell apart."""
    by_tap = _Cut(kernel, box, stride, 1)
    if kernel == 1:
        return by_tap
    unit = math.gcd(stride, dilation)
    period, reach = stride // unit, dilation // unit
    if adjacent:
        shared = _Cut(min(period, kernel), box + (kernel - 1) // period * reach, stride, 1)
    else:
        shared = _Cut(1, (box - 1) * period + (kernel - 1) * reach + 1, unit, period)
    return by_tap if by_tap.phases * box < shared.phases * shared.length else shared


class WindowPlan:
    """The window of a box, with `pitch` elements to a pixel, or as one plane per channel if that is None."""

    def __init__(
        self,
        axes: tuple[Axis, ...],
        box: Four,
        source: Strides,
        dtype: np.dtype,
        pitch: int | None,
        mode: PaddingMode | str | None = None,
    ) -> None:
        self._axes, self._source, self._dtype, self._pitch, self._mode = axes, source, dtype, pitch, mode
        adjacent = False, False, False, pitch is None
        self._cuts = [_cut(a.kernel, a.stride, a.dilation, size, flag) for a, size, flag in zip(axes, box, adjacent)]
        self._cells = [cut.phases * cut.length for cut in self._cuts]
        self.pixels = math.prod(self._cells)
        self.channel_step = spread_out(self.pixels + lanes(dtype), dtype) if pitch is None else 1

    @classmethod
    def of_x(cls, problem: Problem, box: Four, pitch: int | None) -> "WindowPlan":
        return cls(problem.axes, box, problem.x_strides, problem.dtype, pitch, problem.padding_mode)

    @classmethod
    def of_y(cls, problem: Problem, box: Four, pitch: int | None) -> "WindowPlan":
        axes = tuple(Axis(size, size) for size in problem.outputs)
        return cls(axes, box, problem.y_strides, problem.dtype, pitch)

    def with_pitch(self, pitch: int) -> "WindowPlan":
        """Of one that has a pitch. It is changed in place."""
        self._pitch = pitch
        return self

    def elements(self, channels: int) -> int:
        return channels * self.channel_step if self._pitch is None else self.pixels * self._pitch

    def scratch(self, problem: Problem, channels: int, spare_vectors: int = 1) -> Tensor:
        """A tile reads whole vectors, and drops what lies past the window's end."""
        return problem.program.scratch(self.elements(channels) + spare_vectors * lanes(self._dtype), self._dtype)

    def cycles(self, channels: int) -> float:
        length, along_width = self._cuts[3].length, self._source.pixel[3] * self._cuts[3].step
        if self._pitch is None:
            line = copy_cycles(channels, length, self._dtype, transposing=along_width > 2) + _PLANE_CYCLES * channels
        else:
            line = copy_cycles(length, channels, self._dtype, transposing=self._source.channel > 1)
        return self.pixels // length * (line + _LINE_CYCLES)

    @property
    def cell_steps(self) -> Four:
        (_, depth, height, width), pitch = self._cells, self._pitch or 1
        return pitch * width * height * depth, pitch * width * height, pitch * width, pitch

    @property
    def output_steps(self) -> Four:
        return tuple([cut.output_step * step for cut, step in zip(self._cuts, self.cell_steps)])

    def tap_cells(self, index: int, taps: Any) -> Any:
        axis, cut = self._axes[index], self._cuts[index]
        return taps % cut.phases * cut.length + taps // cut.phases * (cut.phases * axis.dilation // cut.step)

    @property
    def tap_steps(self) -> Four:
        """From one tap to the next along each axis, in a window of whole pixels."""
        return tuple([self.tap_cells(axis, 1) * step for axis, step in enumerate(self.cell_steps)])

    @property
    def tap_offsets(self) -> np.ndarray:
        """Where each tap of the box's first output lies."""
        along = enumerate(zip(self._axes, self.cell_steps))
        return all_sums(
            self.tap_cells(i, np.arange(axis.kernel)) * step for i, (axis, step) in along if axis.kernel > 1
        )

    @property
    def window(self) -> Window:
        axes = [
            WindowAxis(a.size, a.stride, a.before, phases, a.dilation, length, step, source, cell, cell * output)
            for a, (phases, length, step, output), source, cell in zip(
                self._axes, self._cuts, self._source.pixel, self.cell_steps
            )
        ]
        mode = PADDING_MODES.index(self._mode or PaddingMode.CONSTANT)
        return Window(tuple(axes), self._source.channel, self.channel_step, mode)
