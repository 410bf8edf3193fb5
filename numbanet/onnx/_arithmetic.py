"""Activations, elementwise arithmetic, matrix products and softmax."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import numbanet as nn

from .._core.arrays import FLOAT32, is_float, is_half
from .._core.options import read_axis
from .._core.sizes import broadcast_shapes
from .._ops.elementwise.arithmetic import divide, subtract
from .._ops.elementwise.error_function import erf
from .._ops.softmax.relative import relative_log_softmax
from ._operators import OPERATORS, Value, are_constants, choice, in_dtype, known_number, operator
from ._sizes import align, count_up, have_same_shape, reshaped


def _activation(kind: str, x: Any, *, alpha: Any = None, beta: Any = None, gamma: Any = None) -> Any:
    return in_dtype(nn.activation(x, kind, alpha=alpha, beta=beta if gamma is None else gamma), x.dtype)


for _name, _kind in {
    "Elu": "elu",
    "HardSwish": "hswish",
    "LeakyRelu": "leaky_relu",
    "Relu": "relu",
    "Selu": "selu",
    "Sigmoid": "sigmoid",
    "Sign": "sign",
    "Softplus": "softplus",
    "Softsign": "softsign",
    "Swish": "swish",
    "Tanh": "tanh",
    "ThresholdedRelu": "thresholdrelu",
}.items():
    OPERATORS[_name] = functools.partial(_activation, _kind)
OPERATORS["HardSigmoid"] = functools.partial(_activation, "hsigmoid", alpha=0.2, beta=0.5)
OPERATORS["Exp"], OPERATORS["Log"] = nn.exp, nn.log


def _ufunc(function: Callable[..., Value], *arrays: Value) -> Value:
    """NumPy has few loops for bfloat16, and gives a half-precision result of small integers."""
    align(*arrays)
    dtype = arrays[0].dtype
    y = function(*[in_dtype(x, FLOAT32) if is_half(x.dtype) else x for x in arrays])
    return y if y.dtype.kind == "b" else in_dtype(y, dtype)


for _name, _function in {
    **{name: getattr(np, name.lower()) for name in "Ceil Floor Sqrt Reciprocal Expm1 Log1p IsNaN".split()},  # noqa: SIM905
    **{name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Less", "Greater", "Equal")},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, f"logical_{name.lower()}") for name in ("And", "Or", "Xor", "Not")},
    **{f"Bitwise{name}": getattr(np, f"bitwise_{name.lower()}") for name in ("And", "Or", "Xor", "Not")},
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
    "Neg": np.negative,
    "Round": np.rint,
    "Min": lambda *arrays: functools.reduce(np.minimum, arrays),
}.items():
    OPERATORS[_name] = functools.partial(_ufunc, _function)
OPERATORS["Erf"] = lambda x: in_dtype(erf(x), x.dtype)


@operator("Abs")
def absolute(x: Value) -> Value:
    return nn.activation(x, "abs") if is_float(x.dtype) else np.abs(x)


@operator("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    return _ufunc(lambda x: (x == np.inf) & bool(detect_positive) | (x == -np.inf) & bool(detect_negative), x)


@operator("Mod")
def modulo(a: Value, b: Value, *, fmod: int = 0) -> Value:
    return _ufunc(np.fmod if fmod else np.remainder, a, b)


@operator("BitShift")
def bit_shift(a: Value, b: Value, *, direction: str) -> Value:
    return _ufunc(choice("direction", direction, {"LEFT": np.left_shift, "RIGHT": np.right_shift}), a, b)


@operator("Pow")
def power(x: Value, exponent: Value) -> Value:
    if are_constants(exponent) and is_float(x.dtype) and np.array_equal(exponent.astype(x.dtype), exponent):
        exponent = exponent.astype(x.dtype).reshape(
            () if exponent.size == 1 and exponent.ndim <= x.ndim else exponent.shape
        )
    if is_float(x.dtype) or is_float(exponent.dtype):
        return _ufunc(np.power, x, exponent)
    # Only 1 and -1 have negative powers that are not truncated to 0.
    magnitude = _ufunc(np.power, x, in_dtype(np.abs(exponent), x.dtype))
    return where((exponent >= 0) | (np.abs(x) == 1), magnitude, np.zeros((), x.dtype))


@operator("Where")
def where(condition: Value, a: Value, b: Value) -> Value:
    align(condition, a, b)
    return np.where(condition, a, b)


@operator("PRelu")
def parametric_relu(x: Value, slope: Value, *, opset: int) -> Value:
    if opset < 7 and slope.ndim == 1 and x.ndim > 1:  # there was one slope for each channel then
        slope = reshaped(slope, (slope.size, *[1] * (x.ndim - 2)))
    return where(_ufunc(np.less, x, np.zeros((), x.dtype)), OPERATORS["Mul"](x, slope), x)


@operator("Gelu")
def gelu(x: Any, *, approximate: str = "none") -> Any:
    return nn.gelu(x, choice("approximate", approximate, {"none": False, "tanh": True}))


@operator("Clip")
def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    if not are_constants(min, max):
        x = x if min is None else _ufunc(np.maximum, x, reshaped(min, ()))
        return x if max is None else _ufunc(np.minimum, x, reshaped(max, ()))
    low, high = (-math.inf, math.inf) if is_float(x.dtype) else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return nn.activation(x, "hard_tanh", alpha=known_number(min, low), beta=known_number(max, high))


def _truncating_divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _binary(on_constants: Callable[..., Any], on_symbols: Callable[..., Any], a: Any, b: Any) -> Any:
    align(a, b)
    return (on_constants if are_constants(a, b) else on_symbols)(a, b)


def _of_many(mode: str, *arrays: Value) -> Value:
    align(*arrays)
    return nn.eltwise(arrays, mode)


OPERATORS["Add"] = functools.partial(_binary, np.add, nn.add)
OPERATORS["Mul"] = functools.partial(_binary, np.multiply, nn.multiply)
OPERATORS["Sub"] = functools.partial(_binary, np.subtract, subtract)
OPERATORS["Div"] = functools.partial(_binary, _truncating_divide, divide)
OPERATORS["Sum"] = functools.partial(_of_many, "sum")
OPERATORS["Max"] = functools.partial(_of_many, "maximum")


@operator("Mean")
def mean(*arrays: Value) -> Value:
    wide = [in_dtype(x, FLOAT32) if is_half(x.dtype) else x for x in arrays]
    return in_dtype(_of_many("sum", *wide) / len(arrays), arrays[0].dtype)


@operator("MatMul")
def matmul(a: Value, b: Value) -> Value:
    align(a, b, skipped=2)
    return nn.matmul(a, b)


@operator("Gemm")
def gemm(a: Any, b: Any, c: Any = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0) -> Any:
    if b.ndim != 2:
        raise ValueError(f"B must be a matrix, not of shape {b.shape}")
    alpha, beta = (int(factor) if float(factor).is_integer() else factor for factor in (alpha, beta))
    dtype = a.dtype
    if is_half(dtype):  # the product, or beta·C, may overflow where their sum does not
        a, b, c = (x if x is None else in_dtype(x, FLOAT32) for x in (a, b, c))
    y = nn.matmul(a, b, transpose_a=bool(transA) and a.ndim > 1, transpose_b=bool(transB), scale=alpha)
    if c is not None and beta != 0:
        align(c, y)
        if not have_same_shape(broadcast_shapes(c.shape, y.shape) or (), y.shape):
            raise ValueError(f"C has shape {c.shape}, which does not broadcast to the product's {y.shape}")
        y = nn.add(y, c if beta == 1 else OPERATORS["Mul"](c, beta))
    return in_dtype(y, dtype)


def _softmax(function: Callable[..., Any], x: Any, *, axis: int | None = None, opset: int) -> Any:
    if opset >= 13:
        return function(x, -1 if axis is None else axis)
    axis = read_axis("axis", 1 if axis is None else axis, x.ndim)  # it and all later axes count as one
    if axis == x.ndim - 1:
        return function(x, -1)
    return reshaped(function(reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))), -1), x.shape)


def _hardmax(x: Value, axis: int) -> Value:
    axis = read_axis("axis", axis, x.ndim)
    positions = count_up((x.shape[axis], *[1] * (x.ndim - axis - 1)))
    return in_dtype(OPERATORS["ArgMax"](x, axis=axis) == positions, x.dtype)


OPERATORS["Softmax"] = functools.partial(_softmax, nn.softmax)
OPERATORS["LogSoftmax"] = functools.partial(_softmax, relative_log_softmax)
OPERATORS["Hardmax"] = functools.partial(_softmax, _hardmax)
