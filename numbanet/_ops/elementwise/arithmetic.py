"""`eltwise`, `add` and `multiply`, and their kin that graphs need."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._core.arrays import FLOAT32, is_half
from ..._core.calls import call
from ..._core.dispatch import Key, offer
from ..._core.enums import EltwiseMode
from ..._core.expression import Formula
from ..._core.gradients import summed_to
from ..._core.operation import Arguments, Function, Reading, always, declare
from ..._core.options import read_enum
from ..._core.samples import Sample
from ..._core.tensors import Form, Operand
from ..._primitives.map.cells import MAP, broadcast_shape
from ..._primitives.map.fusion import converted, mapped
from ..._primitives.map.operators import larger, product, total
from ..._primitives.map.promotion import common_dtype, read_arrays, settle_scalars, sum_dtype
from ..._simd import Vector, where

_FORMULAS = {EltwiseMode.PROD: product, EltwiseMode.SUM: total, EltwiseMode.MAXIMUM: larger}
_TRAITS = {"settle": settle_scalars, "is_elementwise": always, "takes_deferred": True}

offer("eltwise", MAP, modes=_FORMULAS)
for _name in ("add", "multiply", "subtract", "divide"):
    offer(_name, MAP)


def _result(arrays: Sequence[Form]) -> Form:
    dtype = common_dtype([x.dtype for x in arrays])
    if dtype.kind == "c":
        raise TypeError(f"the arrays have dtype {dtype}, but this operation needs real numbers")
    return Form(broadcast_shape(arrays), dtype)


def _combine(key: Key, *arrays: Operand, formula: Formula) -> Operand:
    """Fold the arrays from the left."""
    dtype = common_dtype([x.dtype for x in arrays])
    computed = FLOAT32 if is_half(dtype) else dtype
    computed = sum_dtype(computed, len(arrays)) if formula is total else computed
    terms = [converted(x, computed) for x in arrays]
    return converted(functools.reduce(lambda a, b: mapped(formula, [a, b], computed), terms), dtype)


def _read_eltwise(*arrays: Form, mode: Any) -> Reading:
    mode = read_enum("mode", mode, EltwiseMode)
    return Reading(_result(arrays), mode, formula=_FORMULAS[mode])


def _eltwise_gradient(dy: Any, y: Any, *, arrays: Sequence[Any], mode: Any) -> Arguments:
    mode, shares = read_enum("mode", mode, EltwiseMode), [dy] * len(arrays)
    if mode is EltwiseMode.PROD:
        shares = [eltwise([dy, *arrays[:i], *arrays[i + 1 :]], mode) for i in range(len(arrays))]
    if mode is EltwiseMode.MAXIMUM:  # tied maxima share it equally
        wins = [(x == y).astype(dy.dtype) for x in arrays]
        each = dy / eltwise(wins, "sum")
        shares = [each * won for won in wins]
    return {"arrays": [summed_to(share, x.shape) for share, x in zip(shares, arrays)]}


@declare(
    "*arrays",
    _read_eltwise,
    _combine,
    sample=Sample(lambda a: {"arrays": [a.x(), a.x(), a.any(a.x().shape[-1])]}, "mode"),
    gradient=_eltwise_gradient,
    **_TRAITS,
)
def eltwise(arrays: Any, mode: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """The product, sum or maximum of any number of arrays, cell by cell. `mode` is an `EltwiseMode`.

    Shapes broadcast and dtypes combine as in NumPy.

    Shapes: The result has the shape to which `arrays` broadcast.
    Raises: ValueError if there are none, or they do not broadcast. TypeError if one is complex.
    """
    return call(eltwise, read_arrays(arrays), {"mode": mode}, out)


def _of_two(
    formula: Formula, slopes: Callable[[Any, Any, Any], tuple[Any, Any]], *, is_public: bool = False
) -> Callable[[Function], Function]:
    """`slopes(dy, a, b)` gives both gradients, in the result's shape."""

    def rule(a: Form, b: Form) -> Reading:
        if a.dtype.kind == b.dtype.kind == "b" and formula not in (total, product):
            raise TypeError("a and b hold booleans, but a difference or a quotient needs numbers")
        return Reading(_result([a, b]), formula=formula)

    def gradient(dy: Any, y: Any, *, a: Any, b: Any) -> Arguments:
        da, db = slopes(dy, a, b)
        return {"a": summed_to(da, a.shape), "b": summed_to(db, b.shape)}

    sample = Sample(lambda a: {"a": a.x(), "b": a.x()}) if is_public else None
    return declare("a b", rule, _combine, sample=sample, gradient=gradient, **_TRAITS)


@_of_two(total, lambda dy, a, b: (dy, dy), is_public=True)
def add(a: Any, b: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """a + b, with NumPy's broadcasting and dtypes.

    Shapes: `a` and `b` broadcast together.
    Raises: ValueError if they do not. TypeError if either is complex.
    """
    return call(add, (a, b), {}, out)


@_of_two(product, lambda dy, a, b: (dy * b, dy * a), is_public=True)
def multiply(a: Any, b: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """a · b, with NumPy's broadcasting and dtypes.

    Shapes: `a` and `b` broadcast together.
    Raises: ValueError if they do not. TypeError if either is complex.
    """
    return call(multiply, (a, b), {}, out)


@_of_two(operator.sub, lambda dy, a, b: (dy, -dy))
def subtract(a: Any, b: Any) -> np.ndarray:
    return call(subtract, (a, b), {})


def _quotient(a: Vector, b: Vector) -> Vector:
    if a.dtype.kind == "f":
        return a / b
    magnitude = where(b == 0, 0, abs(a) // where(b == 0, 1, abs(b)))
    return where((a < 0) ^ (b < 0), -magnitude, magnitude)


@_of_two(_quotient, lambda dy, a, b: (dy / b, -dy * a / b / b))
def divide(a: Any, b: Any) -> np.ndarray:
    """a / b. Integers keep their dtype: the quotient is rounded toward zero, and is 0 where b is."""
    return call(divide, (a, b), {})
