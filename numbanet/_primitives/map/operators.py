"""Formulas of two operands that several families use."""

from ..._simd import Vector, isnan, maximum, minimum, where


def _keeping_nan(result: Vector, b: Vector) -> Vector:
    # Choosing `b` instead of a constant would let LLVM turn a running maximum into a masked store, slow on AMD.
    return where(isnan(b), float("nan"), result) if b.dtype.kind == "f" else result


def larger(a: Vector, b: Vector) -> Vector:
    """The maximum, which is NaN if either is."""
    return _keeping_nan(maximum(a, b), b)


def smaller(a: Vector, b: Vector) -> Vector:
    return _keeping_nan(minimum(a, b), b)


def total(a: Vector, b: Vector) -> Vector:
    return a | b if a.dtype.kind == "b" else a + b


def product(a: Vector, b: Vector) -> Vector:
    return a * b
