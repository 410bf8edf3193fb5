"""Activations, elementwise arithmetic, matrix products and softmax."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import numbanet as nn

from .._core.arrays import FLOAT32, is_float, is_half
from .._core.options import read_axis
from .._ops.elementwise.arithmetic import divide, subtract
from .._ops.softmax.relative import relative_log_softmax
from ._operators import OPERATORS, are_constants, choice, in_dtype, known_number, operator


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


@operator("Abs")
def absolute(x: Any) -> Any:
    if is_float(x.dtype):
        return nn.activation(x, "abs")
    return x if x.dtype.kind == "u" else nn.eltwise([x, nn.multiply(x, -1)], "maximum")  # exact beyond 2**53


@operator("Gelu")
def gelu(x: Any, *, approximate: str = "none") -> Any:
    return nn.gelu(x, choice("approximate", approximate, {"none": False, "tanh": True}))


@operator("Clip")
def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    low, high = (-math.inf, math.inf) if is_float(x.dtype) else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return nn.activation(x, "hard_tanh", alpha=known_number(min, low), beta=known_number(max, high))


def _truncating_divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _binary(on_constants: Callable[..., Any], on_symbols: Callable[..., Any], a: Any, b: Any) -> Any:
    return (on_constants if are_constants(a, b) else on_symbols)(a, b)


OPERATORS["Add"] = functools.partial(_binary, np.add, nn.add)
OPERATORS["Mul"] = functools.partial(_binary, np.multiply, nn.multiply)
OPERATORS["Sub"] = functools.partial(_binary, np.subtract, subtract)
OPERATORS["Div"] = functools.partial(_binary, _truncating_divide, divide)
OPERATORS["Sum"] = lambda *arrays: nn.eltwise(arrays, "sum")
OPERATORS["Max"] = lambda *arrays: nn.eltwise(arrays, "maximum")
OPERATORS["MatMul"] = lambda a, b: nn.matmul(a, b)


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
        if np.broadcast_shapes(c.shape, y.shape) != y.shape:
            raise ValueError(f"C has shape {c.shape}, which does not broadcast to the product's {y.shape}")
        y = nn.add(y, c if beta == 1 else OPERATORS["Mul"](c, beta))
    return in_dtype(y, dtype)


def _softmax(function: Callable[..., Any], x: Any, *, axis: int | None = None, opset: int) -> Any:
    if opset >= 13:
        return function(x, -1 if axis is None else axis)
    axis = read_axis("axis", 1 if axis is None else axis, x.ndim)  # it and all later axes count as one
    return function(x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))).reshape(x.shape)


OPERATORS["Softmax"] = functools.partial(_softmax, nn.softmax)
OPERATORS["LogSoftmax"] = functools.partial(_softmax, relative_log_softmax)
