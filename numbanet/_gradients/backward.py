"""The walk from results back to arguments. It is the same for gradients that are arrays and that are stand-ins."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import is_float, is_half
from .._core.graph import Value
from .._ops.elementwise.arithmetic import add
from .._ops.elementwise.universal import cast

SECOND_DERIVATIVE = "the result that is differentiated depends on a gradient, but numbanet has no second derivatives"


class Call(NamedTuple):
    operands: Sequence[object]
    results: Sequence[Value]
    # gradients(dys, wanted) gives the gradient of each wanted operand from those of the results. None is zeros.
    gradients: Callable[[list[Any], list[bool]], Sequence[Any]]


def is_inexact(x: Value | np.ndarray) -> bool:
    return is_float(x.dtype) or x.dtype.kind == "c"


def without_like(names: Sequence[str], operands: Sequence[object]) -> Sequence[object]:
    """A first operand named `like` only says which graph a call belongs to."""
    return [None, *operands[1:]] if names[0] == "like" else operands


def dependants(calls: Sequence[Call], targets: Sequence[Value], varies: Callable[[Value], bool]) -> set[Value]:
    """The targets, and the values that vary with them."""
    found = set(targets)
    for operands, results, _ in calls:
        if any(isinstance(x, Value) and x in found for x in operands):
            found.update(filter(varies, results))
    return found


def pull_back(
    calls: Sequence[Call],
    seeds: Sequence[tuple[object, Any]],
    targets: Sequence[Value],
    varies: Callable[[Value], bool] = is_inexact,
) -> list[Any]:
    """The gradient of each target, or None for zeros. `seeds` pairs results with their gradients."""
    varying, totals = dependants(calls, targets, varies), dict[Value, Any]()

    def receive(x: object, gradient: Any) -> None:
        if gradient is None or not (isinstance(x, Value) and x in varying):
            return
        if x in totals:  # many small shares would vanish in a half-precision sum
            gradient = add(totals[x], cast(gradient, "float32") if is_half(gradient.dtype) else gradient)
        totals[x] = gradient

    for seed in seeds:
        receive(*seed)
    for operands, results, gradients in reversed(calls):
        wanted = [isinstance(x, Value) and x in varying for x in operands]
        if any(wanted) and any(y in totals for y in results):
            for share in zip(operands, gradients([totals.pop(y, None) for y in results], wanted)):
                receive(*share)
    return list(map(totals.get, targets))
