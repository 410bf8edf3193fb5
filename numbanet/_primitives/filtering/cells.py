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

_UINT16 = np.dtype(np.uint16)
_SLACK_ULPS, _MOST_SLACK_BITS = 8, 32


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
        is_unsigned, total = total.dtype.kind == "u", convert(total, self.slack)
        if self.target != "bool" and "int" not in self.target:
            return Encode(self.target)(fma(total, self.scale[0], total * self.scale[1]) if self.scale else total)
        slack = self.slack if is_unsigned else copysign(self.slack, total)
        total = fma(total, self.scale[0], slack) if self.scale else total + slack
        if self.target == "uint64":
            total = where(total < 2.0**63, total, total - 2.0**64)
        whole = convert(truncated(total, np.int32 if np.can_cast(self.target, np.int32) else np.int64), like)
        return whole != 0 if self.target == "bool" else whole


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


def float_dtype(problem: Filter, terms: int) -> np.dtype:
    """The float in which sums of this many terms are kept. Integers take float32 only where it is exact for them."""
    source, target = problem.x.dtype, problem.dtype
    if is_float(target):
        return sum_dtype(np.result_type(float_dtypes("x", source)[0], float_dtypes("y", target)[0]), terms)
    return sum_dtype(FLOAT32 if source.itemsize == 1 and target.itemsize <= 2 else FLOAT64, terms)


def slack_of(problem: Filter, dtype: np.dtype) -> float:
    if problem.slack is not None or is_float(problem.x.dtype):
        return problem.slack or 0.0
    return _SLACK_ULPS * float(np.finfo(dtype).eps) * 2 ** min(8 * problem.x.dtype.itemsize, _MOST_SLACK_BITS)


def _sums(problem: Filter, terms: int) -> tuple[Sums, np.dtype]:
    source, dtype = problem.x.dtype, float_dtype(problem, terms)
    number, scale, slack = dtype.type, None, dtype.type(slack_of(problem, dtype))
    if problem.fold is Fold.MEAN:
        area = math.prod(window.kernel for window in problem.windows)
        high = np.nextafter(number(1 / area), number(0))  # so that the rest is positive, and keeps an infinity
        top, bottom = float(high).as_integer_ratio()
        scale = high, number((bottom - top * area) / (bottom * area))
        is_bytes = source == np.uint8 and (not problem.reads_fill or holds(source, problem.fill))
        dtype = _UINT16 if is_bytes and area * 255 <= np.iinfo(_UINT16).max else dtype
    return Sums(source.name, problem.dtype.name, nearest_cell(dtype, problem.fill)[()], scale, slack), dtype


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
