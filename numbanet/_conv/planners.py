"""Turns a call of each direction into its problem."""

from enum import Enum
from typing import Any

from .._activations.fusion import read_fused_activation
from .._core.arrays import is_float
from .._core.casts import as_float, cast
from .._core.enums import BwdDataConvAlg, BwdFilterConvAlg, FwdConvAlg, PaddingMode
from .._core.layouts import Layout, read_layout
from .._core.options import read_shape, read_sizes
from .._core.program import Program
from .._core.tensors import Role, Tensor
from .._core.windows import Axis, padding_widths, read_unpadded_axes
from .._matmul.epilogue import new_sink, write_flat
from .._matmul.sinks import Sink, plain_sink
from .._tensor.padding import pad_backward
from .._tensor.padding_modes import read_padding_mode
from .._tensor.reduction import reduce
from .choice import choose, read_algorithm
from .geometry import Geometry, read_filter, read_geometry
from .phases import emit_empty_sums
from .problems import Correlation, FilterGradient, Filters, Strides, four_axes, strides_of


def _filters(w: Tensor, geometry: Geometry) -> Filters:
    by_output, by_input, by_tap = geometry.w.steps
    return Filters(w, by_output * geometry.w.outputs // geometry.groups, by_output, by_input, by_tap, geometry.w.taps)


def _write_zeros(sink: Sink, layout: Layout) -> None:
    sizes = layout.batch, *(1,) * (3 - layout.rank), *layout.spatial
    if sink.data.size:
        emit_empty_sums(sink, strides_of(layout), sizes, layout.channels)


def _correlate(x: Tensor, w: Tensor, sink: Sink, geometry: Geometry, wanted: Any, transposed: bool) -> Enum:
    source, target = (geometry.y, geometry.x) if transposed else (geometry.x, geometry.y)
    family, problem = BwdDataConvAlg if transposed else FwdConvAlg, None
    prepared, filters = w.buffer.role is Role.CONSTANT, _filters(cast(w, x.dtype, "w"), geometry)
    if transposed:
        filters = filters.swapped()
    if x.size and w.size and sink.data.size:
        counts = geometry.groups, source.channels // geometry.groups, target.channels // geometry.groups
        mode = PaddingMode.CONSTANT if transposed else geometry.padding_mode
        views = x, strides_of(source), strides_of(target), filters, four_axes(source.batch, geometry.axes)
        problem = Correlation(*views, *counts, mode, sink, prepared=prepared, order=tuple(range(geometry.w.taps)))
    else:
        _write_zeros(sink, target)
    return choose(wanted, family, geometry, problem)


def _bias(bias: Tensor | None, layout: Layout) -> Tensor | None:
    if bias is not None and bias.shape != (layout.channels,) and (layout.has_channels or bias.ndim):
        raise ValueError(f"bias has shape {bias.shape}, but needs one value per output channel: ({layout.channels},)")
    return bias


def plan_conv(
    program: Program,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    *,
    algorithm: Any,
    activation: Any,
    scale: Any,
    out_scale: Any,
    **options: Any,
) -> Tensor:
    geometry, fused = read_geometry(("x", "w"), x.shape, w.shape, **options), read_fused_activation(activation)
    wanted = read_algorithm(algorithm, FwdConvAlg, not is_float(x.dtype))
    if residual is not None and residual.shape != geometry.y.shape:
        raise ValueError(f"residual has shape {residual.shape}, but the result has shape {geometry.y.shape}")
    x, dtype = as_float("x", x)
    y = program.tensor(geometry.y.shape, x.dtype)
    sink = new_sink(y, dtype, scale, out_scale, _bias(bias, geometry.y), residual, fused)
    program.describe("conv", _correlate(x, w, sink, geometry, wanted, False))
    return cast(fused.finish(y), dtype)


def _require_dy(dy: Tensor, geometry: Geometry) -> None:
    if dy.shape != geometry.y.shape:
        raise ValueError(f"dy has shape {dy.shape}, but the convolution's result has shape {geometry.y.shape}")


def plan_backward_data(
    program: Program, dy: Tensor, w: Tensor, *, x_shape: Any, algorithm: Any, scale: Any, out_scale: Any, **options: Any
) -> Tensor:
    geometry = read_geometry(("x_shape", "w"), read_shape("x_shape", x_shape), w.shape, **options)
    _require_dy(dy, geometry)
    wanted, layout = read_algorithm(algorithm, BwdDataConvAlg, not is_float(dy.dtype)), geometry.x
    dy, dtype = as_float("dy", dy)
    dx = program.tensor(layout.shape, dy.dtype)
    sink, widths = new_sink(dx, dtype, scale, out_scale), [(axis.before, axis.after) for axis in geometry.axes]
    if geometry.padding_mode is PaddingMode.CONSTANT or not any(map(sum, widths)):
        program.describe("conv_backward_data", _correlate(dy, w, sink, geometry, wanted, True))
        return cast(dx, dtype)
    # Padding that repeats the data has a gradient too, which is folded back onto the cells that it repeats.
    axes = tuple(axis._replace(size=axis.size + axis.before + axis.after, before=0, after=0) for axis in geometry.axes)
    padded = Geometry(
        layout._replace(spatial=tuple(axis.size for axis in axes)),
        geometry.w,
        axes,
        geometry.groups,
        PaddingMode.CONSTANT,
    )
    whole = program.tensor(padded.x.shape, dy.dtype)
    algorithm = _correlate(dy, w, plain_sink(whole), padded, wanted, True)
    batch, channels = [(0, 0)] * layout.has_batch, [(0, 0)] * layout.has_channels
    widths = batch + (widths + channels if layout.channels_last else channels + widths)
    program.describe("conv_backward_data", algorithm)
    with program.undescribed():
        write_flat(pad_backward(whole, widths, geometry.padding_mode), sink)
    return cast(dx, dtype)


def _transposed_axes(
    y: Layout, kernel: tuple[int, ...], options: dict[str, Any], output_padding: Any
) -> tuple[Axis, ...]:
    """The forward convolution whose result has the layout `y`."""
    axes = read_unpadded_axes(y.spatial, kernel, options["stride"], options["dilation"])
    extras, padding = read_sizes("output_padding", output_padding, y.rank, 0), options["padding"]
    name = str(getattr(padding, "name", padding)).lower()
    widths, result = padding_widths(padding, [axis._replace(size=axis.size * axis.stride) for axis in axes]), []
    for axis, (before, after), extra in zip(axes, widths, extras):
        if extra >= max(axis.stride, axis.dilation):
            raise ValueError(f"output_padding must be below the stride or the dilation, not {output_padding!r}")
        size = (
            axis.size * axis.stride
            if name in ("same", "same_lower")
            else (axis.size - 1) * axis.stride + axis.span - before - after
        )
        if size + extra < 1 or axis.size < 1:
            raise ValueError(f"x of shape {y.shape} with padding={padding!r} leaves no output")
        result.append(axis._replace(size=size + extra, outputs=axis.size, before=before, after=after))
    return tuple(result)


def plan_transpose(
    program: Program,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    output_padding: Any,
    algorithm: Any,
    activation: Any,
    **options: Any,
) -> Tensor:
    source, fused = read_layout("x", x.shape, options["data_format"]), read_fused_activation(activation)
    shape, groups = read_filter("w", w.shape, source, options["groups"], options["filter_format"], transposed=True)
    if read_padding_mode("padding_mode", options["padding_mode"]) is not PaddingMode.CONSTANT:
        raise ValueError(
            f"padding_mode must be 'constant' in a transposed convolution, not {options['padding_mode']!r}"
        )
    axes = _transposed_axes(source, shape.kernel, options, output_padding)
    target = source._replace(channels=shape.inputs * groups, spatial=tuple(axis.size for axis in axes))
    wanted = read_algorithm(algorithm, BwdDataConvAlg, not is_float(x.dtype))
    x, dtype = as_float("x", x)
    y = program.tensor(target.shape, x.dtype)
    sink = new_sink(y, dtype, 1, 0, _bias(bias, target), None, fused)
    geometry = Geometry(target, shape, axes, groups, PaddingMode.CONSTANT)
    program.describe("conv_transpose", _correlate(x, w, sink, geometry, wanted, True))
    return cast(fused.finish(y), dtype)


def plan_backward_filter(
    program: Program, x: Tensor, dy: Tensor, *, w_shape: Any, algorithm: Any, scale: Any, out_scale: Any, **options: Any
) -> Tensor:
    w_shape = read_shape("w_shape", w_shape)
    geometry, problem = read_geometry(("x", "w_shape"), x.shape, w_shape, **options), None
    _require_dy(dy, geometry)
    wanted = read_algorithm(algorithm, BwdFilterConvAlg, not is_float(x.dtype))
    x, _ = as_float("x", x)  # the gradient of half-precision data stays in float32, like the weights that it updates
    dy, dw = cast(dy, x.dtype, "dy"), program.tensor(w_shape, x.dtype)
    sink = new_sink(dw, dw.dtype, scale, out_scale)
    if x.size and dy.size:
        views = (
            x,
            strides_of(geometry.x),
            strides_of(geometry.y),
            _filters(dw, geometry),
            four_axes(geometry.x.batch, geometry.axes),
        )
        counts = geometry.groups, geometry.w.inputs, geometry.w.outputs // geometry.groups
        problem = FilterGradient(*views, *counts, geometry.padding_mode, sink, dy=dy)
    elif dw.size:
        emit_empty_sums(sink, Strides((0, 0, 0, 1), 0), (1, 1, 1, dw.size), 1)
    program.describe("conv_backward_filter", choose(wanted, BwdFilterConvAlg, geometry, problem))
    return dw


def plan_backward_bias(program: Program, dy: Tensor, *, data_format: Any) -> Tensor:
    layout = read_layout("dy", dy.shape, data_format, least_rank=0)
    dy, _ = as_float("dy", dy)
    outer, inner = (layout.batch * layout.pixels, 1) if layout.channels_last else (layout.batch, layout.pixels)
    program.describe("conv_backward_bias")
    with program.undescribed():
        total: Any = reduce(dy.reshape(outer, layout.channels, inner), "sum", (0, 2))
    return total
