"""Quantised operators. A pass turns float layers between DequantizeLinear and QuantizeLinear into integer ones."""

import numbanet as nn

from ..._core.arrays import FLOAT32, FLOAT64
from ..._core.options import read_axis
from ..._core.windows import ceil_div
from ..._ops.quantization.ranges import quantization_of
from ..._ops.quantization.scaling import saturate
from .._assumptions import ASSUMED, align, are_same, have_same_shape
from .._operators import operator
from .._reading.files import dtype_of
from .._values import Value, are_constants, expanded, in_dtype, lifted, reshaped, sliced
from .arithmetic import quotient
from .windows import check_kernel, geometry_of


def _along(parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point, as one number or with the axes of x."""
    if parameter is None:
        return 0
    if are_same(parameter.size, 1):
        return reshaped(parameter, ())
    axis = read_axis("axis", axis, x.ndim)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    shape = (*before, ceil_div(size, block_size), *after) if block_size else (size,)
    if not have_same_shape(parameter.shape, shape):
        raise ValueError(f"a scale or zero point has shape {parameter.shape}, but must have {shape} or be one number")
    if not block_size:
        return reshaped(parameter, (*[1] * len(before), size, *[1] * len(after)))
    blocks = expanded(
        reshaped(parameter, (*before, shape[axis], 1, *after)), (*before, shape[axis], block_size, *after)
    )
    return sliced(reshaped(blocks, (*before, shape[axis] * block_size, *after)), {axis: (0, size, 1)})


@operator("QuantizeLinear")
def quantize(
    x: Value,
    scale: Value,
    zero_point: Value = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = dtype_of("the result", output_dtype or 2) if zero_point is None else zero_point.dtype
    divided_in = dtype_of("precision", precision) if precision else scale.dtype if scale.dtype.kind != "i" else FLOAT64
    x, scale = in_dtype(x, divided_in), in_dtype(_along(scale, x, axis, block_size), divided_in)
    if divided_in not in (FLOAT32, FLOAT64):  # the quotient is rounded to half precision first
        x, scale = quotient(x, scale), 1.0
    zero_point = _along(zero_point, x, axis, block_size)
    return nn.quantize(x, scale, zero_point, dtype=dtype.name, axis=0 if x.ndim == 1 else None)


@operator("DequantizeLinear")
def dequantize(
    x: Value, scale: Value, zero_point: Value = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Value:
    dtype = dtype_of("the result", output_dtype) if output_dtype else scale.dtype
    parameters = [_along(each, x, axis, block_size) for each in (scale, zero_point)]
    if x.dtype.itemsize == 1 and x.ndim > 1 and not block_size and ASSUMED.get().anchor is not None:
        x = lifted(x) if are_constants(*parameters) else x  # weights then reach the pass as they are
    return nn.dequantize(x, *parameters, dtype=dtype.name, axis=0 if x.ndim == 1 else None)


@operator("DynamicQuantizeLinear")
def quantize_dynamically(x: Value) -> tuple[Value, Value, Value]:
    scale, zero_point = quantization_of(x)
    return nn.quantize(x, scale, zero_point, dtype="uint8"), scale, zero_point


def _of_matrices(parameter: Value, x: Value, axis: int) -> Value:
    """One number, one for each row or column, or those for each matrix of a batch."""
    return parameter if parameter is not None and parameter.ndim > 1 else _along(parameter, x, axis)


@operator("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value = None, b_zero: Value = None) -> Value:
    align(a, b, skipped=2)
    return nn.matmul_integer(a, b, _of_matrices(a_zero, a, -2), _of_matrices(b_zero, b, -1))


@operator("ConvInteger")
def conv_integer(
    x: Value,
    w: Value,
    x_zero: Value = None,
    w_zero: Value = None,
    *,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    **window: Value,
) -> Value:
    check_kernel(w, kernel_shape)
    zero_points = [0 if each is None else each for each in (x_zero, w_zero)]
    return nn.conv_integer(x, w, *zero_points, groups=group, **geometry_of(**window))


def _requantized(sums: Value, first: Value, second: Value, scale: Value, zero_point: Value) -> Value:
    factor = in_dtype(first, FLOAT32) * in_dtype(second, FLOAT32) / in_dtype(scale, FLOAT32)
    return saturate(nn.multiply(in_dtype(sums, FLOAT32), factor), zero_point)


@operator("QLinearMatMul")
def quantized_matmul(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, scale: Value, zero: Value
) -> Value:
    y = matmul_integer(a, b, a_zero, b_zero)
    scales = _of_matrices(a_scale, y, -2), _of_matrices(b_scale, y, -1), _of_matrices(scale, y, -2)
    return _requantized(y, *scales, _of_matrices(zero, y, -2))


@operator("QLinearConv")
def quantized_conv(
    x: Value, x_scale: Value, x_zero: Value, w: Value, w_scale: Value, w_zero: Value, scale: Value, zero: Value,
    bias: Value = None, **window: Value,
) -> Value:  # fmt: skip
    y = conv_integer(x, w, x_zero, w_zero, **window)
    y = y if bias is None else nn.add(y, _along(bias, y, 1))
    return _requantized(y, *[_along(each, y, 1) for each in (x_scale, w_scale, scale, zero)])
