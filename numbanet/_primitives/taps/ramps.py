"""Evenly spaced fractions, split exactly into whole numbers and remainders by vector code."""

from typing import Any, NamedTuple

import numpy as np

from ..._core.late import bits_of
from ..._simd import Vector, convert, fma, reinterpret, where

LARGEST_DENOMINATOR = 1 << 61
_ROUNDER = 2.0**52  # adding it leaves the nearest whole number in the low bits


def _wrapped(number: int) -> int:
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


class Ramp(NamedTuple):
    """(start + i·step)/denominator for 0 <= i < 2**50. What overflows on the way cancels, if the result fits."""

    whole: Any
    remainder: Any
    whole_step: Any
    remainder_step: Any
    denominator: Any
    inverse: Any

    @classmethod
    def of(cls, start: int, step: int, denominator: int) -> "Ramp":
        (whole, remainder), (whole_step, remainder_step) = divmod(start, denominator), divmod(step, denominator)
        return cls(_wrapped(whole), remainder, _wrapped(whole_step), remainder_step, denominator, 1 / denominator)

    def at(self, i: Vector) -> tuple[Vector, Vector]:
        """The quotient, rounded down, and the remainder. Floats estimate the one, and the other shows their error."""
        start, slope = (convert(part, np.float64) * self.inverse for part in (self.remainder, self.remainder_step))
        nearest = reinterpret(fma(convert(i, np.float64), slope, start) + _ROUNDER, np.int64) - bits_of(_ROUNDER)
        remainder = i * self.remainder_step + self.remainder - nearest * self.denominator
        quotient, is_over = i * self.whole_step + self.whole + nearest, remainder < 0
        return where(is_over, quotient - 1, quotient), where(is_over, remainder + self.denominator, remainder)
