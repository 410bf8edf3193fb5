"""The dtype of a long sum, and NumPy's rules for that of several arrays, under which a Python scalar adopts theirs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.arrays import FLOAT32, FLOAT64, as_array, is_half
from ..._core.casts import cast, fill
from ..._core.graph import Value
from ..._core.tensors import Tensor
from .cells import move
from .walks import Loop

_WEAK = (bool, int, float)
# Each addition may lose 2⁻²⁴ of the running total, so this many lose at most 3e-5 of it.
_LONGEST_FLOAT32_SUM = 512


def sum_dtype(dtype: np.dtype, terms: int) -> np.dtype:
    """The dtype in which to add this many terms of `dtype`, one after another."""
    return FLOAT64 if dtype == FLOAT32 and terms > _LONGEST_FLOAT32_SUM else dtype


def summable(x: Tensor, terms: int) -> Tensor:
    return cast(x, sum_dtype(x.dtype, terms))


def common_dtype(dtypes: Sequence[np.dtype]) -> np.dtype:
    try:
        return np.result_type(*dtypes)
    except TypeError:  # NumPy relates bfloat16 to few other dtypes
        return np.result_type(*[FLOAT32 if is_half(dtype) else dtype for dtype in dtypes])


def read_arrays(arrays: Any) -> Sequence[Any]:
    """The members of a list, or an array's slices along its first axis."""
    if type(arrays) is list and arrays:
        return arrays
    if not isinstance(arrays, list | tuple):
        if isinstance(arrays, str | bytes | dict | set) or not np.iterable(arrays):
            raise TypeError(f"arrays must be a sequence of arrays, not a {type(arrays).__name__}")
        arrays = list(arrays)
    if not arrays:
        raise ValueError("arrays is empty, but it must hold at least one array")
    return arrays


def settle_scalars(operands: Sequence[Any]) -> Sequence[Any]:
    """Turn the Python scalars among `operands` into arrays of the dtype that NumPy gives them."""
    if (
        len(operands) == 2
        and type(operands[1]) is float
        and type(operands[0]) is np.ndarray
        and operands[0].dtype in (FLOAT32, FLOAT64)
    ):
        return operands[0], np.array(operands[1], operands[0].dtype)  # the usual case, in a tenth of the time
    if not any(type(operand) in _WEAK for operand in operands):
        return operands
    operands = [x if type(x) in _WEAK or isinstance(x, Value | None) else as_array("each array", x) for x in operands]
    scalars = [x for x in operands if type(x) in _WEAK]
    dtype = common_dtype([np.dtype(bool), *[x.dtype for x in operands if isinstance(x, np.ndarray | Value)]])
    if not is_half(dtype):
        dtype = np.result_type(dtype, *[type(scalar)(0) for scalar in scalars])
    try:
        return [np.array(x, dtype) if type(x) in _WEAK else x for x in operands]
    except OverflowError as error:
        raise ValueError(f"a scalar does not fit the arrays' dtype {dtype}: {error}") from None


def real_parts(x: Tensor) -> Tensor:
    """A complex tensor as floats, with a last axis for the two parts."""
    return x.view(f"f{x.dtype.itemsize // 2}").at(0, (*x.shape, 2))


def promoted(x: Tensor, dtype: np.dtype, name: str = "an array") -> Tensor:
    """`cast` that can also make complex numbers."""
    if dtype.kind != "c" or x.dtype == dtype:
        return cast(x, dtype, name)
    part = np.dtype(f"f{dtype.itemsize // 2}")
    if x.dtype.kind == "c":
        return cast(real_parts(x), part).view(dtype).at(0, x.shape)
    y = fill(x.program.tensor(x.shape, dtype))
    move(cast(x, part), real_parts(y), [Loop(x.size, (1, 2))])
    return y
