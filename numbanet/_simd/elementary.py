"""Exponentials, logarithms and their kin, of float32 and float64 vectors or scalars, with no table or branch."""

import math
from typing import Any, NamedTuple

import numpy as np

from . import coefficients as fits
from .arithmetic import convert, exact_fma, fma, maximum, minimum, parts_of, polynomial, reinterpret, where
from .exponents import exponent_of, has_exponent_instructions, mantissa_of, scaled
from .numba_types import traced

NEGLIGIBLE = 2.0**-60  # beside 1, in either dtype
_LN2 = math.log(2)
_LOG10_E = "0.4342944819032518276511289189166050822944"


class _Format(NamedTuple):
    bits: type  # the unsigned integer of the same width
    mantissa: int
    bias: int
    ln2: tuple[float, float]  # the first part is short, so that its product with any exponent is exact
    expm1: tuple[float, ...]
    exp: tuple[float, ...]
    coth: tuple[float, ...]
    atanh: tuple[float, ...]
    tail: tuple[float, ...]
    tail_divisor: tuple[float, ...]


_SINGLE = _Format(
    np.uint32, 23, 127, (0.693359375, _LN2 - 0.693359375),
    fits.EXPM1_32, fits.EXP_32, fits.COTH_32, fits.ATANH_32, fits.TAIL_32, fits.TAIL_DIVISOR_32,
)  # fmt: skip
_DOUBLE = _Format(
    np.uint64, 52, 1023, (0.6931471803691238, 1.9082149292705877e-10),
    fits.EXPM1_64, fits.EXP_64, fits.COTH_64, fits.ATANH_64, fits.TAIL_64, fits.TAIL_DIVISOR_64,
)  # fmt: skip


def _format(x: Any) -> _Format:
    return _SINGLE if x.dtype.itemsize == 4 else _DOUBLE


def _bits(x: Any) -> Any:
    return reinterpret(x, _format(x).bits)


def _word(number: int, x: Any) -> Any:
    """A constant that keeps the type of x's bits, even if they are a scalar."""
    return convert(number, _format(x).bits)


def _rounder(offset: int, x: Any) -> float:
    return 1.5 * 2 ** _format(x).mantissa + offset  # floats of this size are whole numbers


def _reduce(x: Any, offset: int, rough: bool = False, unit: float = 1) -> tuple[Any, Any]:
    """Write x as n·unit·ln 2 + r. Returns r, and a word whose low bits are n + offset. `rough` rounds ln 2."""
    form, rounder = _format(x), _rounder(offset, x)
    rounded = fma(x, 1 / (unit * _LN2), rounder)
    n = rounded - rounder
    for part in (_LN2,) if rough else form.ln2:
        x = fma(n, -unit * part, x)
    return x, _bits(rounded)


def _power_of_two(biased_exponent: Any, x: Any) -> Any:
    return reinterpret(biased_exponent << _word(_format(x).mantissa, x), x)


def _raised(x: Any, exponent: Any) -> Any:
    """x·2^n, for a word whose low bits are n plus twice the bias."""
    if has_exponent_instructions(x):
        return scaled(x, reinterpret(exponent, x) - _rounder(2 * _format(x).bias, x))
    half = exponent >> _word(1, x)  # 2^n is applied in two halves, since it may itself overflow or underflow
    return x * _power_of_two(half, x) * _power_of_two(exponent - half, x)


def _in_exp_range(x: Any, unit: float = 1) -> Any:
    """Clamp x to where e^(x·unit) has become 0 or infinite."""
    return minimum(maximum(x, _vanishing_point(x) / unit), (_format(x).bias + 2) * _LN2 / unit)


@traced
def exp(x: Any) -> Any:
    form = _format(x)
    r, exponent = _reduce(_in_exp_range(x), 2 * form.bias)
    return _raised(polynomial(r, (1, 1, *form.expm1)), exponent)


@traced
def exp2(x: Any) -> Any:
    form, x = _format(x), _in_exp_range(x, _LN2)
    rounder = _rounder(2 * form.bias, x)
    rounded = x + rounder
    return _raised(polynomial((x - (rounded - rounder)) * _LN2, (1, 1, *form.expm1)), _bits(rounded))


def _vanishing_point(x: Any) -> float:
    """Where e^x has rounded to 0."""
    return -(_format(x).bias + _format(x).mantissa + 2) * _LN2


def _decay_terms(x: Any, rough: bool, unit: float) -> list[float]:
    form = _format(x)
    return [term / unit**power for power, term in enumerate((1, *form.exp) if rough else (1, 1, *form.expm1))]


def _decay_factors(x: Any, rough: bool = False, unit: float = 1) -> tuple[Any, Any]:
    """Two normal numbers whose product is `_decay`: its polynomial lowered, and 2^n raised by as much."""
    lift = _format(x).mantissa + 2
    r, exponent = _reduce(x, _format(x).bias + lift, rough, unit)
    return polynomial(r, [term * 2.0**-lift for term in _decay_terms(x, rough, unit)]), _power_of_two(exponent, x)


def _decay(x: Any, rough: bool = False, unit: float = 1) -> Any:
    """e^(x/unit), from the vanishing point to 0. A power of two as the unit changes no digit."""
    if has_exponent_instructions(x):
        r, exponent = _reduce(x, 0, rough, unit)
        return scaled(polynomial(r, _decay_terms(x, rough, unit)), reinterpret(exponent, x) - _rounder(0, x))
    series, power = _decay_factors(x, rough, unit)
    return series * power


@traced
def exp_nonpositive(x: Any, rough: bool = False) -> Any:
    """A cheaper `exp`, for x ≤ 0 or NaN. `rough` is cheaper still, and errs about as much as rounding x would."""
    return _decay(maximum(x, _vanishing_point(x)), rough)


def exp_or_zero(x: Any) -> Any:
    """A rough e^x for x ≤ 0 or NaN, or 0 once its products could be subnormal, which are a hundred times slower."""
    form = _format(x)
    return where(x < -(form.bias - form.mantissa) * _LN2, 0, _decay(x, rough=True))


@traced
def expm1_nonpositive(x: Any) -> Any:
    """e^x - 1, for x ≤ 0 or NaN."""
    form = _format(x)
    r, exponent = _reduce(maximum(x, -(form.mantissa + 3) * _LN2), form.bias, rough=True)  # 2^n damps the error
    scale = _power_of_two(exponent, x)
    return fma(fma(r * r, polynomial(r, form.expm1), r), scale, scale - 1)


def quarter_expm1(x: Any) -> Any:
    """(e^x - 1)/4, which stays finite: x is clamped just beyond where cosh overflows."""
    form = _format(x)
    r, exponent = _reduce(minimum(maximum(x, -(form.mantissa + 3) * _LN2), (form.bias + 2.25) * _LN2), form.bias - 2)
    scale = _power_of_two(exponent, x)
    return fma(fma(r * r, polynomial(r, form.expm1), r), scale, scale - 0.25)


@traced
def expm1(x: Any) -> Any:
    return where(abs(x) < NEGLIGIBLE, x, 4 * quarter_expm1(x))


def _coth_term(r: Any) -> Any:
    """c = r·coth(r/2), for which e^r = (c + r)/(c - r). Where a division follows anyway, this is the cheaper way."""
    return polynomial(r * r, (2, *_format(r).coth))


@traced
def sigmoid(x: Any) -> Any:
    form = _format(x)
    # Both sides of the fraction are lowered, so that e^-x overflows only where the result is 0.
    drop = form.mantissa + 2
    x = minimum(maximum(x, -(form.bias + 1 + drop) * _LN2), (drop + 2) * _LN2)
    r, exponent = _reduce(-x, form.bias - drop)
    c = _coth_term(r)
    one = reinterpret(_bits(c - r) - _word(drop << form.mantissa, x), x)  # times 2^-drop, sparing the multiplier
    return one / fma(c + r, _power_of_two(exponent, x), one)


@traced
def tanh(x: Any) -> Any:
    """With e^2x = s·(c + r)/(c - r), this is ((s - 1)c + (s + 1)r) / ((s + 1)c + (s - 1)r), where c = r·coth r."""
    form = _format(x)
    limit = (form.mantissa + 4) * _LN2 / 2
    r, exponent = _reduce(minimum(maximum(x, -limit), limit), form.bias, rough=True, unit=0.5)
    # c is 1 + excess, which is never rounded: a CPU without FMA would miss the bound.
    excess = r * r * polynomial(r * r, [term * 2 * 4**power for power, term in enumerate(form.coth)])
    scale = _power_of_two(exponent, x)
    below, above = 1 - scale, 1 + scale  # 1 - s, unlike s - 1, keeps the sign of a zero
    return (fma(-below, excess, above * r) - below) / (fma(above, excess, -below * r) + above)


def _log1p_small(f: Any) -> Any:
    """ln(1 + f) for √½ ≤ 1 + f ≤ √2. It is 2·atanh(s), whose first term 2s equals f - s·f, with f exact."""
    s = f / (f + 2)
    square = s * s
    return fma(s, fma(square, polynomial(square, _format(f).atanh), -f), f)


def _split(x: Any) -> tuple[Any, Any]:
    """Write x as 2^n·fraction, with √½ ≤ fraction < √2. Where ln x is not finite, n or the fraction says so."""
    form = _format(x)
    if has_exponent_instructions(x):
        n, fraction = exponent_of(x), mantissa_of(x)
        halved = fraction >= math.sqrt(2)
        return where(halved, n + 1, n), where(halved, fraction * 0.5, fraction)
    subnormal = x < 2.0 ** (1 - form.bias)
    root_half = int(np.array(math.sqrt(0.5), x.dtype).view(form.bits))
    # The shift makes the exponent step at √2 rather than at 2.
    bits = _bits(where(subnormal, x * 2.0**form.mantissa, x)) + _word((form.bias << form.mantissa) - root_half, x)
    fraction = reinterpret((bits & _word((1 << form.mantissa) - 1, x)) + _word(root_half, x), x)
    whole = convert(2.0**form.mantissa, x)  # its low bits count in ones: AVX2 cannot convert 64-bit integers
    n = reinterpret(bits >> _word(form.mantissa, x) | _bits(whole), x) - (whole + form.bias)
    n = where(subnormal, n - form.mantissa, n)
    return where(x > 0, where(x < math.inf, n, x), where(x == 0, convert(-math.inf, x), math.nan)), fraction


@traced
def log(x: Any) -> Any:
    n, fraction = _split(x)
    return fma(n, _LN2, _log1p_small(fraction - 1))


@traced
def log2(x: Any) -> Any:
    n, fraction = _split(x)
    return fma(_log1p_small(fraction - 1), 1 / _LN2, n)


def _exact_sum(larger: Any, smaller: Any) -> tuple[Any, Any]:
    """The rounded sum, and what the rounding lost."""
    total = larger + smaller
    return total, larger - total + smaller


def _long_log(x: Any) -> tuple[Any, Any]:
    """ln x as a sum of two floats, good for five more bits than one. The second is NaN if the first is not finite."""
    form, (n, fraction) = _format(x), _split(x)
    f = fraction - 1
    s = f / (f + 2)
    square = s * s
    lost = exact_fma(-s, f, f - 2 * s) * (1 - s)  # twice the error of s
    high, low = _exact_sum(n * form.ln2[0], 2 * s)
    low = fma(square, fma(s, polynomial(square, form.atanh), lost), fma(n, form.ln2[1], low + lost))
    total, low = _exact_sum(high, low)
    return where(abs(n) < math.inf, total, high), low


@traced
def log10(x: Any) -> Any:
    """Rounded once, so that powers of ten give whole numbers."""
    (high, low), (factor, rest) = _long_log(x), parts_of(_LOG10_E, 2, x)
    return where(abs(high) < math.inf, exact_fma(high, factor, fma(high, rest, low * factor)), high)


def exp_of_log(x: Any, y: Any) -> Any:
    """e^(y·ln x), with enough digits that a result which the dtype can hold is exact unless y is large."""
    form, (high, low) = _format(x), _long_log(x)
    product = y * high
    low = fma(y, low, exact_fma(y, high, -product))
    clamped, rounder = _in_exp_range(product), _rounder(2 * form.bias, x)
    rounded = fma(clamped, 1 / _LN2, rounder)
    n = rounded - rounder
    r, low = _exact_sum(fma(n, -form.ln2[0], clamped), fma(n, -form.ln2[1], where(clamped == product, low, 0)))
    near_one, lost = _exact_sum(1, r)
    return _raised(near_one + fma(r * r, polynomial(r, form.expm1), fma(low, near_one, lost)), _bits(rounded))


@traced
def log1p(x: Any) -> Any:
    rounded = 1 + x
    correction = where((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)
    return where(x == 0, x, log(rounded) + correction)


@traced
def log1p_unit(x: Any) -> Any:
    """ln(1 + x), for 0 ≤ x ≤ 1 or NaN."""
    halved = x > math.sqrt(2) - 1
    return _log1p_small(where(halved, fma(x, 0.5, -0.5), x)) + where(halved, convert(_LN2, x), 0)


def _mills(x: Any) -> tuple[Any, Any]:
    """Gives a, which is |x| until the density is 0, and Φ(-a)·e^(a²/2). It never rounds a/√2."""
    form, a = _format(x), minimum(abs(x), math.sqrt(-2 * _vanishing_point(x)))
    return a, polynomial(a, form.tail) / polynomial(a, form.tail_divisor)


@traced
def normal_tail(x: Any) -> tuple[Any, Any]:
    """Φ(-|x|) = ½·erfc(|x|/√2), and the density at x."""
    a, ratio = _mills(x)
    bell = _decay(a * a, unit=-2)
    return ratio * bell, bell * (2 * math.pi) ** -0.5


@traced
def tail_moment_factors(x: Any) -> tuple[Any, Any]:
    """Two numbers whose product is |x|·Φ(-|x|). Neither is subnormal, which would slow down saturated data."""
    a, ratio = _mills(x)
    series, power = _decay_factors(a * a, unit=-2)
    return a * power, ratio * series
