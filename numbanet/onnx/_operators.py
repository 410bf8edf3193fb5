"""The table of ONNX operators, and what their translations share.

A translation takes a node's inputs by position and its attributes by name, so one parameter serves where a later opset
turned an attribute into an input. It calls numbanet's functions, which compute on constants and record on symbols.
If it has such parameters, it is also given `opset`; `outputs`, whether the node asks for each of its results; `node`,
the words that name it in an error; and `captured`, the values that its bodies read. A sequence is a list.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._core.options import read_axis
from .._core.sizes import Shape
from .._core.structures import leaves
from .._graph.symbols import Symbol
from ._sizes import cells_of, fixed

Value = Any  # an array or a `Symbol`, which has the same operators and methods
Translation = TypeVar("Translation", bound=Callable[..., object])

OPERATORS: dict[str, Callable[..., Any]] = {}

STANDARD_DOMAINS = ("", "ai.onnx")

# A later opset may redefine any operator, so it is refused, not guessed at.
NEWEST_OPSET = 29


class NeedsValues(Exception):
    """An input of the node decides a shape or an option, so the node waits until a program has computed it."""

    def __init__(self, symbol: Symbol) -> None:
        self.symbol = symbol


class Between(NamedTuple):
    """What a translation returns for a node that runs between two programs, as `function(*arguments)` on arrays."""

    function: Callable[..., Any]
    arguments: Sequence[Any]
    by: str = "NumPy"  # as a profile says
    is_pure: bool = True  # if so, it runs only once on constants


class Draw(NamedTuple):
    """What a translation returns for random numbers: `function(shape)` makes them before each run of the program."""

    function: Callable[[Shape], np.ndarray]
    shape: Shape
    dtype: np.dtype


def operator(*names: str) -> Callable[[Translation], Translation]:
    def enter(translation: Translation) -> Translation:
        OPERATORS.update(dict.fromkeys(names, translation))
        return translation

    return enter


def numpy_operator(name: str) -> Callable[[Translation], Translation]:
    """Enter a function of arrays, which runs between two programs."""

    def enter(function: Translation) -> Translation:
        def translation(*inputs: Value, **attributes: object) -> Between:
            return Between(functools.partial(function, **attributes), inputs)

        OPERATORS[name] = translation
        return function

    return enter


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


def choice(name: str, value: Any, meanings: dict[Any, Any]) -> Any:
    if value not in meanings:
        raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(map(repr, meanings))}")
    return meanings[value]


def are_constants(*values: object) -> bool:
    return not any(isinstance(value, Symbol) for value in leaves(values))


def in_dtype(x: Value, dtype: np.dtype) -> Value:
    """`x` cast to `dtype`. ONNX's operators keep the dtype of their data, where NumPy's rules may widen it."""
    return x.astype(dtype, copy=False)
