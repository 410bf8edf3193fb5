"""The circular and hyperbolic functions of float32 and float64 vectors, and their inverses. tanh is elementary."""

import math

import numpy as np

from . import coefficients as fits
from .arithmetic import (
    convert,
    copysign,
    exact_fma,
    fma,
    parts_of,
    polynomial,
    reinterpret,
    signbit,
    splat,
    sqrt,
    where,
)
from .elementary import NEGLIGIBLE, log1p, quarter_expm1
from .rare_lanes import c_cos, c_sin, redo_lanes
from .values import Value, Vector

_HALF_PI = "1.570796326794896619231321691639751442098584699687552910487472296"
# By the bytes of a float.
_SIN, _COS = {4: fits.SIN_32, 8: fits.SIN_64}, {4: fits.COS_32, 8: fits.COS_64}
_ATAN = {4: fits.ATAN_32, 8: fits.ATAN_64}
_LARGEST_REDUCED = {4: 2.0**18, 8: 2.0**45}  # beyond it, rounding 2/π leaves an angle that the fits do not cover


def _quarter_turns(x: Vector) -> tuple[Vector, Vector, Vector]:
    """Write |x| as n·π/2 + r. Returns sin r, cos r, and a word whose low bits are n."""
    size, r, rounder = x.dtype.itemsize, abs(x), 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    rounded = fma(r, 2 / math.pi, rounder)
    n = rounded - rounder
    for part in parts_of(_HALF_PI, 3, x):
        r = exact_fma(n, -part, r)
    square = r * r
    sine = fma(r * square, polynomial(square, _SIN[size]), r)
    cosine = polynomial(square, (1, -0.5, *_COS[size]))
    return sine, cosine, reinterpret(rounded, f"u{size}")


def _is_huge(x: Vector) -> Vector:
    return (abs(x) > _LARGEST_REDUCED[x.dtype.itemsize]) & (abs(x) < math.inf)


def _negated(condition: Vector, x: Vector) -> Vector:
    return where(condition, -x, x)


def sin(x: Vector) -> Vector:
    sine, cosine, n = _quarter_turns(x)
    return redo_lanes(_is_huge(x), _negated((n & 2 != 0) ^ signbit(x), where(n & 1 == 0, sine, cosine)), c_sin, x)


def cos(x: Vector) -> Vector:
    sine, cosine, n = _quarter_turns(x)
    return redo_lanes(_is_huge(x), _negated(n + 1 & 2 != 0, where(n & 1 == 0, cosine, sine)), c_cos, x)


def _c_tan(x: Value) -> Value:
    wide = convert(x, np.float64)
    return convert(c_sin(wide) / c_cos(wide), x)


def tan(x: Vector) -> Vector:
    sine, cosine, n = _quarter_turns(x)
    ratio = where(n & 1 == 0, sine, -cosine) / where(n & 1 == 0, cosine, sine)
    return redo_lanes(_is_huge(x), _negated(signbit(x), ratio), _c_tan, x)


def arctan2(y: Vector, x: Vector) -> Vector:
    rise, run = abs(y), abs(x)
    steep = rise > run
    t = where(steep, run, rise) / where(steep, rise, run)
    t = where(rise == run, where(rise == 0, rise, 1), t)  # two zeros, or two infinities
    angle = fma(t * (t * t), polynomial(t * t, _ATAN[x.dtype.itemsize]), t)
    angle = where(steep, math.pi / 2 - angle, angle)
    return copysign(where(signbit(x), math.pi - angle, angle), y)


def arctan(x: Vector) -> Vector:
    return arctan2(x, splat(1, x))


def arcsin(x: Vector) -> Vector:
    return arctan2(x, sqrt(exact_fma(-x, x, 1)))


def arccos(x: Vector) -> Vector:
    return arctan2(sqrt(exact_fma(-x, x, 1)), x)


def sinh(x: Vector) -> Vector:
    quarter = quarter_expm1(abs(x))
    return where(abs(x) < NEGLIGIBLE, x, copysign(fma(quarter / (quarter + 0.25), 0.5, 2 * quarter), x))


def cosh(x: Vector) -> Vector:
    half = fma(quarter_expm1(abs(x)), 2, 0.5)
    return half + 0.25 / half


def _log_of_sum(x: Vector, excess: Vector) -> Vector:
    """ln(x + √(x² ± 1)), given by how much that sum exceeds 1. Where x² may overflow, this is ln 2x."""
    huge = x > 1 / NEGLIGIBLE
    return log1p(where(huge, x, excess)) + where(huge, convert(math.log(2), x), 0)


def arcsinh(x: Vector) -> Vector:
    return copysign(_log_of_sum(abs(x), abs(x) + x * x / (1 + sqrt(fma(x, x, 1)))), x)


def arccosh(x: Vector) -> Vector:
    return where(x < 1, math.nan, _log_of_sum(x, x - 1 + sqrt(exact_fma(x, x, -1))))


def arctanh(x: Vector) -> Vector:
    return copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x)
