"""What a filter computes on: how a cell is read, how two are combined, and how a result is written."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import FLOAT32, FLOAT64, is_float
from ..._core.casts import Decode, Encode, float_dtypes
from ..._simd import Pointer, Vector, convert, copysign, fma, maximum, reinterpret, where
from ..._simd.arithmetic import truncated
from ..map.promotion import sum_dtype
from .problems import Filter, Fold

_INT16, _UINT16, _INT32 = np.dtype(np.int16), np.dtype(np.uint16), np.dtype(np.int32)
_LEAST_SLACK_ULPS, _MOST_SLACK_BITS, _MOST_SLACK = 8, 32, 2.0**-7


class Sums(NamedTuple):
    """Cells are numbers. An integer result is cut towards zero and wraps around, as in C."""

    source: str
    target: str
    fill: Any
    # A mean's factor, as a sum of two floats. The mean of equal cells is then exactly their value.
    scale: tuple[Any, Any] | None
    # A sum that lies this little below a whole number has only been rounded there, and is not cut to the one before.
    slack: Any

    def decode(self, bits: Vector, like: Pointer) -> Vector:
        return convert(Decode(self.source)(bits), like)

    def padding(self, like: Pointer) -> Any:
        return self.fill

    def combine(self, total: Vector, cells: Vector) -> Vector:
        return total + cells

    def encode(self, total: Vector, like: Pointer) -> Vector:
        is_exact = total.dtype.kind != "f"
        if self.scale or not is_exact:
            total = convert(total, self.slack)
            if self.target != "bool" and "int" not in self.target:
                return Encode(self.target)(fma(total, self.scale[0], total * self.scale[1]) if self.scale else total)
            slack = self.slack if is_exact and not self.source.startswith("int") else copysign(self.slack, total)
            if self.scale:  # the slack covers the scale's second part, where the cells are small
                total = fma(total, self.scale[0], slack if is_exact else fma(total, self.scale[1], slack))
            total = _whole(total if self.scale else total + slack, self.target)
        return convert(total, like) != 0 if self.target == "bool" else convert(total, like)


class Ranks(NamedTuple):
    """Cells are unsigned integers in whose order the largest wins, so that one instruction serves every extreme."""

    fill: Any
    flip: Any  # the bits to invert: the sign of a signed integer, and all of them for a minimum
    infinity: Any  # its bits, if the cells are floats

    def decode(self, bits: Vector, like: Pointer) -> Vector:
        if self.infinity is None:
            return bits ^ self.flip
        is_nan = bits & np.iinfo(bits.dtype).max >> 1 > self.infinity
        return where(is_nan, -1, _mirrored(bits) ^ self.flip)

    def padding(self, like: Pointer) -> Any:
        return self.decode(self.fill, like)

    def combine(self, total: Vector, cells: Vector) -> Vector:
        return maximum(total, cells)

    def encode(self, total: Vector, like: Pointer) -> Vector:
        return total ^ self.flip if self.infinity is None else _mirrored(total ^ self.flip)


Cells = Sums | Ranks


def _whole(numbers: Vector, dtype: str) -> Vector:
    """Integers whose low bits are those of the numbers in `dtype`."""
    if dtype == "uint64":
        numbers = where(numbers < 2.0**63, numbers, numbers - 2.0**64)
    return truncated(numbers, np.int32 if np.can_cast(dtype, np.int32) else np.int64)


def _mirrored(bits: Vector) -> Vector:
    """From the bits of a float to a signed integer of the same order, and back."""
    signs = reinterpret(bits, f"i{bits.dtype.itemsize}") >> 8 * bits.dtype.itemsize - 1
    return bits ^ reinterpret(signs, bits) >> 1


def holds(dtype: np.dtype, number: float) -> bool:
    return bool(nearest_cell(dtype, number).astype(FLOAT64) == number)


def nearest_cell(dtype: np.dtype, number: float) -> np.ndarray:
    """For integers: cut towards zero and kept in range, which changes no order."""
    if is_float(dtype):
        with np.errstate(over="ignore"):
            return np.array(number).astype(dtype)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array(0 if math.isnan(number) else int(min(max(number, least), most)), dtype)


def float_dtype(source: np.dtype, target: np.dtype) -> np.dtype:
    """The float in which sums are kept. Only for bytes is float32 fine enough to decide an integer result."""
    if is_float(target):
        return np.result_type(float_dtypes("x", source)[0], float_dtypes("y", target)[0])
    has_bytes = (source.itemsize == 1 and target.itemsize <= 2) or (source == FLOAT32 and target.itemsize == 1)
    return FLOAT32 if has_bytes else FLOAT64


def _rounding_ulps(problem: Filter) -> float:
    """Equal weights round a flat image's sum the same way at each tap. Those of a bell curve round it at random."""
    if problem.stencil:
        return problem.area / 4
    return math.sqrt(sum(window.kernel for window in problem.windows))


def slack_of(problem: Filter, dtype: np.dtype) -> float:
    if problem.slack is not None or is_float(problem.x.dtype):
        return problem.slack or 0.0
    bits = 1 if problem.x.dtype == bool else min(8 * problem.x.dtype.itemsize, _MOST_SLACK_BITS)
    ulps = _rounding_ulps(problem) if _integer_dtype(problem) is None else 0
    return min(max(ulps, _LEAST_SLACK_ULPS) * float(np.finfo(dtype).eps) * 2**bits, _MOST_SLACK)


def _has_whole_weights(problem: Filter) -> bool:
    if problem.stencil:
        return not is_float(problem.stencil.weights.dtype)
    return all(window.weights is not None and not is_float(window.weights.dtype) for window in problem.windows)


def _integer_dtype(problem: Filter) -> np.dtype | None:
    """One in which the sums are exact, and that has more lanes than the float that would be."""
    source, target = problem.x.dtype, problem.dtype
    if is_float(source) or source.itemsize > 2 or (problem.reads_fill and not holds(source, problem.fill)):
        return None
    if problem.fold is Fold.SUM:  # what overflows here would wrap around in the result
        return _INT16 if not is_float(target) and target.itemsize <= 2 and _has_whole_weights(problem) else None
    largest = problem.area * (256**source.itemsize - 1)
    return _UINT16 if source.kind != "i" and largest < 1 << 16 else _INT32 if largest < 1 << 31 else None


def _sums(problem: Filter, terms: int) -> tuple[Sums, np.dtype]:
    exact = _integer_dtype(problem)
    floats = sum_dtype(float_dtype(problem.x.dtype, problem.dtype), terms if exact is None else 1)
    dtype, number, scale, area = floats if exact is None else exact, floats.type, None, problem.area
    if problem.fold is Fold.MEAN:
        high = np.nextafter(number(1 / area), number(0))  # so that the rest is positive, and keeps an infinity
        top, bottom = float(high).as_integer_ratio()
        scale = high, number((bottom - top * area) / (bottom * area))
    fill = nearest_cell(floats if exact is None else problem.x.dtype, problem.fill).astype(dtype)[()]
    return Sums(problem.x.dtype.name, problem.dtype.name, fill, scale, number(slack_of(problem, floats))), dtype


def _ranks(problem: Filter) -> tuple[Ranks, np.dtype]:
    source = problem.x.dtype
    dtype = np.dtype(f"u{source.itemsize}")
    ones = np.iinfo(dtype).max
    flip = (0 if source.kind in "bu" else ones // 2 + 1) ^ (ones if problem.fold is Fold.MINIMUM else 0)
    infinity = np.array(np.inf, source).view(dtype)[()] if is_float(source) else None
    return Ranks(nearest_cell(source, problem.fill).view(dtype)[()], dtype.type(flip), infinity), dtype


def cells_for(problem: Filter, terms: int) -> tuple[Cells, np.dtype]:
    """With the dtype that they are computed in. An extreme must keep its dtype."""
    return _ranks(problem) if problem.fold.is_extreme else _sums(problem, terms)
