"""Operations that ONNX graphs need between the public ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.calls import call
from .._core.program import Program
from .._core.tensors import Tensor
from .._simd import Vector, where
from .arithmetic import combined
from .maps import Formula, sliced
from .promotion import settle_scalars


def _difference(a: Vector, b: Vector) -> Vector:
    return a - b


def _quotient(a: Vector, b: Vector) -> Vector:
    if a.dtype.kind == "f":
        return a / b
    magnitude = where(b == 0, 0, abs(a) // where(b == 0, 1, abs(b)))
    return where((a < 0) ^ (b < 0), -magnitude, magnitude)


def _plan_formula(program: Program, a: Tensor, b: Tensor, *, operation: str, formula: Formula) -> Tensor:
    if a.dtype.kind == b.dtype.kind == "b":
        raise TypeError(f"a and b hold booleans, but {operation} needs numbers")
    program.describe(operation)
    return combined(formula, (a, b))


def _plan_slice(program: Program, x: Tensor, *, slices: Sequence[slice]) -> Tensor:
    if len(slices) > x.ndim:
        raise ValueError(f"there are {len(slices)} slices, but x has shape {x.shape}")
    program.describe("slice")
    slices = [*slices, *[slice(None)] * (x.ndim - len(slices))]
    return sliced(x, [range(size)[part] for size, part in zip(x.shape, slices)])


def subtract(a: Any, b: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """a - b, with NumPy's broadcasting and dtypes."""
    return call(_plan_formula, (a, b), {"operation": "subtract", "formula": _difference}, out, settle_scalars)


def divide(a: Any, b: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """a / b. Integers keep their dtype: the quotient is rounded toward zero, and is 0 where b is."""
    return call(_plan_formula, (a, b), {"operation": "divide", "formula": _quotient}, out, settle_scalars)


def strided_slice(x: Any, slices: Sequence[slice], *, out: np.ndarray | None = None) -> np.ndarray:
    """A copy of `x[tuple(slices)]`, with one `slice` for each leading axis."""
    return call(_plan_slice, (x,), {"slices": slices}, out)
