"""`eltwise`, `add` and `multiply`."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.arrays import FLOAT32, is_half
from .._core.calls import call
from .._core.casts import cast
from .._core.dispatch import lookup, register
from .._core.enums import EltwiseMode
from .._core.options import read_enum
from .._core.program import Program
from .._core.tensors import Tensor
from .._simd import Vector, isnan, maximum, minimum, where
from .maps import Formula, broadcast_shape, map_broadcast, map_cells
from .promotion import common_dtype, read_arrays, settle_scalars, sum_dtype

# How many arrays one pass combines. Each count is a compiled variant, and more streams than this gain little.
_MOST_INPUTS = 4


def _keeping_nan(result: Vector, b: Vector) -> Vector:
    # Choosing `b` instead of a constant would let LLVM turn a running maximum into a masked store, slow on AMD.
    return where(isnan(b), np.nan, result) if b.dtype.kind == "f" else result


def larger(a: Vector, b: Vector) -> Vector:
    """The maximum, which is NaN if either is."""
    return _keeping_nan(maximum(a, b), b)


def smaller(a: Vector, b: Vector) -> Vector:
    return _keeping_nan(minimum(a, b), b)


def total(*values: Vector) -> Vector:
    return functools.reduce(operator.add, values)


def product(*values: Vector) -> Vector:
    return functools.reduce(operator.mul, values)


def largest(*values: Vector) -> Vector:
    return functools.reduce(larger, values)


for _mode, _formula in ((EltwiseMode.PROD, product), (EltwiseMode.SUM, total), (EltwiseMode.MAXIMUM, largest)):
    register("eltwise", _mode, map_cells, _formula)
register("add", None, map_cells, total)
register("multiply", None, map_cells, product)


def combined(formula: Formula, arrays: Sequence[Tensor], by: Any = map_cells) -> Tensor:
    """Fold `arrays` from the left with `formula`, under NumPy's rules for shapes and dtypes."""
    dtype = common_dtype([x.dtype for x in arrays])
    if dtype.kind == "c":
        raise TypeError(f"the arrays have dtype {dtype}, but this operation needs real numbers")
    broadcast_shape(arrays)
    if dtype.kind == "b" and formula is total:
        formula = largest
    computed = FLOAT32 if is_half(dtype) else dtype
    if formula is total:
        computed = sum_dtype(computed, len(arrays))
    result = cast(arrays[0], computed)
    for first in range(1, len(arrays), _MOST_INPUTS - 1):
        more = [cast(x, computed) for x in arrays[first : first + _MOST_INPUTS - 1]]
        result = map_broadcast(formula, [result, *more], computed, by=by)
    return cast(result, dtype)


def _plan_eltwise(program: Program, *arrays: Tensor, mode: Any) -> Tensor:
    mode = read_enum("mode", mode, EltwiseMode)
    program.describe("eltwise", mode)
    kernel, formula = lookup("eltwise", mode)
    return combined(formula, arrays, kernel)


def _plan_pair(program: Program, a: Tensor, b: Tensor, *, operation: str) -> Tensor:
    program.describe(operation)
    kernel, formula = lookup(operation)
    return combined(formula, (a, b), kernel)


def eltwise(arrays: Any, mode: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """The product, sum or maximum of any number of arrays, cell by cell. `mode` is an `EltwiseMode`.

    Shapes broadcast and dtypes combine as in NumPy.
    """
    return call(_plan_eltwise, read_arrays(arrays), {"mode": mode}, out, settle_scalars)


def add(a: Any, b: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """a + b, with NumPy's broadcasting and dtypes."""
    return call(_plan_pair, (a, b), {"operation": "add"}, out, settle_scalars)


def multiply(a: Any, b: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """a · b, with NumPy's broadcasting and dtypes."""
    return call(_plan_pair, (a, b), {"operation": "multiply"}, out, settle_scalars)
