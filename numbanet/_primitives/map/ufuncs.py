"""NumPy's real ufuncs as formulas of vectors.

The operands have the dtypes of NumPy's loop and equally many lanes, and booleans are masks. No operand traps.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ... import _simd as simd
from ..._simd import Vector, convert, elementary, isnan, splat, trigonometry, where
from . import curves, division, powers
from .operators import total


class Ufunc(NamedTuple):
    function: Callable[..., Vector]
    cycles: float  # for one register, roughly


def square(x: Vector) -> Vector:
    return x * x


def positive(x: Vector) -> Vector:
    return x


def sign(x: Vector) -> Vector:
    return curves.sign(x) if x.dtype.kind == "f" else convert(x > 0, x) - convert(x < 0, x)


def heaviside(x: Vector, at_zero: Vector) -> Vector:
    return where(x == 0, at_zero, where(x < 0, 0, where(x > 0, 1, x)))


def maximum(x: Vector, y: Vector) -> Vector:
    return where(isnan(x), x, simd.maximum(y, x))


def minimum(x: Vector, y: Vector) -> Vector:
    return where(isnan(x), x, simd.minimum(y, x))


def fmax(x: Vector, y: Vector) -> Vector:
    return where(isnan(y), x, simd.maximum(y, x))


def fmin(x: Vector, y: Vector) -> Vector:
    return where(isnan(y), x, simd.minimum(y, x))


def floor(x: Vector) -> Vector:
    return simd.floor(x) if x.dtype.kind == "f" else x


def ceil(x: Vector) -> Vector:
    return simd.ceil(x) if x.dtype.kind == "f" else x


def trunc(x: Vector) -> Vector:
    return simd.trunc(x) if x.dtype.kind == "f" else x


def isinf(x: Vector) -> Vector:
    return abs(x) == math.inf if x.dtype.kind == "f" else x != x


def isfinite(x: Vector) -> Vector:
    return abs(x) < math.inf if x.dtype.kind == "f" else x == x


def less(x: Vector, y: Vector) -> Vector:
    if x.dtype == y.dtype:
        return x < y
    return (x < 0) | ~(y < 0) & (convert(x, np.uint64) < convert(y, np.uint64))  # one is int64, the other uint64


def less_equal(x: Vector, y: Vector) -> Vector:
    return x <= y if x.dtype == y.dtype else ~less(y, x)


def greater(x: Vector, y: Vector) -> Vector:
    return less(y, x)


def greater_equal(x: Vector, y: Vector) -> Vector:
    return less_equal(y, x)


def equal(x: Vector, y: Vector) -> Vector:
    return x == y if x.dtype == y.dtype else (x == convert(y, x)) & (convert(x, np.int64) >= 0)


def not_equal(x: Vector, y: Vector) -> Vector:
    return ~equal(x, y)


def logical_and(x: Vector, y: Vector) -> Vector:
    return (x != 0) & (y != 0)


def logical_or(x: Vector, y: Vector) -> Vector:
    return (x != 0) | (y != 0)


def logical_xor(x: Vector, y: Vector) -> Vector:
    return (x != 0) ^ (y != 0)


def logical_not(x: Vector) -> Vector:
    return x == 0


def left_shift(x: Vector, count: Vector) -> Vector:
    last = 8 * x.dtype.itemsize - 1
    return where(count & ~last == 0, x << (count & last), 0)


def right_shift(x: Vector, count: Vector) -> Vector:
    last = 8 * x.dtype.itemsize - 1
    return where(count & ~last == 0, x >> (count & last), x >> last if x.dtype.kind == "i" else 0)


def logaddexp(x: Vector, y: Vector) -> Vector:
    gap = where(x == y, 0, abs(x - y))  # equal infinities have none
    return simd.maximum(x, y) + elementary.log1p_unit(elementary.exp_nonpositive(-gap))


def deg2rad(x: Vector) -> Vector:
    return x * (splat(math.pi, x) / 180)


def rad2deg(x: Vector) -> Vector:
    return x * (180 / splat(math.pi, x))


UFUNCS: dict[str, Ufunc] = {
    "add": Ufunc(total, 1),
    "subtract": Ufunc(operator.sub, 1),
    "multiply": Ufunc(operator.mul, 1),
    "divide": Ufunc(operator.truediv, 5),
    "floor_divide": Ufunc(division.floor_divide, 20),
    "remainder": Ufunc(division.remainder, 14),
    "fmod": Ufunc(division.fmod, 12),
    "reciprocal": Ufunc(division.reciprocal, 5),
    "power": Ufunc(powers.power, 50),
    "square": Ufunc(square, 1),
    "sqrt": Ufunc(simd.sqrt, 7),
    "cbrt": Ufunc(powers.cbrt, 35),
    "hypot": Ufunc(powers.hypot, 14),
    "negative": Ufunc(operator.neg, 1),
    "positive": Ufunc(positive, 0),
    "absolute": Ufunc(abs, 1),
    "fabs": Ufunc(abs, 1),
    "sign": Ufunc(sign, 2),
    "copysign": Ufunc(simd.copysign, 1),
    "signbit": Ufunc(simd.signbit, 1),
    "heaviside": Ufunc(heaviside, 3),
    "maximum": Ufunc(maximum, 2),
    "minimum": Ufunc(minimum, 2),
    "fmax": Ufunc(fmax, 2),
    "fmin": Ufunc(fmin, 2),
    "floor": Ufunc(floor, 1),
    "ceil": Ufunc(ceil, 1),
    "trunc": Ufunc(trunc, 1),
    "rint": Ufunc(simd.rint, 1),
    "isnan": Ufunc(isnan, 1),
    "isinf": Ufunc(isinf, 1),
    "isfinite": Ufunc(isfinite, 1),
    "less": Ufunc(less, 1),
    "less_equal": Ufunc(less_equal, 1),
    "greater": Ufunc(greater, 1),
    "greater_equal": Ufunc(greater_equal, 1),
    "equal": Ufunc(equal, 1),
    "not_equal": Ufunc(not_equal, 1),
    "logical_and": Ufunc(logical_and, 1),
    "logical_or": Ufunc(logical_or, 1),
    "logical_xor": Ufunc(logical_xor, 1),
    "logical_not": Ufunc(logical_not, 1),
    "bitwise_and": Ufunc(operator.and_, 1),
    "bitwise_or": Ufunc(operator.or_, 1),
    "bitwise_xor": Ufunc(operator.xor, 1),
    "invert": Ufunc(operator.invert, 1),
    "left_shift": Ufunc(left_shift, 2),
    "right_shift": Ufunc(right_shift, 2),
    "exp": Ufunc(elementary.exp, 8),
    "exp2": Ufunc(elementary.exp2, 8),
    "expm1": Ufunc(elementary.expm1, 10),
    "log": Ufunc(elementary.log, 10),
    "log2": Ufunc(elementary.log2, 10),
    "log10": Ufunc(elementary.log10, 20),
    "log1p": Ufunc(elementary.log1p, 16),
    "logaddexp": Ufunc(logaddexp, 16),
    "sin": Ufunc(trigonometry.sin, 14),
    "cos": Ufunc(trigonometry.cos, 14),
    "tan": Ufunc(trigonometry.tan, 16),
    "arcsin": Ufunc(trigonometry.arcsin, 18),
    "arccos": Ufunc(trigonometry.arccos, 18),
    "arctan": Ufunc(trigonometry.arctan, 12),
    "arctan2": Ufunc(trigonometry.arctan2, 14),
    "sinh": Ufunc(trigonometry.sinh, 12),
    "cosh": Ufunc(trigonometry.cosh, 12),
    "tanh": Ufunc(elementary.tanh, 8),
    "arcsinh": Ufunc(trigonometry.arcsinh, 30),
    "arccosh": Ufunc(trigonometry.arccosh, 26),
    "arctanh": Ufunc(trigonometry.arctanh, 22),
    "deg2rad": Ufunc(deg2rad, 1),
    "radians": Ufunc(deg2rad, 1),
    "rad2deg": Ufunc(rad2deg, 1),
    "degrees": Ufunc(rad2deg, 1),
}
