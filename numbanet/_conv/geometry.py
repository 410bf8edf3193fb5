"""The shape of a convolution: one description, of the forward pass, serves all three directions."""

import math
from dataclasses import dataclass
from typing import Any

from .._core.enums import DataFormat, FilterFormat
from .._core.layouts import Layout, read_layout
from .._core.options import read_enum, read_integer
from .._core.windows import Axis, read_axes
from .._tensor.padding_modes import read_padding_mode


@dataclass(frozen=True)
class FilterShape:
    format: FilterFormat
    outputs: int
    inputs: int  # per group
    kernel: tuple[int, ...]

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def steps(self) -> tuple[int, int, int]:
        """From one output channel to the next, one input channel, and one tap."""
        if self.format is FilterFormat.HWIO:
            return 1, self.outputs, self.outputs * self.inputs
        if self.format is FilterFormat.OIHW:
            return self.inputs * self.taps, self.taps, 1
        return self.inputs * self.taps, 1, self.inputs


@dataclass(frozen=True)
class Geometry:
    x: Layout
    w: FilterShape
    axes: tuple[Axis, ...]
    groups: int
    padding_mode: Any

    @property
    def y(self) -> Layout:
        return self.x._replace(channels=self.w.outputs, spatial=tuple(axis.outputs for axis in self.axes))


def _split_filter(shape: tuple[int, ...], filter_format: FilterFormat) -> FilterShape:
    if filter_format is FilterFormat.HWIO:
        return FilterShape(filter_format, shape[-1], shape[-2], shape[:-2])
    if filter_format is FilterFormat.OIHW:
        return FilterShape(filter_format, shape[0], shape[1], shape[2:])
    return FilterShape(filter_format, shape[0], shape[-1], shape[1:-1])


def read_filter(
    name: str, shape: tuple[int, ...], data: Layout, groups: Any, filter_format: Any, *, transposed: bool = False
) -> tuple[FilterShape, int]:
    """The filter and the number of groups, checked against the data: the output, if the convolution is transposed."""
    filter_format, groups = read_enum("filter_format", filter_format, FilterFormat), read_integer("groups", groups, 1)
    rank = data.rank + 2 * data.has_channels
    if len(shape) != rank:
        raise ValueError(f"{name} has shape {shape}, but data of shape {data.shape} needs a filter with {rank} axes")
    w = _split_filter(shape, filter_format) if data.has_channels else FilterShape(filter_format, 1, 1, shape)

    def needed(w: FilterShape) -> int:
        return w.outputs if transposed else w.inputs * groups

    if needed(w) != data.channels:
        other_format, other_channels = (
            (DataFormat.NCHW, data.spatial[0]) if data.channels_last else (DataFormat.NHWC, data.spatial[-1])
        )
        fits = [
            f"filter_format={other.name!r}"
            for other in FilterFormat
            if data.has_channels and needed(_split_filter(shape, other)) == data.channels
        ]
        fits += [f"data_format={other_format.name!r}"] * (data.has_channels and needed(w) == other_channels)
        raise ValueError(
            f"{name} of shape {shape} in {filter_format.name} with groups={groups} takes {needed(w)} channels, but the "
            f"data of shape {data.shape} in {data.format.name} has {data.channels}"
            + (f"; it would fit with {' or '.join(fits)}" if fits else "")
        )
    if w.outputs % groups:
        raise ValueError(f"{name} has {w.outputs} output channels, which groups={groups} does not divide")
    if 0 in w.kernel:
        raise ValueError(f"{name} has shape {shape}, but a kernel needs at least one cell along each axis")
    return w, groups


def read_geometry(
    names: tuple[str, str],
    x_shape: tuple[int, ...],
    w_shape: tuple[int, ...],
    *,
    stride: Any,
    padding: Any,
    padding_mode: Any,
    dilation: Any,
    groups: Any,
    data_format: Any,
    filter_format: Any,
) -> Geometry:
    x = read_layout(names[0], x_shape, data_format)
    w, groups = read_filter(names[1], w_shape, x, groups, filter_format)
    axes, mode = (
        read_axes(x.spatial, w.kernel, stride, padding, dilation),
        read_padding_mode("padding_mode", padding_mode),
    )
    if getattr(mode, "name", mode) != "CONSTANT" and 0 in x.spatial:
        raise ValueError(f"{names[0]} has shape {x_shape}, and an empty axis can be padded only with a constant")
    return Geometry(x, w, axes, groups, mode)
