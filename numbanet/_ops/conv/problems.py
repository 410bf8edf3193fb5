"""What the algorithms are asked to do, on strided views with four axes: batch, depth, height and width."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..._core.casts import copy
from ..._core.dispatch import Recipe
from ..._core.enums import PaddingMode
from ..._core.layouts import Layout
from ..._core.program import Program
from ..._core.tensors import Tensor
from ..._core.windows import Axis, three_axes
from ..._primitives.map.stores import Finish, TakeFinish, no_finish
from ..._primitives.product.sinks import Sink
from ..._simd import lanes
from .geometry import Geometry

Four = tuple[int, ...]


class Strides(NamedTuple):
    pixel: Four
    channel: int


def strides_of(layout: Layout) -> Strides:
    depth, height, width = (1, 1, *layout.spatial)[-3:]
    pixels = depth * height * width
    unit, channel = (layout.channels, 1) if layout.channels_last else (1, pixels)
    return Strides((layout.channels * pixels, unit * height * width, unit * width, unit), channel)


def four_axes(batch: int, axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """A stride or a dilation that is never used becomes 1, since it could be large enough to overflow an offset."""
    used = [
        Axis(size, outputs, kernel, stride if outputs > 1 else 1, dilation if kernel > 1 else 1, before, after)
        for size, outputs, kernel, stride, dilation, before, after in axes
    ]
    return Axis(batch, batch), *three_axes(tuple(used))


class Filters(NamedTuple):
    """A view of weights. `taps` counts those that are stored, of which a problem may use some."""

    data: Any
    group_step: int
    filter_step: int
    channel_step: int
    tap_step: int
    taps: int

    def swapped(self) -> "Filters":
        """With filters and channels in each other's place, as the data gradient sees them."""
        return self._replace(filter_step=self.channel_step, channel_step=self.filter_step)


class ConvertingRecipe(Recipe):
    """One that converts the data as it reads it, and calls `Problem.convert` itself if it needs to."""


@dataclass(eq=False)
class Problem:
    """x ⋆ w = y, of which one is unknown. `channels` and `filters` count one group's."""

    x: Tensor
    x_strides: Strides
    y_strides: Strides
    w: Filters
    axes: tuple[Axis, ...]
    groups: int
    channels: int
    filters: int
    padding_mode: PaddingMode | str
    sink: Sink
    geometry: Geometry  # as the user gave it, which is what the limits of an algorithm are stated for
    # Set by `auto`: a recipe that mixes an output with its neighbours must then mend those that it spoils.
    is_guarded: bool = False
    is_exact: bool = False  # whether the data is whole numbers, whose sums `auto` must not blur
    # The data as it was given, if that is in another dtype than `x`, which then holds nothing until `convert`.
    unconverted: Tensor | None = None
    # These follow from the fields above.
    program: Program = field(init=False)
    dtype: np.dtype = field(init=False)
    lanes: int = field(init=False)
    outputs: Four = field(init=False)
    kernel: Four = field(init=False)
    taps: int = field(init=False)

    def __post_init__(self) -> None:
        self.program, self.dtype, self.lanes = self.x.program, self.x.dtype, lanes(self.x.dtype)
        _, self.outputs, self.kernel, *_ = zip(*self.axes)
        self.taps = math.prod(self.kernel)

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to sum."""
        x, y = self.geometry.x, self.geometry.y
        return 0 in (x.batch, x.channels, y.channels, *x.spatial, *y.spatial)

    @property
    def is_depthwise(self) -> bool:
        return self.channels == self.filters == 1

    def guarded(self) -> Self:
        return replace(self, is_guarded=True)

    def convert(self) -> None:
        if self.unconverted is not None:
            copy(self.unconverted, self.x)

    def flattened(self) -> Self:
        """Merge neighbouring axes that the kernel does not reach across into the width, for longer rows."""
        if self.kernel[3] > 1:
            return self
        axes, x_steps, y_steps = list(self.axes), self.x_strides.pixel, self.y_strides.pixel
        for index in (2, 1, 0):
            outer, width = axes[index], axes[3]
            if outer == Axis():
                continue
            plain = all(axis == Axis(axis.size, axis.size) for axis in (outer, width))
            if not (plain and all(steps[index] == steps[3] * width.size for steps in (x_steps, y_steps))):
                break
            axes[index], axes[3] = Axis(), Axis(outer.size * width.size, outer.size * width.size)
        return replace(self, axes=tuple(axes))


@dataclass(eq=False)
class Correlation(Problem):
    """y is unknown, and goes to `sink`. For the data gradient, `x` is dy and y is dx, under the forward `axes`."""

    # Whether the weights are known in advance, so that packing them is free.
    prepared: bool = False
    # The problem's tap t is stored tap order[first_tap + t]. Problems that share an order share their packed weights.
    order: np.ndarray = field(kw_only=True)
    first_tap: int = 0
    packed: dict[str, Tensor] = field(default_factory=dict)
    # Only for a problem that is all of y, and whose sums nothing else reads.
    take_finish: TakeFinish | None = None

    def guarded(self) -> Self:
        return replace(self, is_guarded=True, take_finish=None)

    def finish(self, run: int) -> Finish[Tensor]:
        """For a kernel that finishes every cell, `run` consecutive ones at a time. Short runs are left to a map."""
        return self.take_finish() if self.take_finish and run >= self.lanes else no_finish(self.sink.data)

    @property
    def stored_taps(self) -> np.ndarray:
        return np.asarray(self.order[self.first_tap : self.first_tap + self.taps], np.int64)


@dataclass(eq=False)
class FilterGradient(Problem):
    """w is unknown: `sink` takes it, laid out as `w` says."""

    dy: Tensor = field(kw_only=True)

    def groups_as_filters(self) -> Self:
        """A depthwise problem as one group, for a kernel that gives each filter an input of its own."""
        return replace(self, groups=1, filters=self.groups, w=self.w._replace(filter_step=self.w.group_step))
