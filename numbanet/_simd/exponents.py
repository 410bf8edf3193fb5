"""AVX-512's instructions on a float's exponent. Each does the work of several, subnormal numbers and infinities too."""

from typing import Any

from llvmlite import ir

from .arithmetic import lanes
from .shuffles import shuffle
from .target import TARGET, has_feature
from .values import Vector, call_intrinsic

_IS_AVAILABLE = TARGET.name == "avx512" and has_feature("avx512f")
_I32 = ir.IntType(32)
_USUAL_ROUNDING, _POSITIVE_OR_NAN = _I32(4), _I32(0b1100)


def has_exponent_instructions(x: Any) -> bool:
    """They take a register, or a power of two of them."""
    return _IS_AVAILABLE and (x.lanes or 0) >= lanes(x.dtype) and x.lanes.bit_count() == 1


def _instruction(name: str, x: Vector, *others: Any) -> Vector:
    if x.lanes > lanes(x.dtype):
        halves = [
            _instruction(name, *[shuffle(v, v, picks) if isinstance(v, Vector) else v for v in (x, *others)])
            for picks in (range(x.lanes // 2), range(x.lanes // 2, x.lanes))
        ]
        return shuffle(halves[0], halves[1], range(x.lanes))
    operands = [getattr(operand, "llvm", operand) for operand in (x, *others)]
    intrinsic = f"llvm.x86.avx512.mask.{name}.p{'s' if x.dtype.itemsize == 4 else 'd'}.512"
    every_lane = ir.IntType(x.lanes)(-1)
    return x.holding(call_intrinsic(intrinsic, x.llvm.type, *operands, x.llvm, every_lane, _USUAL_ROUNDING))


def exponent_of(x: Vector) -> Vector:
    """⌊log₂|x|⌋, as a float."""
    return _instruction("getexp", x)


def mantissa_of(x: Vector) -> Vector:
    """x / 2^exponent, which is 1 for infinity and for both zeros, and NaN for x < 0."""
    return _instruction("getmant", x, _POSITIVE_OR_NAN)


def scaled(x: Vector, n: Vector) -> Vector:
    """x·2^n."""
    return _instruction("scalef", x, n)
