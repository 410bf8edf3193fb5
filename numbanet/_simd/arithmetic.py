"""Lane-by-lane functions of vectors or scalars."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from llvmlite import ir

from .numba_types import traced
from .target import TARGET
from .values import Pointer, Value, Vector, as_value, builder, call_intrinsic, llvm_type, unify


def _dtype(like: Any) -> np.dtype:
    return np.dtype(like.dtype if isinstance(like, Value | Pointer) else like)


@traced
def lanes(like: Any) -> int:
    """How many elements a vector has, or a register holds of a dtype or of what a pointer points to."""
    return getattr(like, "lanes", None) or TARGET.vector_bytes // _dtype(like).itemsize


@traced
def splat(value: Any, like: Any) -> Vector:
    """A vector with `value` in every lane, typed after a vector, a pointer or a dtype."""
    return as_value(value, _dtype(like), lanes(like))


@traced
def convert(value: Any, like: Any) -> Any:
    """The same numbers in another dtype and as many lanes. Floats become integers by truncating and saturating."""
    return as_value(value, _dtype(like))


def truncated(value: Value, like: Any) -> Value:
    """Floats as signed integers, in one instruction. NaN and what is out of range give any number, as in C."""
    dtype, emit = _dtype(like), builder()
    kind = llvm_type(dtype, value.lanes)
    frozen = ir.Instruction(emit.block, kind, "freeze", [emit.fptosi(value.llvm, kind)])
    emit.block.instructions.append(frozen)
    emit.position_after(frozen)
    return Value(frozen, dtype, value.lanes)


@traced
def reinterpret(value: Any, like: Any) -> Any:
    """The same bits, or the same address, as another dtype."""
    dtype = _dtype(like)
    if isinstance(value, Pointer):
        return Pointer(builder().bitcast(value.llvm, llvm_type(dtype).as_pointer()), dtype)
    count = value.lanes and value.lanes * value.dtype.itemsize // dtype.itemsize
    return Value(builder().bitcast(value.llvm, llvm_type(dtype, count)), dtype, count)


def _intrinsic(name: str, *operands: Any) -> Any:
    values = unify(*operands)
    first = values[0]
    return first.holding(call_intrinsic(f"llvm.{name}.{first.suffix}", first.llvm.type, *[v.llvm for v in values]))


@traced
def fma(a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once where the CPU can."""
    a, b, c = unify(a, b, c)
    return _intrinsic("fmuladd", a, b, c) if a.dtype.kind == "f" else a * b + c


def exact_fma(a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once on every CPU: one without the instruction calls the C library."""
    return _intrinsic("fma", a, b, c)


@traced
def sqrt(x: Any) -> Any:
    return _intrinsic("sqrt", x)


@traced
def floor(x: Any) -> Any:
    return _intrinsic("floor", x)


@traced
def ceil(x: Any) -> Any:
    return _intrinsic("ceil", x)


@traced
def trunc(x: Any) -> Any:
    return _intrinsic("trunc", x)


@traced
def rint(x: Any) -> Any:
    return _intrinsic("rint", x)


@traced
def copysign(magnitude: Any, sign: Any) -> Any:
    return _intrinsic("copysign", magnitude, sign)


@traced
def signbit(x: Any) -> Any:
    return reinterpret(x, f"i{x.dtype.itemsize}") < 0


def bit_length(x: Any) -> Any:
    """How many bits of an integer are left without its leading zeros."""
    zeros = call_intrinsic(f"llvm.ctlz.{x.suffix}", x.llvm.type, x.llvm, as_value(False).llvm)
    return convert(8 * x.dtype.itemsize, x) - x.holding(zeros)


@traced
def isnan(x: Any) -> Any:
    return x != x


@traced
def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    if not isinstance(condition, Value):
        return chosen if condition else otherwise
    if not isinstance(chosen, Pointer):
        chosen, otherwise = (as_value(value, None, condition.lanes) for value in unify(chosen, otherwise))
    return chosen.holding(builder().select(condition.llvm, chosen.llvm, otherwise.llvm))


@traced
def maximum(x: Any, bound: Any) -> Any:
    """The larger, in one instruction. If either is NaN, the result is `x`."""
    return where(bound > x, bound, x)


@traced
def minimum(x: Any, bound: Any) -> Any:
    """The smaller, in one instruction. If either is NaN, the result is `x`."""
    return where(bound < x, bound, x)


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """Horner's rule, the constant term first."""
    result: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def parts_of(digits: str, count: int, like: Any) -> list[float]:
    """Floats of `like`'s dtype, the largest first, whose sum is a constant to `count` times their precision."""
    parts: list[float] = []
    for _ in range(count):
        parts.append(float(_dtype(like).type(float(Fraction(digits) - sum(map(Fraction, parts))))))
    return parts
