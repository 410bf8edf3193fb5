"""NumPy's ufuncs and other elementwise functions on stand-ins. Python's numbers get their dtype as in NumPy."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._core.arrays import as_array, is_float, read_dtype
from .._core.errors import untraceable
from .._core.graph import Value
from .._core.sizes import Size
from .._ops.elementwise import arithmetic, universal
from .._ops.matmul import matmul
from .._ops.movement.numbers import sequence
from .._ops.movement.views import broadcast_to
from .._primitives.map.ufuncs import UFUNCS
from .functions import numpy_function

# The passes know these by their own operations.
_OPERATIONS = {"add": arithmetic.add, "multiply": arithmetic.multiply, "subtract": arithmetic.subtract}
_COMPARISONS = np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal
_POWERS = {0.5: np.sqrt, -1: np.reciprocal, 1: np.positive, 2: np.square}


def _read(operand: object) -> Any:
    is_kept = type(operand) in (int, float) or isinstance(operand, Value | Size)
    return operand if is_kept else as_array("an operand", operand)


def _kind(operand: Any) -> np.dtype | type:
    return int if isinstance(operand, Size) else getattr(operand, "dtype", type(operand))


def _as_dtype(operand: Any, dtype: np.dtype, others: list[Any]) -> Any:
    if isinstance(operand, Size):
        return sequence(next(x for x in others if isinstance(x, Value)), operand, (), dtype.name)  # type: ignore[arg-type]
    return np.array(operand, dtype) if type(operand) in (int, float) else operand


def _compared(operands: list[Any]) -> list[Any]:
    """An integer array may be compared with any Python integer, whether or not its dtype holds that."""
    array = next(x for x in operands if isinstance(x, Value))
    if array.dtype.kind not in "iu":
        return operands
    limits = np.iinfo(array.dtype)

    def held(x: Any) -> Any:
        if type(x) is int and not limits.min <= x <= limits.max:
            return np.array(np.inf if x > 0 else -np.inf)
        return _as_dtype(x, np.dtype(np.int64), operands) if isinstance(x, Size) else x

    return list(map(held, operands))


def apply(ufunc: np.ufunc, *given: object) -> Any:
    name, operands = ufunc.__name__, list(map(_read, given))
    if ufunc is np.matmul:
        return matmul(*operands)
    if ufunc is np.divmod:
        return apply(np.floor_divide, *given), apply(np.remainder, *given)
    if name not in UFUNCS or getattr(np, name) is not ufunc:
        raise untraceable(f"the ufunc {name}", "numbanet has no such operation")
    operands = _compared(operands) if ufunc in _COMPARISONS else operands
    *dtypes, dtype = ufunc.resolve_dtypes((*map(_kind, operands), None))
    operands = [_as_dtype(x, each, operands) for x, each in zip(operands, dtypes)]
    if ufunc is np.power and isinstance(exponent := operands[1], np.ndarray):
        if dtype.kind in "iu" and (exponent < 0).any():
            raise ValueError("Integers to negative integer powers are not allowed.")
        if is_float(dtype) and not exponent.ndim and float(exponent) in _POWERS:
            return apply(_POWERS[float(exponent)], astype(operands[0], dtype))
        if is_float(dtype) and not exponent.ndim and exponent == 3:
            x = astype(operands[0], dtype)
            return x * x * x
    return _OPERATIONS[name](*operands) if name in _OPERATIONS else universal.ufunc(operands, name)


@numpy_function()
def astype(x: Any, dtype: DTypeLike, *, copy: bool = True) -> Any:
    dtype = read_dtype("dtype", dtype)
    return x if x.dtype == dtype else universal.cast(x, dtype.name)


@numpy_function("copy", "ascontiguousarray")
def copy(a: Any) -> Any:
    """Nothing can change a stand-in, so it serves as its own copy."""
    return a


@numpy_function()
def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    return np.result_type(
        *[x.dtype if isinstance(x, Value) else 0 if isinstance(x, Size) else x for x in arrays_and_dtypes]
    )


@numpy_function()
def where(condition: object, x: object, y: object) -> Any:
    operands = list(map(_read, (condition, x, y)))
    dtypes = np.dtype(bool), *[result_type(*operands[1:])] * 2
    return universal.where(*[_as_dtype(each, dtype, operands) for each, dtype in zip(operands, dtypes)])


@numpy_function()
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    a, low, high = _read(a), min if a_min is None else a_min, max if a_max is None else a_max
    if a.dtype.kind in "iu":  # a Python integer beyond the dtype's range bounds nothing
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    a = a.astype(result_type(a, *[_read(bound) for bound in (low, high) if bound is not None]))
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@numpy_function("round", "around")
def rounded(a: Any, decimals: int = 0) -> Any:
    if decimals:
        raise untraceable("rounding to decimals", "scale, round to whole numbers and scale back")
    return a if a.dtype.kind in "iu" else np.rint(a)


@numpy_function()
def dot(a: Any, b: Any) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return apply(np.multiply, *[x if isinstance(x, Value) else np.asarray(x) for x in (a, b)])
    if np.ndim(b) > 2:
        raise untraceable("np.dot with more than two axes in b", "use @")
    return matmul(a, b)


@numpy_function()
def full_like(a: Any, fill_value: Any, dtype: DTypeLike | None = None) -> Any:
    dtype = a.dtype if dtype is None else read_dtype("dtype", dtype)
    zeros = broadcast_to(sequence(a, 0, (), dtype.name), a.shape)
    if type(fill_value) is int and fill_value == 0:
        return zeros
    return where(
        True, astype(fill_value, dtype) if isinstance(fill_value, Value) else np.full((), fill_value, dtype), zeros
    )


@numpy_function()
def zeros_like(a: Any, dtype: DTypeLike | None = None) -> Any:
    return full_like(a, 0, dtype)


@numpy_function()
def ones_like(a: Any, dtype: DTypeLike | None = None) -> Any:
    return full_like(a, 1, dtype)
