"""Quantised operators. Their sums are taken in float64, which holds them exactly."""

from typing import Any

import numpy as np

from .._core.arrays import FLOAT32, FLOAT64
from .._core.options import read_axis
from ._glue import sliced
from ._operators import OPERATORS, Value, in_dtype, operator
from ._reading import dtype_of
from ._sizes import are_same, expanded, have_same_shape, reshaped


def _along(parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point, ready to broadcast to x."""
    if parameter is None:
        return np.zeros((), np.uint8)
    if are_same(parameter.size, 1):
        return reshaped(parameter, ())
    axis = read_axis("axis", axis, x.ndim)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    shape = (*before, -(-size // block_size), *after) if block_size else (size,)
    if not have_same_shape(parameter.shape, shape):
        raise ValueError(f"a scale or zero point has shape {parameter.shape}, but must have {shape} or be one number")
    if not block_size:
        return reshaped(parameter, (size, *[1] * len(after)))
    blocks = expanded(
        reshaped(parameter, (*before, shape[axis], 1, *after)), (*before, shape[axis], block_size, *after)
    )
    return sliced(reshaped(blocks, (*before, shape[axis] * block_size, *after)), {axis: (0, size, 1)})


def _quantized(quotient: Value, zero_point: Value, dtype: np.dtype) -> Value:
    """Ties go to even before the zero point is added, and what no integer holds is clamped before it is converted."""
    whole, limits = np.rint(quotient) + in_dtype(zero_point, quotient.dtype), np.iinfo(dtype)
    return in_dtype(np.fmin(np.fmax(whole, limits.min), limits.max), dtype)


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
    quotient = OPERATORS["Div"](in_dtype(x, divided_in), in_dtype(_along(scale, x, axis, block_size), divided_in))
    wide = in_dtype(quotient, FLOAT64 if divided_in == FLOAT64 else FLOAT32)
    return _quantized(wide, _along(zero_point, x, axis, block_size), dtype)


@operator("DequantizeLinear")
def dequantize(
    x: Value, scale: Value, zero_point: Value = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Value:
    factor, zero = (in_dtype(_along(each, x, axis, block_size), FLOAT32) for each in (scale, zero_point))
    return in_dtype(
        (in_dtype(x, FLOAT32) - zero) * factor, dtype_of("the result", output_dtype) if output_dtype else scale.dtype
    )


def _centred(x: Value, zero_point: Value) -> Value:
    return in_dtype(x, FLOAT64) - in_dtype(zero_point, FLOAT64)


def _of_matrices(parameter: Value, x: Value, axis: int) -> Value:
    """One number, one for each row or column, or those for each matrix of a batch."""
    return parameter if parameter is not None and parameter.ndim > 1 else _along(parameter, x, axis)


def _product(a: Value, b: Value, a_zero: Value, b_zero: Value) -> Value:
    return OPERATORS["MatMul"](_centred(a, _of_matrices(a_zero, a, -2)), _centred(b, _of_matrices(b_zero, b, -1)))


def _convolution(x: Value, w: Value, x_zero: Value, w_zero: Value, bias: Value = None, **window: Any) -> Value:
    """Rounded, since some algorithms go through fractions."""
    bias = bias if bias is None else in_dtype(bias, FLOAT64)
    return np.rint(
        OPERATORS["Conv"](_centred(x, _along(x_zero, x, 1)), _centred(w, _along(w_zero, w, 0)), bias, **window)
    )


def _wrapped(sums: Value) -> Value:
    return sums.astype(np.int64).astype(np.int32)


@operator("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value = None, b_zero: Value = None) -> Value:
    return _wrapped(_product(a, b, a_zero, b_zero))


@operator("ConvInteger")
def conv_integer(x: Value, w: Value, x_zero: Value = None, w_zero: Value = None, **window: Any) -> Value:
    return _wrapped(_convolution(x, w, x_zero, w_zero, **window))


def _requantized(sums: Value, first: Value, second: Value, scale: Value, zero_point: Value) -> Value:
    factor = in_dtype(first, FLOAT32) * in_dtype(second, FLOAT32) / in_dtype(scale, FLOAT32)
    return _quantized(sums * factor, zero_point, zero_point.dtype)


@operator("QLinearMatMul")
def quantized_matmul(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, scale: Value, zero: Value
) -> Value:
    y = _product(a, b, a_zero, b_zero)
    scales = _of_matrices(a_scale, a, -2), _of_matrices(b_scale, b, -1), _of_matrices(scale, y, -2)
    return _requantized(y, *scales, _of_matrices(zero, y, -2))


@operator("QLinearConv")
def quantized_conv(
    x: Value, x_scale: Value, x_zero: Value, w: Value, w_scale: Value, w_zero: Value, scale: Value, zero: Value,
    bias: Value = None, **window: Any,
) -> Value:  # fmt: skip
    y = _convolution(x, w, x_zero, w_zero, bias, **window)
    return _requantized(y, *[_along(each, y, 1) for each in (x_scale, w_scale, scale, zero)])
