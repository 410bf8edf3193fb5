"""Products of bytes, summed four at a time in 32-bit lanes. Each way to do that is exact, on the CPUs that have it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .arithmetic import convert, reinterpret, splat
from .shuffles import shuffle
from .target import TARGET, has_feature
from .values import Vector, call_intrinsic

# (left, right, sums) -> sums. Only the bits of the first two count.
MultiplyAdd = Callable[[Vector, Vector, Vector], Vector]

INT8, UINT8, INT16, INT32 = map(np.dtype, ("int8", "uint8", "int16", "int32"))
# A pair of weights whose magnitudes add up to no more than this, times unsigned bytes, fits in 16 bits.
SMALL_PAIR = 128


class ByteProducts(NamedTuple):
    """Adds to each lane the products of its four bytes on the left with its four signed bytes on the right."""

    name: str
    left: np.dtype
    parts: tuple[MultiplyAdd, ...]  # all of them, one after another; a tile then needs registers only for one
    for_small_pairs: tuple[MultiplyAdd, ...] = ()  # faster, but it would saturate on pairs beyond `SMALL_PAIR`


# x86's names for a register's worth, and what brings those instructions.
_PAIRS, _BYTE_PAIRS, _FEATURE = {
    "avx512": ("avx512.pmaddw.d.512", "avx512.pmaddubs.w.512", "avx512bw"),
    "avx2": ("avx2.pmadd.wd", "avx2.pmadd.ub.sw", "avx2"),
    "sse": ("sse2.pmadd.wd", "ssse3.pmadd.ub.sw.128", "ssse3"),
}.get(TARGET.name, ("", "", ""))
_HAS_PAIRS = bool(_FEATURE) and has_feature(_FEATURE)


def _pair_sums(x: Vector) -> Vector:
    even, odd = (convert(shuffle(x, x, range(first, x.lanes, 2)), INT32) for first in (0, 1))
    return even + odd


def _dot_pairs(left: Vector, right: Vector, sums: Vector) -> Vector:
    """Of 16-bit lanes, each product of which fits in 16 bits."""
    if _HAS_PAIRS:
        return sums + sums.holding(call_intrinsic(f"llvm.x86.{_PAIRS}", sums.llvm.type, left.llvm, right.llvm))
    return sums + _pair_sums(left * right)


def _widening(left: Vector, right: Vector, sums: Vector, *, shift: int) -> Vector:
    """Of the even bytes if `shift` is 8, and of the odd ones if it is 0."""
    left, right = reinterpret(left, np.uint16) << shift >> 8, reinterpret(right, INT16) << shift >> 8
    return _dot_pairs(reinterpret(left, INT16), right, sums)


def _saturating(left: Vector, right: Vector, sums: Vector) -> Vector:
    ones, operands = splat(1, INT16), [reinterpret(x, INT8).llvm for x in (left, right)]
    return _dot_pairs(ones.holding(call_intrinsic(f"llvm.x86.{_BYTE_PAIRS}", ones.llvm.type, *operands)), ones, sums)


def _in_one_instruction(name: str, seen_as: np.dtype, left: Vector, right: Vector, sums: Vector) -> Vector:
    operands = [reinterpret(x, seen_as).llvm for x in (left, right)]
    return sums.holding(call_intrinsic(name, sums.llvm.type, sums.llvm, *operands))


def _choose() -> ByteProducts:
    bits, widening = 8 * TARGET.vector_bytes, (partial(_widening, shift=8), partial(_widening, shift=0))
    has_narrow_vnni = has_feature("avxvnni") or (has_feature("avx512vnni") and has_feature("avx512vl"))
    if {"avx512": has_feature("avx512vnni"), "avx2": has_narrow_vnni}.get(TARGET.name):
        # LLVM 22 declares its operands as bytes, but still reads this older form.
        return ByteProducts("VNNI", UINT8, (partial(_in_one_instruction, f"llvm.x86.avx512.vpdpbusd.{bits}", INT32),))
    if TARGET.name == "neon" and has_feature("dotprod"):
        return ByteProducts("SDOT", INT8, (partial(_in_one_instruction, "llvm.aarch64.neon.sdot.v4i32.v16i8", INT8),))
    if _HAS_PAIRS:
        return ByteProducts("widening", UINT8, widening, (_saturating,))
    return ByteProducts("portable", UINT8, widening)


BYTE_PRODUCTS = _choose()


def add_short_products(left: Vector, right: Vector, sums: Vector) -> Vector:
    """sums + left·right in 32-bit lanes, where `left` is below 2¹⁵ and not negative, and `right` fits in 16 bits."""
    if not _HAS_PAIRS:
        return sums + left * right
    return _dot_pairs(reinterpret(left, INT16), reinterpret(right, INT16), sums)
