"""What NumPy's ufuncs, `where` and `astype` become in a graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.arrays import read_dtype
from ..._core.calls import call
from ..._core.dispatch import Key, offer
from ..._core.gradients import summed_to
from ..._core.operation import Arguments, Reading, always, declare
from ..._core.tensors import Form, Operand
from ..._primitives.map.cells import MAP, broadcast_shape
from ..._primitives.map.fusion import converted, mapped
from ..._primitives.map.promotion import common_dtype
from ..._primitives.map.ufuncs import UFUNCS
from ..._simd import where as choose_lanes
from .slopes import SLOPES

for _name in ("ufunc", "where", "cell_gradient", "cast"):
    offer(_name, MAP)


def _require_real(name: str, *dtypes: np.dtype) -> None:
    if any(dtype.kind == "c" for dtype in dtypes):
        raise TypeError(f"{name} needs real numbers here, not {', '.join(map(str, dtypes))}")


def _read_ufunc(*arrays: Form, name: str) -> Reading:
    if name not in UFUNCS:
        raise ValueError(f"this release of numbanet has no ufunc {name!r}; a later one may")
    _require_real(name, *[x.dtype for x in arrays])
    *dtypes, dtype = getattr(np, name).resolve_dtypes((*[x.dtype for x in arrays], None))
    return Reading(Form(broadcast_shape(arrays), dtype), title=name, name=name, dtypes=dtypes, dtype=dtype)


def _plan_ufunc(key: Key, *arrays: Operand, name: str, dtypes: Sequence[np.dtype], dtype: np.dtype) -> Operand:
    function, cycles = UFUNCS[name]
    return mapped(function, list(map(converted, arrays, dtypes)), dtype, cycles)


def _ufunc_gradient(dy: Any, y: Any, *, arrays: Sequence[Any], name: str) -> Arguments:
    if name not in SLOPES:  # its results are steps, flags or integers
        return {}
    return {"arrays": [summed_to(dy * slope, x.shape) for slope, x in zip(SLOPES[name](y, *arrays), arrays)]}


@declare("*arrays", _read_ufunc, _plan_ufunc, gradient=_ufunc_gradient, is_elementwise=always, takes_deferred=True)
def ufunc(arrays: Sequence[Any], name: str) -> Any:
    """`getattr(numpy, name)(*arrays)`."""
    return call(ufunc, arrays, {"name": name})


def _read_where(condition: Form, a: Form, b: Form) -> Reading:
    _require_real("where", condition.dtype, a.dtype, b.dtype)
    return Reading(Form(broadcast_shape([condition, a, b]), common_dtype([a.dtype, b.dtype])))


def _plan_where(key: Key, condition: Operand, a: Operand, b: Operand) -> Operand:
    dtype = common_dtype([a.dtype, b.dtype])
    return mapped(choose_lanes, [converted(condition, np.dtype(bool)), converted(a, dtype), converted(b, dtype)], dtype)


def _where_gradient(dy: Any, y: Any, *, condition: Any, a: Any, b: Any) -> Arguments:
    return {"a": summed_to(np.where(condition, dy, 0), a.shape), "b": summed_to(np.where(condition, 0, dy), b.shape)}


@declare(
    "condition a b", _read_where, _plan_where, gradient=_where_gradient, is_elementwise=always, takes_deferred=True
)
def where(condition: Any, a: Any, b: Any) -> Any:
    return call(where, (condition, a, b), {})


@declare(
    "dy share",
    lambda dy, share: _read_where(dy, share, share),
    lambda key, dy, share: _plan_where(key, dy, share, dy.program.constant(0, share.dtype)),
    is_elementwise=always,
    takes_deferred=True,
)
def cell_gradient(dy: Any, share: Any) -> Any:
    """`share`, which is dy times a slope, but 0 wherever dy is. A `where` would give wrong second derivatives."""
    return call(cell_gradient, (dy, share), {})


def _read_cast(x: Form, *, dtype: Any) -> Reading:
    dtype = read_dtype("dtype", dtype)
    if dtype != x.dtype:
        _require_real("a cast", x.dtype, dtype)
    return Reading(Form(x.shape, dtype), dtype=dtype)


@declare(
    "x",
    _read_cast,
    lambda key, x, dtype: converted(x, dtype),
    gradient=lambda dy, y, x, dtype: {"x": dy.astype(x.dtype)},
    is_elementwise=always,
    takes_deferred=True,
)
def cast(x: Any, dtype: str) -> Any:
    return call(cast, (x,), {"dtype": dtype})
