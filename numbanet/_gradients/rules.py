"""Applies one call's gradient rule to stand-ins, with the care for dtypes and zeros that every rule would repeat."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.arrays import FLOAT32, is_float, is_half
from .._core.gradients import summed_to
from .._core.operation import Arguments, Operation
from .._core.sizes import are_equal
from .._graph.symbols import Symbol
from .._ops.elementwise.activation import activation
from .._ops.elementwise.universal import cell_gradient

Operands = Sequence[Symbol | np.ndarray | None]


def expanded(operation: Operation, arguments: Arguments) -> Any:
    """The results of a fused call, made by the simpler ones whose rules serve it; None if it is not fused."""
    if operation.expansion:
        return operation.expansion(**arguments)
    if (fused := arguments.get("activation")) is None:
        return None
    parts = fused if isinstance(fused, tuple | list) else (fused,)
    sums = operation.function(**{**arguments, "activation": None})
    return activation(sums, **dict(zip(("kind", "alpha", "beta"), parts)))


def _widened(x: Any) -> Any:
    return x.astype(FLOAT32) if x is not None and is_half(x.dtype) else x


def _by_rule(operation: Operation, operands: Operands, options: Arguments, dy: object, y: object) -> list[Any]:
    if operation.gradient is None:
        raise TypeError(f"{operation.name} has no gradient, but the result that is differentiated depends on it")
    with np.errstate(all="ignore"):  # NumPy works out what involves only constants
        by_name = operation.gradient(dy, y, **operation.joined(operands, options))
    if operation.arrays[0].startswith("*"):
        return by_name.get(operation.array_names[0], [None] * len(operands))
    return list(map(by_name.get, operation.array_names))


def _of_cells(
    operation: Operation, operands: Operands, options: Arguments, dy: Symbol, y: Symbol, wanted: Sequence[bool]
) -> list[Any]:
    """A gradient of 0 stays 0 whatever the slope, so a NaN or an infinity in a cell that is not used has no effect."""
    dy, y, wide = _widened(dy), _widened(y), list(map(_widened, operands))
    whole = [np.broadcast_to(x, y.shape) if w and not are_equal(x.shape, y.shape) else x for x, w in zip(wide, wanted)]
    return [
        summed_to(share if share is dy else cell_gradient(dy, share), x.shape) if w and share is not None else None
        for x, w, share in zip(wide, wanted, _by_rule(operation, whole, options, dy, y))
    ]


def gradients_through(
    operation: Operation,
    operands: Operands,
    options: Arguments,
    results: Sequence[Symbol],
    dys: Sequence[Any],
    wanted: Sequence[bool],
) -> list[Symbol | None]:
    """The gradient of each wanted operand, given those of the results. None stands for zeros.

    A gradient has its array's dtype, but that of a half-precision or integer array may be any float.
    """
    if operation.is_elementwise(operation.joined(operands, options)):
        found = _of_cells(operation, operands, options, dys[0], results[0], wanted)
    else:
        ys = [y for y in results if is_float(y.dtype)] or [results[0]]
        dys = [dy.astype(y.dtype) if dy is not None and is_float(y.dtype) else dy for dy, y in zip(dys, ys)]
        found = _by_rule(operation, operands, options, *((tuple(dys), tuple(ys)) if ys[1:] else (dys[0], ys[0])))

    def typed(gradient: Any, x: Any) -> Any:
        return gradient.astype(x.dtype) if x.dtype.kind == "f" and not is_half(x.dtype) else gradient

    return [typed(each, x) if w and each is not None else None for each, x, w in zip(found, operands, wanted)]
