"""`erf`, in terms of which exporters write GELU."""

import math
from typing import Any

import numpy as np

from ..._core.calls import call
from ..._core.casts import float_dtypes
from ..._core.dispatch import Key, offer
from ..._core.operation import Reading, always, declare
from ..._core.tensors import Form, Operand
from ..._primitives.map.cells import MAP
from ..._primitives.map.fusion import converted, mapped
from ..._simd import Vector, copysign, fma, polynomial, where
from ..._simd.elementary import normal_tail

_SLOPE = 2 / math.sqrt(math.pi)
_SERIES = [_SLOPE * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(15)]
_SMALL = 0.75  # below this, 1 - erfc would cancel, and Taylor's series is short

offer("erf", MAP)


def _erf(x: Vector) -> Vector:
    near_zero = x * polynomial(x * x, _SERIES[: 8 if x.dtype == np.float32 else None])
    further = copysign(fma(normal_tail(x * math.sqrt(2))[0], -2, 1), x)
    return where(abs(x) >= _SMALL, further, near_zero)


def _plan_erf(key: Key, x: Operand) -> Operand:
    computed, dtype = float_dtypes("x", x.dtype)
    return converted(mapped(_erf, [converted(x, computed)], computed, 24), dtype)


@declare(
    "x",
    lambda x: Reading(Form(x.shape, float_dtypes("x", x.dtype)[1])),
    _plan_erf,
    gradient=lambda dy, y, x: {"x": dy * _SLOPE * np.exp(-x * x)},
    is_elementwise=always,
    takes_deferred=True,
)
def erf(x: Any) -> Any:
    return call(erf, (x,), {})
