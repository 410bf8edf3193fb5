"""The table of ONNX operators, and what their translations share.

A translation takes a node's inputs by position and its attributes by name, so one parameter serves where a later opset
turned an attribute into an input. It calls numbanet's functions, which compute on constants and record on symbols.
It is also given `opset` and `outputs`, the number of results that the node asks for, if it has such parameters.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._graph import Symbol, glue

OPERATORS: dict[str, Callable[..., Any]] = {}

# The opsets whose operators were looked at. An operator that a later one redefines is refused, not guessed at.
OLDEST_OPSET, NEWEST_OPSET = 9, 29


class NeedsValues(Exception):
    """A symbol decides a shape or an option, so the model must be traced with the inputs behind it known."""

    def __init__(self, symbol: Symbol) -> None:
        self.symbol = symbol


def operator(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def enter(translation: Callable[..., Any]) -> Callable[..., Any]:
        OPERATORS[name] = translation
        return translation

    return enter


def known(value: Any) -> list[Any]:
    """The numbers in an attribute or an input; none, if it is left out."""
    if isinstance(value, Symbol):
        raise NeedsValues(value)
    return [] if value is None else np.ravel(value).tolist()


def known_number(value: Any, default: Any) -> Any:
    numbers = known(value)
    if len(numbers) > 1:
        raise ValueError(f"an input that must be one number holds {len(numbers)}")
    return numbers[0] if numbers else default


def choice(name: str, value: Any, meanings: dict[Any, Any]) -> Any:
    if value not in meanings:
        raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(map(repr, meanings))}")
    return meanings[value]


def are_constants(*values: Any) -> bool:
    return not any(isinstance(value, Symbol) for value in values)


def in_dtype(x: Any, dtype: np.dtype) -> Any:
    """`x` cast to `dtype`. ONNX's operators keep the dtype of their data, where NumPy's rules may widen it."""
    if x.dtype == dtype:
        return x
    return x.astype(dtype) if are_constants(x) else glue.cast(x, dtype.name)
