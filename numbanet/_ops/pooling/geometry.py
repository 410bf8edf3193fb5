"""Reads a pooling problem, and works out which cells of the data each window holds."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._core.enums import PoolingMode, PoolMode, RoundMode
from ..._core.layouts import Layout, read_layout
from ..._core.options import read_enum, read_flag
from ..._core.sizes import Shape, are_equal, is_below
from ..._core.windows import Axis, ceil_div, read_axes, three_axes
from ..._runtime.memory import require_memory
from .folds import Fold

Mode = PoolingMode | PoolMode
MODES = (*PoolingMode, *PoolMode)
MAX_MODES = (PoolingMode.MAX, PoolingMode.MAX_DETERMINISTIC, PoolMode.MAX_POOLING)
TABLE_BYTES = 64  # for each entry of a table, with NumPy's intermediates


def read_mode(mode: Any) -> Mode:
    return read_enum("mode", mode, PoolingMode, PoolMode, also={"average": PoolingMode.AVERAGE_COUNT_EXCLUDE_PADDING})


class Windows(NamedTuple):
    """For each output along one axis: its first cell of data, how many it has, and what an average divides by."""

    first: np.ndarray
    cells: np.ndarray
    divisor: np.ndarray


def _clip_windows(axis: Axis, count_padding: bool) -> Windows:
    require_memory(TABLE_BYTES * axis.outputs, f"a table of {axis.outputs:,} windows")
    start = np.arange(axis.outputs) * axis.stride - axis.before

    def taps_before(position: int) -> np.ndarray:
        return np.clip(-((start - position) // axis.dilation), 0, axis.kernel)

    skipped = taps_before(0)
    count = taps_before(axis.size) - skipped
    divisor = taps_before(axis.size + axis.after) if count_padding else count
    return Windows(start + skipped * axis.dilation, count, divisor)


def _no_data(axis: Axis, number: int, window: int) -> ValueError:
    return ValueError(
        f"window {window} along spatial axis {number} holds no data: the axis has {axis.size} "
        f"cells, with kernel {axis.kernel}, dilation {axis.dilation} and padding {axis.before, axis.after}"
    )


@dataclass(frozen=True)
class Pooling:
    """One problem, lifted to depth, height and width. It describes the forward pass and serves the gradient too."""

    layout: Layout
    out_shape: Shape
    mode: Mode
    fold: Fold
    axes: tuple[Axis, ...]

    @cached_property
    def windows(self) -> tuple[Windows, ...]:
        """For planners only: a rule builds no tables."""
        count_padding = self.mode is PoolingMode.AVERAGE_COUNT_INCLUDE_PADDING
        return tuple(_clip_windows(axis, count_padding) for axis in self.axes)

    def require_data(self) -> None:
        """Only the tables show whether a dilated window steps over all the data."""
        for number, (axis, along) in enumerate(zip(self.axes, self.windows), self.layout.rank - 3):
            if not along.cells.all():
                raise _no_data(axis, number, int(along.cells.argmin()))

    @property
    def outputs(self) -> int:
        return math.prod(axis.outputs for axis in self.axes)

    @property
    def taps(self) -> int:
        """The most cells of data in a window."""
        return math.prod(int(windows.cells.max()) for windows in self.windows)

    @property
    def position_dtype(self) -> np.dtype:
        return np.dtype(np.int32 if self.layout.pixels < np.iinfo(np.int32).max else np.int64)

    @property
    def is_global(self) -> bool:
        """Whether there is one window, which is exactly the data."""
        return all(
            axis.outputs == 1 and windows.cells[0] == windows.divisor[0] == axis.size
            for axis, windows in zip(self.axes, self.windows)
        )


def read_pooling(
    shape: Shape,
    *,
    kernel: Any,
    mode: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    round_mode: Any,
    data_format: Any,
    propagate_nan: Any,
) -> Pooling:
    layout, mode = read_layout("x", shape, data_format, refuse_three_axes=True), read_mode(mode)
    maximum = Fold.MAX if read_flag("propagate_nan", propagate_nan) else Fold.MAX_OF_NUMBERS
    ceil = read_enum("round_mode", round_mode, RoundMode) is RoundMode.CEIL
    axes = read_axes(layout.spatial, kernel, kernel if stride is None else stride, padding, dilation, ceil=ceil)
    for number, axis in enumerate(axes):
        if are_equal(axis.size, 0) or is_below(axis.span - 1, axis.before):
            raise _no_data(axis, number, 0)
        if is_below(first_beyond := ceil_div(axis.size + axis.before, axis.stride), axis.outputs):
            raise _no_data(axis, number, first_beyond)
    out_shape = layout._replace(spatial=tuple(axis.outputs for axis in axes)).shape
    return Pooling(layout, out_shape, mode, maximum if mode in MAX_MODES else Fold.SUM, three_axes(axes))
