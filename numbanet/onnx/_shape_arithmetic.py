"""Operators on the small arrays that Shape gives. Their open sizes stay formulas, so none of this becomes a step."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core.arrays import is_float
from .._core.sizes import larger_size, smaller_size
from .._graph.symbols import Symbol
from ._assumptions import are_same, is_at_least
from ._network import Call
from ._reading.files import dtype_of
from ._values import MOST_NUMBERS, WHOLE_BELOW, Value, cells_of, from_cells

# These only move cells, which NumPy does for any objects. With each, the inputs that it moves.
_MOVING = {"Concat": slice(None), "Where": slice(1, None)} | dict.fromkeys(
    ["Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"], slice(1)
)


def _magnitude(a: int) -> int:
    return a if is_at_least(a, 0) else -a


def _truncated(a: int, b: int) -> int:
    if are_same(b, 0):
        return 0
    return _magnitude(a) // _magnitude(b) * (1 if is_at_least(a, 0) == is_at_least(b, 0) else -1)


def _modulo(a: int, b: int, fmod: int = 0) -> int:
    return 0 if are_same(b, 0) else a - b * (_truncated(a, b) if fmod else a // b)


_ON_WHOLE_NUMBERS: dict[str, Callable[..., int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Abs": _magnitude,
    "Max": lambda *sizes: functools.reduce(larger_size, sizes),
    "Min": lambda *sizes: functools.reduce(smaller_size, sizes),
    **dict.fromkeys(["Floor", "Ceil", "Round"], lambda a: a),
}
_ON_INTEGERS: dict[str, Callable[..., int]] = {"Div": _truncated, "Mod": _modulo}
_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "Equal": are_same,
    "GreaterOrEqual": is_at_least,
    "LessOrEqual": lambda a, b: is_at_least(b, a),
    "Less": lambda a, b: not is_at_least(a, b),
    "Greater": lambda a, b: not is_at_least(b, a),
}


def _whole_numbers(x: Value) -> np.ndarray | None:
    if not isinstance(x, np.ndarray):
        return cells_of(x)
    if x.size > MOST_NUMBERS or x.dtype not in WHOLE_BELOW or (x.dtype.kind == "f" and (x % 1 != 0).any()):
        return None
    return np.array(list(map(int, x.flat)), object).reshape(x.shape)


def _each(function: Callable[..., object], *cells: np.ndarray) -> np.ndarray:
    operands = [each[None] for each in np.broadcast_arrays(*cells)]  # without axes, the result would be no array
    return np.frompyfunc(function, len(cells), 1)(*operands)[0, ...]


def _rounded_quotient(x: Value, rounding: Callable[[int, int], int]) -> np.ndarray | None:
    """Exporters divide sizes as floats. No quotient of whole numbers that a float holds rounds to a whole one."""
    if not (isinstance(x, Symbol) and x.node and x.node.name in ("divide", "multiply") and is_float(x.dtype)):
        return None
    a, b = x.node.arguments["a"], x.node.arguments["b"]
    if x.node.name == "multiply":
        b = 1 / b if isinstance(b, np.ndarray) and (np.frexp(b)[0] == 0.5).all() else None
    a, b = _whole_numbers(a), _whole_numbers(None if b is None else b if isinstance(b, Symbol) else np.asarray(b))
    if a is None or b is None or any(are_same(divisor, 0) for divisor in b.flat):
        return None
    return _each(rounding, a, b)


def _rounded(call: Call, x: Value) -> Value | None:
    dtype = dtype_of("the result", call.attributes["to"]) if call.operator == "Cast" else x.dtype
    rounding = {"Floor": operator.floordiv, "Ceil": lambda a, b: -(-a // b), "Cast": _truncated}[call.operator]
    cells = cells_of(x)
    if cells is None and not (call.operator == "Cast" and is_float(dtype)):
        cells = _rounded_quotient(x, rounding)
    if cells is not None and dtype == np.bool_ and cells_of(x) is not None:
        return ~_each(lambda a: are_same(a, 0), cells).astype(bool)
    return from_cells(cells, dtype) if cells is not None and dtype in WHOLE_BELOW else None


def on_sizes(call: Call, inputs: Sequence[Value], translate: Callable[..., Any]) -> Any:
    """The results of a call that is shape arithmetic; None for any other. `translate` does it to constants."""
    name = call.operator
    if name in ("Floor", "Ceil", "Cast") and isinstance(inputs[0], Symbol) and call.opset >= 6:
        return _rounded(call, inputs[0])
    moved = range(len(inputs))[_MOVING.get(name, slice(None))]
    if all(cells_of(inputs[number]) is None for number in moved):
        return None
    cells, dtype = [_whole_numbers(inputs[number]) for number in moved], inputs[moved[0]]
    if any(each is None for each in cells) or any(
        isinstance(x, Symbol) for n, x in enumerate(inputs) if n not in moved
    ):
        return None
    dtype, whole = dtype.dtype, [each for each in cells if each is not None]
    if name in _MOVING:
        results = translate(*inputs[: moved.start], *whole, *inputs[moved.stop :])
        results = results if isinstance(results, tuple) else (results,)
        return tuple(from_cells(y, dtype) for y in results) if sum(map(np.size, results)) <= MOST_NUMBERS else None
    if "axis" in call.attributes:  # the old opsets' way to broadcast
        return None
    if name in _COMPARISONS:
        return _each(_COMPARISONS[name], *whole).astype(bool)
    if name in _ON_WHOLE_NUMBERS or (name in _ON_INTEGERS and dtype.kind == "i"):
        options = {"fmod": call.attributes.get("fmod", 0)} if name == "Mod" else {}
        return from_cells(_each(functools.partial((_ON_WHOLE_NUMBERS | _ON_INTEGERS)[name], **options), *whole), dtype)
    if name == "ReduceProd" and len(inputs) == whole[0].ndim == 1 and set(call.attributes) <= {"keepdims"}:
        total = math.prod(whole[0].tolist())
        return from_cells([total] if call.attributes.get("keepdims", 1) else total, dtype)
    return None
