"""Turns a call of each direction into its problem."""

from dataclasses import replace

import numpy as np

from ..._core.casts import as_float, cast
from ..._core.dispatch import Key, offer
from ..._core.enums import BwdDataConvAlg, DataFormat, PaddingMode, ReduceMode
from ..._core.layouts import Layout
from ..._core.tensors import Operand, Role, Tensor
from ..._primitives.folds.modes import reduced
from ..._primitives.folds.passes import FOLDS
from ..._primitives.map.stores import Stored, TakeFinish
from ..._primitives.padding.steps import unpadded
from ..._primitives.product.epilogue import new_sink, write_flat
from ..._primitives.product.sinks import Sink, plain_sink
from .choice import solve
from .geometry import Geometry, by_axis
from .phases import emit_empty_sums
from .problems import Correlation, FilterGradient, Filters, Strides, four_axes, strides_of
from .rules import Sums

offer("conv_backward_bias", *FOLDS, data_formats=DataFormat)


def _filters(w: Tensor, geometry: Geometry) -> Filters:
    by_output, by_input, by_tap = geometry.w.steps
    return Filters(w, by_output * geometry.w.outputs // geometry.groups, by_output, by_input, by_tap, geometry.w.taps)


def _correlate(key: Key, x: Tensor, w: Tensor, sink: Sink, sums: Sums, take_finish: TakeFinish | None = None) -> None:
    geometry, is_transposed = sums.geometry, sums.wanted.family is BwdDataConvAlg
    source, target = (geometry.y, geometry.x) if is_transposed else (geometry.x, geometry.y)
    filters = _filters(cast(w, x.dtype, "w"), geometry)
    problem = Correlation(
        x,
        strides_of(source),
        strides_of(target),
        filters.swapped() if is_transposed else filters,
        four_axes(source.batch, geometry.axes),
        geometry.groups,
        source.channels // geometry.groups,
        target.channels // geometry.groups,
        PaddingMode.CONSTANT if is_transposed else geometry.padding_mode,
        sink,
        geometry,
        prepared=w.buffer.role is Role.CONSTANT,
        order=np.arange(geometry.w.taps if w.size else 0),
        take_finish=take_finish,
    )
    if sink.data.size and problem.is_empty:
        sizes = target.batch, *(1,) * (3 - target.rank), *target.spatial
        emit_empty_sums(sink, problem.y_strides, sizes, target.channels)
    solve(key, sums.wanted, problem)


def plan_conv(
    key: Key, x: Tensor, w: Tensor, bias: Tensor | None, residual: Tensor | None = None, *, sums: Sums
) -> Operand:
    """Of a transposed convolution too."""
    x, _ = as_float("x", x)
    y = x.program.tensor((sums.geometry.x if sums.wanted.family is BwdDataConvAlg else sums.geometry.y).shape, x.dtype)
    sink = new_sink(y, sums.dtype, *sums.factors, bias, residual, sums.fused)
    return sums.fused.finish(Stored(y, lambda take_finish: _correlate(key, x, w, sink, sums, take_finish)), sums.dtype)


def _with_padding_as_data(geometry: Geometry) -> Geometry:
    axes = tuple(axis._replace(size=axis.size + axis.before + axis.after, before=0, after=0) for axis in geometry.axes)
    x = geometry.x._replace(spatial=tuple(axis.size for axis in axes))
    return replace(geometry, x=x, axes=axes, padding_mode=PaddingMode.CONSTANT)


def plan_backward_data(key: Key, dy: Tensor, w: Tensor, *, sums: Sums) -> Tensor:
    (dy, _), geometry = as_float("dy", dy), sums.geometry
    sink = new_sink(dy.program.tensor(geometry.x.shape, dy.dtype), sums.dtype, *sums.factors)
    widths = [(axis.before, axis.after) for axis in geometry.axes]
    if geometry.padding_mode is PaddingMode.CONSTANT or not any(map(sum, widths)):
        _correlate(key, dy, w, sink, sums)
    else:  # padding that repeats the data has a gradient too, which is folded back onto the cells that it repeats
        padded = _with_padding_as_data(geometry)
        whole = dy.program.tensor(padded.x.shape, dy.dtype)
        _correlate(key, dy, w, plain_sink(whole), sums._replace(geometry=padded))
        write_flat(unpadded(whole, by_axis(geometry.x, widths, (0, 0)), geometry.padding_mode), sink)
    return cast(sink.data, sums.dtype)


def plan_backward_filter(key: Key, x: Tensor, dy: Tensor, *, sums: Sums) -> Tensor:
    geometry, dw = sums.geometry, x.program.tensor(sums.geometry.w.shape(sums.geometry.x.has_channels), sums.dtype)
    x, dy = cast(x, dw.dtype), cast(dy, dw.dtype, "dy")
    sink = new_sink(dw, dw.dtype, *sums.factors)
    views = strides_of(geometry.x), strides_of(geometry.y), _filters(dw, geometry)
    counts = geometry.groups, geometry.w.inputs, geometry.w.outputs // geometry.groups
    axes = four_axes(geometry.x.batch, geometry.axes)
    problem = FilterGradient(x, *views, axes, *counts, geometry.padding_mode, sink, geometry, dy=dy)
    if problem.is_empty and dw.size:
        emit_empty_sums(sink, Strides((0, 0, 0, 1), 0), (1, 1, 1, dw.size), 1)
    solve(key, sums.wanted, problem)
    return dw


def plan_backward_bias(key: Key, dy: Tensor, *, layout: Layout) -> Tensor:
    dy, _ = as_float("dy", dy)
    outer, inner = (layout.batch * layout.pixels, 1) if layout.channels_last else (layout.batch, layout.pixels)
    return reduced(dy.at(0, (outer, layout.channels, inner)), ReduceMode.SUM, (0, 2)).at(0, (layout.channels,))
