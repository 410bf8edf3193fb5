"""Activations, with Exp, Log, Erf and Clip."""

import functools
import math

import numpy as np

import numbanet as nn

from ..._core.arrays import is_float
from ..._ops.elementwise.error_function import erf
from .._arguments import choice, known_number
from .._operators import OPERATORS, operator
from .._values import Value, are_constants, in_dtype, reshaped
from .arithmetic import by_ufunc, multiply, where


def _activation(
    kind: str, x: Value, *, alpha: float | None = None, beta: float | None = None, gamma: float | None = None
) -> Value:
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
OPERATORS["Erf"] = lambda x: in_dtype(erf(x), x.dtype)


@operator("Abs")
def absolute(x: Value) -> Value:
    return nn.activation(x, "abs") if is_float(x.dtype) else np.abs(x)


@operator("PRelu")
def parametric_relu(x: Value, slope: Value, *, opset: int) -> Value:
    if opset < 7 and slope.ndim == 1 and x.ndim > 1:  # there was one slope for each channel then
        slope = reshaped(slope, (slope.size, *[1] * (x.ndim - 2)))
    return where(by_ufunc(np.less, x, np.zeros((), x.dtype)), multiply(x, slope), x)


@operator("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    return nn.gelu(x, choice("approximate", approximate, {"none": False, "tanh": True}))


@operator("Clip")
def clip(x: Value, min: Value = None, max: Value = None) -> Value:
    if not are_constants(min, max):
        x = x if min is None else by_ufunc(np.maximum, x, reshaped(min, ()))
        return x if max is None else by_ufunc(np.minimum, x, reshaped(max, ()))
    low, high = (-math.inf, math.inf) if is_float(x.dtype) else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return nn.activation(x, "hard_tanh", alpha=known_number(min, low), beta=known_number(max, high))
