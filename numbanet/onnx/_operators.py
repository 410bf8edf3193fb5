"""The table of ONNX operators, and what their translations share.

A translation takes a node's inputs by position and its attributes by name, so one parameter serves where a later opset
turned an attribute into an input. It calls numbanet's functions, which compute on constants and record on symbols.
It is also given `opset` and `outputs`, whether the node asks for each of its results, if it has such parameters.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.options import read_axis
from .._graph.symbols import Symbol

Value = np.ndarray | Symbol

OPERATORS: dict[str, Callable[..., Any]] = {}

STANDARD_DOMAINS = ("", "ai.onnx")

# A later opset may redefine any operator, so it is refused, not guessed at.
NEWEST_OPSET = 29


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


def known_axes(axes: Value | list[int] | None, ndim: int) -> list[int]:
    """The axes, counted from the first. Left out, they are all; an empty list is none."""
    found = [read_axis("each of axes", axis, ndim) for axis in (range(ndim) if axes is None else known(axes))]
    if len(set(found)) < len(found):
        raise ValueError(f"axes is {known(axes)}, but must name no axis twice")
    return found


def choice(name: str, value: Any, meanings: dict[Any, Any]) -> Any:
    if value not in meanings:
        raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(map(repr, meanings))}")
    return meanings[value]


def are_constants(*values: Any) -> bool:
    return not any(isinstance(value, Symbol) for value in values)


def in_dtype(x: Any, dtype: np.dtype) -> Any:
    """`x` cast to `dtype`. ONNX's operators keep the dtype of their data, where NumPy's rules may widen it."""
    return x.astype(dtype, copy=False)
