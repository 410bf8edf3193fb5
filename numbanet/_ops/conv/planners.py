"""Turns a call of each direction into its problem."""

from dataclasses import replace

import numpy as np

from ..._core.arrays import is_float
from ..._core.casts import as_float, cast, float_dtypes
from ..._core.dispatch import Key, offer
from ..._core.enums import BwdDataConvAlg, DataFormat, PaddingMode
from ..._core.layouts import Layout
from ..._core.tensors import Operand, Role, Tensor
from ..._primitives.folds.passes import FOLDS
from ..._primitives.map.stores import Stored, TakeFinish
from ..._primitives.padding.steps import unpadded
from ..._primitives.product.epilogue import new_sink, write_flat
from ..._primitives.product.sinks import Sink, plain_sink
from .choice import solve
from .cropping import Crop, channel_sums, crop_of
from .geometry import Geometry, by_axis
from .phases import emit_empty_sums
from .problems import Correlation, FilterGradient, Filters, Strides, four_axes, strides_of
from .rules import Sums

offer("conv_backward_bias", *FOLDS, data_formats=DataFormat)


def _filters(w: Tensor, geometry: Geometry) -> Filters:
    by_output, by_input, by_tap = geometry.w.steps
    return Filters(w, by_output * geometry.w.outputs // geometry.groups, by_output, by_input, by_tap, geometry.w.taps)


def _crop(sums: Sums, is_prepared: bool) -> Crop | None:
    """An algorithm that is asked for by name gets the kernel that its limits are stated for."""
    return crop_of(sums.geometry, is_prepared) if sums.wanted.member is None else None


def _correlate(key: Key, x: Tensor, w: Tensor, sink: Sink, sums: Sums, take_finish: TakeFinish | None = None) -> None:
    geometry, is_transposed, dtype = sums.geometry, sums.wanted.family is BwdDataConvAlg, sink.data.dtype
    source, target = (geometry.y, geometry.x) if is_transposed else (geometry.x, geometry.y)
    w, is_prepared = cast(w, dtype, "w"), w.buffer.role is Role.CONSTANT
    if crop := _crop(sums, is_prepared):
        geometry, w, sink = crop.geometry, crop.weights(w), sink if is_transposed else crop.sink(sink, w)
    filters = _filters(w, geometry)
    problem = Correlation(
        x if x.dtype == dtype else x.program.tensor(x.shape, dtype),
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
        is_exact=not is_float(x.dtype),
        unconverted=None if x.dtype == dtype else x,
        prepared=is_prepared,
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
    layout = sums.geometry.x if sums.wanted.family is BwdDataConvAlg else sums.geometry.y
    y = x.program.tensor(layout.shape, float_dtypes("x", x.dtype)[0])
    sink = new_sink(y, sums.dtype, *sums.factors, bias, residual, sums.fused)
    return sums.fused.finish(Stored(y, lambda take_finish: _correlate(key, x, w, sink, sums, take_finish)), sums.dtype)


def _with_padding_as_data(geometry: Geometry) -> Geometry:
    axes = tuple(axis._replace(size=axis.size + axis.before + axis.after, before=0, after=0) for axis in geometry.axes)
    x = geometry.x._replace(spatial=tuple(axis.size for axis in axes))
    return replace(geometry, x=x, axes=axes, padding_mode=PaddingMode.CONSTANT)


def plan_backward_data(key: Key, dy: Tensor, w: Tensor, *, sums: Sums) -> Tensor:
    dtype, geometry = float_dtypes("dy", dy.dtype)[0], sums.geometry
    sink = new_sink(dy.program.tensor(geometry.x.shape, dtype), sums.dtype, *sums.factors)
    widths = [(axis.before, axis.after) for axis in geometry.axes]
    if geometry.padding_mode is PaddingMode.CONSTANT or not any(map(sum, widths)):
        _correlate(key, dy, w, sink, sums)
    else:  # padding that repeats the data has a gradient too, which is folded back onto the cells that it repeats
        padded = _with_padding_as_data(geometry)
        whole = dy.program.tensor(padded.x.shape, dtype)
        _correlate(key, dy, w, plain_sink(whole), sums._replace(geometry=padded))
        write_flat(unpadded(whole, by_axis(geometry.x, widths, (0, 0)), geometry.padding_mode), sink)
    return cast(sink.data, sums.dtype)


def _sum_filter_gradient(key: Key, x: Tensor, dy: Tensor, sink: Sink, sums: Sums) -> None:
    geometry, dw, is_exact = sums.geometry, sink.data, not is_float(x.dtype)
    views = strides_of(geometry.x), strides_of(geometry.y), _filters(dw, geometry)
    counts = geometry.groups, geometry.w.inputs, geometry.w.outputs // geometry.groups
    x, axes = cast(x, dw.dtype), four_axes(geometry.x.batch, geometry.axes)
    problem = FilterGradient(x, *views, axes, *counts, geometry.padding_mode, sink, geometry, is_exact=is_exact, dy=dy)
    if problem.is_empty and dw.size:
        emit_empty_sums(sink, Strides((0, 0, 0, 1), 0), (1, 1, 1, dw.size), 1)
    solve(key, sums.wanted, problem)


def plan_backward_filter(key: Key, x: Tensor, dy: Tensor, *, sums: Sums) -> Tensor:
    def new_gradient(geometry: Geometry) -> Tensor:
        return x.program.tensor(geometry.w.shape(geometry.x.has_channels), sums.dtype)

    dy, sink = cast(dy, sums.dtype, "dy"), new_sink(new_gradient(sums.geometry), sums.dtype, *sums.factors)
    if crop := _crop(sums, False):
        part = new_gradient(crop.geometry)
        _sum_filter_gradient(key, x, dy, plain_sink(part), sums._replace(geometry=crop.geometry))
        write_flat(crop.whole_gradient(part, dy), sink)
    else:
        _sum_filter_gradient(key, x, dy, sink, sums)
    return sink.data


def plan_backward_bias(key: Key, dy: Tensor, *, layout: Layout) -> Tensor:
    dy, _ = as_float("dy", dy)
    return channel_sums(dy, layout)
