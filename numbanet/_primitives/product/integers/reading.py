"""Checks of the arguments that the quantised operations share."""

import numpy as np
from numpy.typing import ArrayLike

from ...._core.graph import Value, as_operand
from ...._core.sizes import is_below
from ...._core.tensors import Form
from ...._simd.dots import INT8, UINT8

# A byte is at most 255 from its zero point.
LONGEST_SUM = (2**31 - 1) // 255**2


def as_zero_point(name: str, zero_point: ArrayLike | Value, dtype: np.dtype) -> np.ndarray | Value:
    """In the dtype of its data. A stand-in must have that already, and the rule refuses data that is not integers."""
    found = as_operand(name, zero_point)
    if isinstance(found, Value) or found.dtype == dtype or dtype.kind not in "iu":
        return found
    if found.dtype.kind not in "iu":
        raise TypeError(f"{name} has dtype {found.dtype}, but must hold integers")
    limits, numbers = np.iinfo(dtype), found.ravel().tolist()
    if outside := [number for number in numbers if not limits.min <= number <= limits.max]:
        raise ValueError(f"{name} holds {outside[0]}, but {dtype} goes from {limits.min} to {limits.max}")
    return found.astype(dtype)


def require_zero_point(name: str, zero_point: Form, dtype: np.dtype) -> None:
    if zero_point.dtype != dtype:
        raise TypeError(f"{name} has dtype {zero_point.dtype}, but must have that of its data, {dtype}")


def require_bytes(name: str, x: Form, zero_point: Form) -> None:
    if x.dtype not in (INT8, UINT8):
        raise TypeError(f"{name} has dtype {x.dtype}, but must be int8 or uint8")
    require_zero_point(f"{name}_zero_point", zero_point, x.dtype)


def require_short_sums(terms: int) -> None:
    if is_below(LONGEST_SUM, terms):
        raise ValueError(f"a sum of {terms:,} products could leave int32; at most {LONGEST_SUM:,} are allowed")


def is_single(x: Form) -> bool:
    """Whether it may be one number, for all that is known of its sizes."""
    return not any(is_below(1, size) or is_below(size, 1) for size in x.shape)
