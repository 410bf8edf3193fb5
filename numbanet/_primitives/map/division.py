"""NumPy's quotients and remainders. An integer divided by zero gives 0, and the lowest divided by -1 wraps around."""

import math
import operator

import numpy as np

from ..._simd import Vector, convert, copysign, floor, reinterpret, trunc, where
from ..._simd.arithmetic import exact_fma
from ..._simd.rare_lanes import c_fmod, redo_lanes


def _unsigned_quotient(x: Vector, y: Vector) -> Vector:
    """x // y for y > 0. No CPU divides vectors of integers, but floats do it exactly while the mantissa holds both."""
    carrier = np.finfo(np.float32 if x.dtype.itemsize < 4 else np.float64)
    whole = convert(2.0**carrier.nmant, carrier.dtype)  # its low bits count in ones
    bits = reinterpret(whole, f"u{carrier.dtype.itemsize}")
    top, bottom = (reinterpret(convert(operand, bits) | bits, whole) - whole for operand in (x, y))
    quotient = convert(reinterpret(floor(top / bottom) + whole, bits) ^ bits, x)
    if x.dtype.itemsize < 8:
        return quotient
    return redo_lanes((x | y) >> carrier.nmant != 0, quotient, operator.floordiv, x, y)


def _truncated_quotient(x: Vector, y: Vector) -> Vector:
    """As in C, but x where y is 0."""
    top, bottom = (convert(abs(operand), f"u{x.dtype.itemsize}") for operand in (x, where(y == 0, 1, y)))
    quotient = convert(_unsigned_quotient(top, bottom), x)
    return where(x ^ y < 0, -quotient, quotient)


def fmod(x: Vector, y: Vector) -> Vector:
    if x.dtype.kind != "f":
        return where(y == 0, 0, x - _truncated_quotient(x, y) * y)
    top, bottom = abs(x), abs(y)
    quotient = trunc(top / bottom)
    rest = exact_fma(-quotient, bottom, top)
    rest = where(rest < 0, rest + bottom, rest)  # the division may have rounded up to a whole number
    is_inexact = (quotient > 2.0 ** np.finfo(x.dtype).nmant) & (top < math.inf) & (bottom > 0)
    return redo_lanes(is_inexact, where(top < bottom, x, copysign(rest, x)), c_fmod, x, y)


def _was_rounded_up(rest: Vector, y: Vector) -> Vector:
    """Whether the truncated quotient that left this rest lies above the true one."""
    return (rest != 0) & ((rest < 0) ^ (y < 0))


def remainder(x: Vector, y: Vector) -> Vector:
    rest = fmod(x, y)
    rest = where(_was_rounded_up(rest, y), rest + y, rest)
    return copysign(rest, y) if x.dtype.kind == "f" else rest


def floor_divide(x: Vector, y: Vector) -> Vector:
    if x.dtype.kind != "f":
        quotient = _truncated_quotient(x, y)
        return where(y == 0, 0, quotient - convert(_was_rounded_up(x - quotient * y, y), x))
    rest = fmod(x, y)
    nearly_whole = (x - rest) / y - convert(_was_rounded_up(rest, y), x)
    quotient = floor(nearly_whole)
    quotient = where(nearly_whole - quotient > 0.5, quotient + 1, quotient)
    return where(y == 0, x / y, copysign(quotient, x / y))


def reciprocal(x: Vector) -> Vector:
    return 1 / x if x.dtype.kind == "f" else where(abs(x) == 1, x, 0)
