"""`conv_integer`: its rule, and the planner that turns it into a convolution of words."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from ..._core.calls import call
from ..._core.casts import fill
from ..._core.dispatch import Key, offer, perform
from ..._core.enums import DataFormat, FilterFormat, PaddingMode, PadMode
from ..._core.graph import Value, as_operand
from ..._core.operation import Axes, Reading, declare
from ..._core.samples import Arrays, Sample
from ..._core.sizes import differ
from ..._core.tensors import Form, Operand, Tensor, dense
from ..._core.windows import ceil_div
from ..._primitives.map.views import permuted, reshaped, transposed_view
from ..._primitives.product.integers.reading import (
    as_zero_point,
    is_single,
    require_bytes,
    require_short_sums,
)
from ..._primitives.product.integers.stores import IntegerSums
from ..._primitives.product.integers.tile import multiply_channels, multiply_words
from ..._primitives.product.integers.words import WORD, WORD_BYTES, Weights, panels_of, words_of_planes, words_of_rows
from ..._primitives.product.sinks import IntegerSink, Sink
from ..._primitives.product.tile import panel_width
from ..._simd import lanes
from ..._simd.dots import INT32
from .functions import geometry_options
from .gemm.integers import INTEGER_PRODUCT
from .geometry import Geometry, read_geometry
from .problems import Correlation, Filters, Strides, four_axes, strides_of

offer("conv_integer", INTEGER_PRODUCT, data_formats=DataFormat, filter_formats=FilterFormat)


def _read_conv(x: Form, w: Form, x_zero_point: Form, w_zero_point: Form, **options: object) -> Reading:
    require_bytes("x", x, x_zero_point)
    require_bytes("w", w, w_zero_point)
    geometry = read_geometry(("x", "w"), x.shape, w.shape, **options)
    require_short_sums(geometry.w.inputs * geometry.w.taps)
    if not is_single(x_zero_point):
        raise ValueError(f"x_zero_point has shape {x_zero_point.shape}, but must be one number")
    if not is_single(w_zero_point) and differ(w_zero_point.shape, (geometry.w.outputs,)):
        raise ValueError(
            f"w_zero_point has shape {w_zero_point.shape}, but must be one number or one per output channel: "
            f"({geometry.w.outputs},)"
        )
    key = None, geometry.x.format, geometry.w.format
    return Reading(Form(geometry.y.shape, INT32), *key, flops=geometry.flops, geometry=geometry)


def _words(x: Operand, geometry: Geometry, groups: int) -> tuple[Tensor, Strides]:
    """Each group's channels begin a word. Planes stay planes, whichever format they are seen in."""
    layout, channels = geometry.x, geometry.x.channels // groups
    sizes = (layout.pixels, layout.channels) if layout.channels_last else (layout.channels, layout.pixels)
    cells = reshaped(x, (layout.batch, *sizes))
    planes = transposed_view(cells, (0, 2, 1) if layout.channels_last else (0, 1, 2))
    in_words = layout._replace(format=DataFormat.NHWC, channels=groups * ceil_div(channels, WORD_BYTES))
    if planes.is_contiguous and layout.pixels > 1:
        in_words = in_words._replace(format=DataFormat.NCHW) if in_words.channels > 1 else in_words
        return words_of_planes(dense(planes), channels, layout.pixels), strides_of(in_words)
    return words_of_rows(permuted(planes, (0, 2, 1)), channels), strides_of(in_words)


def _filters_last(w: Operand, geometry: Geometry) -> Tensor:
    _, outputs, inputs, _ = filters = geometry.w
    if filters.format is FilterFormat.OIHW:
        return permuted(reshaped(w, (outputs, inputs, filters.taps)), (2, 1, 0))
    return (
        permuted(reshaped(w, (outputs, inputs * filters.taps)), (1, 0))
        if filters.format is FilterFormat.OHWI
        else dense(w)
    )


def _depthwise_groups(channels: int) -> int:
    """Into how many bundles of whole vectors, a panel's width at most, the channels can be cut; or else 1."""
    sizes = range(panel_width(WORD), 0, -lanes(WORD))
    return channels // next((size for size in sizes if channels % size == 0), channels)


def _plan_conv(key: Key, x: Operand, w: Operand, x_zero: Operand, w_zero: Operand, *, geometry: Geometry) -> Operand:
    program, y, (_, outputs, inputs, _), taps = x.program, geometry.y, geometry.w, geometry.w.taps
    if 0 in (x.size, w.size, *y.shape):
        return fill(program.tensor(y.shape, INT32))
    is_depthwise = inputs == 1 and outputs == geometry.groups
    groups = _depthwise_groups(outputs) if is_depthwise else geometry.groups
    filters, last = outputs // groups, y._replace(format=DataFormat.NHWC)

    def steps(sink: IntegerSink) -> None:
        panels = panels_of(
            Weights(_filters_last(w, geometry), dense(w_zero), groups, filters, taps, inputs, outputs, filters)
        )
        words, x_strides = _words(x, geometry, groups)
        problem = Correlation(
            words,
            x_strides,
            strides_of(last),
            Filters(panels, 0, 0, 0, 0, taps),
            four_axes(y.batch, geometry.axes),
            groups,
            ceil_div(geometry.x.channels // groups, WORD_BYTES),
            filters,
            geometry.padding_mode,
            cast(Sink, sink),
            geometry,
            prepared=True,
            order=np.arange(taps),
            packed={"panels": panels},
        )
        perform(key, problem.flattened())

    micro_kernel = multiply_channels if is_depthwise else multiply_words
    sums = IntegerSums(last.shape if outputs > 1 else y.shape, dense(x_zero), micro_kernel, steps, outputs > 1)
    if y.channels_last or outputs == 1:
        return sums
    return permuted(reshaped(sums, (y.batch, y.pixels, outputs)), (0, 2, 1)).at(0, y.shape)


def _sample(a: Arrays) -> dict[str, object]:
    zero_points = {"x_zero_point": np.array(7, np.uint8), "w_zero_point": a.bytes(a.any(a.problem.filters), "int8")}
    return {"x": a.bytes(a.x(), "uint8"), "w": a.bytes(a.w(), "int8"), **zero_points, **a.geometry}


@declare(
    "x w x_zero_point w_zero_point",
    _read_conv,
    _plan_conv,
    sample=Sample(_sample),
    takes_deferred=True,
    axes=Axes("data_format", leads=True),
)
def conv_integer(
    x: ArrayLike | Value,
    w: ArrayLike | Value,
    x_zero_point: ArrayLike | Value = 0,
    w_zero_point: ArrayLike | Value = 0,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int | tuple[int, int]] | PadMode | str = 0,
    padding_mode: PaddingMode | str = "constant",
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    data_format: DataFormat | str = "NCHW",
    filter_format: FilterFormat | str = "OIHW",
    out: np.ndarray | None = None,
) -> np.ndarray:
    """`conv` of x - x_zero_point with w - w_zero_point, exactly, in int32. `x` and `w` are int8 or uint8.

    Constant padding holds the zero point of x.

    Shapes: As in `conv`. `x_zero_point` is one number, and `w_zero_point` one number or (F,).
    Raises: ValueError as `conv` does, if a zero point does not fit its array's dtype, or if a filter has more than
        33,025 weights.
    """
    x, w = as_operand("x", x), as_operand("w", w)
    x_zero, w_zero = (
        as_zero_point("x_zero_point", x_zero_point, x.dtype),
        as_zero_point("w_zero_point", w_zero_point, w.dtype),
    )
    options = geometry_options(stride, padding, padding_mode, dilation, groups, data_format, filter_format)
    return call(conv_integer, (x, w, x_zero, w_zero), options, out)
