"""Powers and roots, with the special cases of C99."""

import math
import operator
from collections.abc import Callable

import numpy as np

from ..._simd import (
    Variable,
    Vector,
    any_lane,
    bit_length,
    convert,
    copysign,
    fma,
    fold_lanes,
    loop,
    maximum,
    splat,
    sqrt,
    trunc,
    when,
    where,
)
from ..._simd.elementary import exp, exp_of_log, log

_SHORTCUTS: dict[float, Callable[[Vector], Vector]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    -1: lambda x: 1 / x,
    0.5: lambda x: where(x == -math.inf, math.inf, abs(sqrt(x))),
}


def _integer_power(x: Vector, y: Vector) -> Vector:
    """By squaring. A negative exponent gives the truncated fraction."""
    result, square, bits = Variable(splat(1, x)), Variable(x), Variable(where(y < 0, y & 1, y))
    for _ in loop(bit_length(fold_lanes(operator.or_, bits.value))):
        result.value = where(bits.value & 1 == 0, result.value, result.value * square.value)
        square.value *= square.value
        bits.value >>= 1
    return where((y < 0) & (abs(x) != 1), 0, result.value)


def _float_power(x: Vector, y: Vector) -> Vector:
    size = where((y == 0) | (abs(x) == 1), 1, exp_of_log(abs(x), y))
    of_whole = where(trunc(y * 0.5) == y * 0.5, size, copysign(size, x))
    return where(trunc(y) == y, of_whole, where((x < 0) & (x > -math.inf), math.nan, size))


def power(x: Vector, y: Vector) -> Vector:
    if x.dtype.kind != "f":
        return _integer_power(x, y)
    # Each lane takes the formula of its own exponent, so that no result depends on its neighbours.
    result, is_general = Variable(x), splat(True, y == y)
    for exponent, shortcut in _SHORTCUTS.items():
        is_general &= y != exponent
        with when(any_lane(y == exponent)):
            result.value = where(y == exponent, shortcut(x), result.value)
    with when(any_lane(is_general)):
        result.value = where(is_general, _float_power(x, y), result.value)
    return result.value


def cbrt(x: Vector) -> Vector:
    guess = copysign(exp(log(abs(x)) * (1 / 3)), x)
    improved = fma(x / (guess * guess) - guess, 1 / 3, guess)  # by Newton's step
    return where((x == 0) | (abs(x) == math.inf), x, improved)


def hypot(x: Vector, y: Vector) -> Vector:
    larger, limit = maximum(abs(x), abs(y)), 2.0 ** (np.finfo(x.dtype).maxexp * 3 // 8)
    scale = where(larger > limit, limit**-2, where(larger < 1 / limit, convert(limit**2, x), 1))  # keeps the squares
    a, b = x * scale, y * scale
    return where((abs(x) == math.inf) | (abs(y) == math.inf), math.inf, sqrt(fma(a, a, b * b)) / scale)
