"""The table of ONNX operators, and what their translations may return besides values.

A translation takes a node's inputs by position and its attributes by name, so one parameter serves where a later opset
turned an attribute into an input. It calls numbanet's functions, which compute on constants and record on symbols.
If it has such parameters, it is also given `opset`; `outputs`, whether the node asks for each of its results; `node`,
the words that name it in an error; and `captured`, the values that its bodies read. A sequence is a list.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._core.sizes import Shape
from ._values import Value

Translation = TypeVar("Translation", bound=Callable[..., object])

OPERATORS: dict[str, Callable[..., Any]] = {}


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
