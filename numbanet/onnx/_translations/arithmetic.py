"""Elementwise arithmetic, comparisons and logic."""

import functools
from collections.abc import Callable

import numpy as np

import numbanet as nn

from ..._core.arrays import is_float
from ..._ops.elementwise.arithmetic import divide, subtract
from .._arguments import choice
from .._assumptions import align
from .._operators import OPERATORS, operator
from .._values import Value, are_constants, in_dtype, widened


def by_ufunc(function: Callable[..., Value], *arrays: Value) -> Value:
    """NumPy has few loops for bfloat16, and gives a half-precision result of small integers."""
    align(*arrays)
    dtype = arrays[0].dtype
    y = function(*map(widened, arrays))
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
    OPERATORS[_name] = functools.partial(by_ufunc, _function)


@operator("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    return by_ufunc(lambda x: (x == np.inf) & bool(detect_positive) | (x == -np.inf) & bool(detect_negative), x)


@operator("Mod")
def modulo(a: Value, b: Value, *, fmod: int = 0) -> Value:
    return by_ufunc(np.fmod if fmod else np.remainder, a, b)


@operator("BitShift")
def bit_shift(a: Value, b: Value, *, direction: str) -> Value:
    return by_ufunc(choice("direction", direction, {"LEFT": np.left_shift, "RIGHT": np.right_shift}), a, b)


@operator("Pow")
def power(x: Value, exponent: Value) -> Value:
    if are_constants(exponent) and is_float(x.dtype) and np.array_equal(exponent.astype(x.dtype), exponent):
        exponent = exponent.astype(x.dtype).reshape(
            () if exponent.size == 1 and exponent.ndim <= x.ndim else exponent.shape
        )
    if is_float(x.dtype) or is_float(exponent.dtype):
        return by_ufunc(np.power, x, exponent)
    # Only 1 and -1 have negative powers that are not truncated to 0.
    magnitude = by_ufunc(np.power, x, in_dtype(np.abs(exponent), x.dtype))
    return where((exponent >= 0) | (np.abs(x) == 1), magnitude, np.zeros((), x.dtype))


@operator("Where")
def where(condition: Value, a: Value, b: Value) -> Value:
    align(condition, a, b)
    return np.where(condition, a, b)


def _truncating_divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _binary(on_constants: Callable[..., Value], on_symbols: Callable[..., Value], a: Value, b: Value) -> Value:
    align(a, b)
    return (on_constants if are_constants(a, b) else on_symbols)(a, b)


def _of_many(mode: str, *arrays: Value) -> Value:
    align(*arrays)
    return nn.eltwise(arrays, mode)


add = OPERATORS["Add"] = functools.partial(_binary, np.add, nn.add)
multiply = OPERATORS["Mul"] = functools.partial(_binary, np.multiply, nn.multiply)
OPERATORS["Sub"] = functools.partial(_binary, np.subtract, subtract)
quotient = OPERATORS["Div"] = functools.partial(_binary, _truncating_divide, divide)
OPERATORS["Sum"] = functools.partial(_of_many, "sum")
OPERATORS["Max"] = functools.partial(_of_many, "maximum")


@operator("Mean")
def mean(*arrays: Value) -> Value:
    return in_dtype(_of_many("sum", *map(widened, arrays)) / len(arrays), arrays[0].dtype)
