"""Reads what a translation must know as Python's numbers: attributes, and inputs that decide shapes or options."""

import math
from typing import Any

import numpy as np

from .._core.options import read_axis
from .._core.sizes import is_open
from .._graph.symbols import Symbol
from .._runtime.memory import require_memory
from ._assumptions import fixed, is_at_least
from ._values import Value, cells_of


class NeedsValues(Exception):
    """An input of the node decides a shape or an option, so the node waits until a program has computed it."""

    def __init__(self, symbol: Symbol) -> None:
        self.symbol = symbol


def known_sizes(value: Value) -> list[int]:
    """The numbers in an attribute or an input, some of which may be open sizes; none, if it is left out."""
    if (cells := cells_of(value)) is not None:
        return cells.ravel().tolist()
    if isinstance(value, Symbol):
        raise NeedsValues(value)
    return [] if value is None else list(value) if isinstance(value, list) else np.ravel(value).tolist()


def known(value: Value) -> list[Any]:
    return list(map(fixed, known_sizes(value)))


def only(numbers: list[Any], default: Any = None) -> Any:
    if len(numbers) > 1 or (default is None and not numbers):
        raise ValueError(f"an input that must be one number holds {len(numbers)}")
    return numbers[0] if numbers else default


def known_number(value: Value, default: Any = None) -> Any:
    return only(known(value), default)


def known_axes(axes: Value | list[int] | None, ndim: int) -> list[int]:
    """The axes, counted from the first. Left out, they are all; an empty list is none."""
    found = [read_axis("each of axes", axis, ndim) for axis in (range(ndim) if axes is None else known(axes))]
    if len(set(found)) < len(found):
        raise ValueError(f"axes is {known(axes)}, but must name no axis twice")
    return found


def choice(name: str, value: Any, meanings: dict[Any, Any] | tuple[str, ...]) -> Any:
    """What an attribute's value means. Those in a tuple mean themselves."""
    if value not in meanings:
        raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(map(repr, meanings))}")
    return meanings[value] if isinstance(meanings, dict) else value


def known_shape(name: str, value: Value, itemsize: int = 0) -> tuple[int, ...]:
    shape = tuple(known_sizes(value))
    if not all(is_at_least(size, 0) for size in shape):
        raise ValueError(f"{name} must not be negative, but is {list(shape)}")
    if not is_open(*shape):
        require_memory(math.prod(shape) * itemsize, f"a constant of shape {list(shape)}")
    return shape


def number_or(x: np.ndarray | None, default: float) -> float:
    return default if x is None or not x.size else x.item()
