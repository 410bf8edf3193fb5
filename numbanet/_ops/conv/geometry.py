"""The shape of a convolution: one description, of the forward pass, serves all three directions."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from ..._core.enums import DataFormat, FilterFormat, PaddingMode
from ..._core.layouts import Layout, read_layout
from ..._core.options import read_enum, read_integer, read_sizes
from ..._core.sizes import are_equal, differ, is_below, is_empty, larger_size
from ..._core.windows import Axis, padding_widths, read_axes, read_unpadded_axes
from ..._primitives.padding.modes import read_padding_mode

Entry = TypeVar("Entry")


class FilterShape(NamedTuple):
    format: FilterFormat
    outputs: int
    inputs: int  # per group
    kernel: tuple[int, ...]

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    def shape(self, has_channels: bool) -> tuple[int, ...]:
        if not has_channels:
            return self.kernel
        if self.format is FilterFormat.HWIO:
            return *self.kernel, self.inputs, self.outputs
        if self.format is FilterFormat.OIHW:
            return self.outputs, self.inputs, *self.kernel
        return self.outputs, *self.kernel, self.inputs

    @property
    def steps(self) -> tuple[int, int, int]:
        """From one output channel to the next, one input channel, and one tap."""
        if self.format is FilterFormat.HWIO:
            return 1, self.outputs, self.outputs * self.inputs
        if self.format is FilterFormat.OIHW:
            return self.inputs * self.taps, self.taps, 1
        return self.inputs * self.taps, 1, self.inputs


@dataclass(eq=False)
class Geometry:
    x: Layout
    w: FilterShape
    axes: tuple[Axis, ...]
    groups: int
    padding_mode: PaddingMode | str
    y: Layout = field(init=False)

    def __post_init__(self) -> None:
        x, outputs = self.x, tuple([axis.outputs for axis in self.axes])
        self.y = Layout(x.format, x.batch, self.w.outputs, outputs, x.has_batch, x.has_channels)

    @property
    def flops(self) -> int:
        """Of the direct sums, in any direction."""
        return 2 * self.y.batch * self.y.channels * self.y.pixels * self.w.inputs * self.w.taps


def by_axis(layout: Layout, spatial: Iterable[Entry], other: Entry) -> tuple[Entry, ...]:
    """An entry for each axis of an array: these for the spatial ones, and `other` for the batch and the channels."""
    batch, channels = [other] * layout.has_batch, [other] * layout.has_channels
    return (*batch, *spatial, *channels) if layout.channels_last else (*batch, *channels, *spatial)


def _split_filter(shape: tuple[int, ...], filter_format: FilterFormat) -> FilterShape:
    if filter_format is FilterFormat.HWIO:
        return FilterShape(filter_format, shape[-1], shape[-2], shape[:-2])
    if filter_format is FilterFormat.OIHW:
        return FilterShape(filter_format, shape[0], shape[1], shape[2:])
    return FilterShape(filter_format, shape[0], shape[-1], shape[1:-1])


def _read_filter(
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

    if differ(needed(w), data.channels):
        other_format, other_channels = (
            (DataFormat.NCHW, data.spatial[0]) if data.channels_last else (DataFormat.NHWC, data.spatial[-1])
        )
        fits = [
            f"filter_format={other.name!r}"
            for other in FilterFormat
            if data.has_channels and are_equal(needed(_split_filter(shape, other)), data.channels)
        ]
        fits += [f"data_format={other_format.name!r}"] * (data.has_channels and are_equal(needed(w), other_channels))
        raise ValueError(
            f"{name} of shape {shape} in {filter_format.name} with groups={groups} takes {needed(w)} channels, but the "
            f"data of shape {data.shape} in {data.format.name} has {data.channels}"
            + (f"; it would fit with {' or '.join(fits)}" if fits else "")
        )
    if differ(w.outputs % groups, 0):
        raise ValueError(f"{name} has {w.outputs} output channels, which groups={groups} does not divide")
    if is_empty(w.kernel):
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
    w, groups = _read_filter(names[1], w_shape, x, groups, filter_format)
    axes, mode = (
        read_axes(x.spatial, w.kernel, stride, padding, dilation),
        read_padding_mode("padding_mode", padding_mode),
    )
    if mode is not PaddingMode.CONSTANT and is_empty(x.spatial):
        raise ValueError(f"{names[0]} has shape {x_shape}, and an empty axis can be padded only with a constant")
    return Geometry(x, w, axes, groups, mode)


def _transposed_axes(y: Layout, axes: list[Axis], padding: Any, output_padding: Any) -> tuple[Axis, ...]:
    extras = read_sizes("output_padding", output_padding, y.rank, 0)
    is_same = str(getattr(padding, "name", padding)).lower() in ("same", "same_lower")
    widths, result = padding_widths(padding, [axis._replace(size=axis.size * axis.stride) for axis in axes]), []
    for axis, (before, after), extra in zip(axes, widths, extras):
        if is_below(larger_size(axis.stride, axis.dilation), extra + 1):
            raise ValueError(f"output_padding must be below the stride or the dilation, not {output_padding!r}")
        size = axis.size * axis.stride if is_same else (axis.size - 1) * axis.stride + axis.span - before - after
        if is_below(size + extra, 1) or is_below(axis.size, 1):
            raise ValueError(f"x of shape {y.shape} with padding={padding!r} leaves no output")
        result.append(axis._replace(size=size + extra, outputs=axis.size, before=before, after=after))
    return tuple(result)


def read_transposed_geometry(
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
    output_padding: Any,
) -> Geometry:
    """That of the forward convolution whose result has the shape of x."""
    y = read_layout("x", x_shape, data_format)
    w, groups = _read_filter("w", w_shape, y, groups, filter_format, transposed=True)
    if read_padding_mode("padding_mode", padding_mode) is not PaddingMode.CONSTANT:
        raise ValueError(f"padding_mode must be 'constant' in a transposed convolution, not {padding_mode!r}")
    axes = _transposed_axes(y, read_unpadded_axes(y.spatial, w.kernel, stride, dilation), padding, output_padding)
    x = y._replace(channels=w.inputs * groups, spatial=tuple(axis.size for axis in axes))
    return Geometry(x, w, axes, groups, PaddingMode.CONSTANT)
