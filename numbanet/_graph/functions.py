"""The table of NumPy's functions that a stand-in has. An array's method of the same name is the same function."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from .._core.errors import untraceable
from .._core.operation import Function

FUNCTIONS: dict[str, Callable[..., Any]] = {}
_signature = functools.cache(inspect.signature)


def numpy_function(*names: str) -> Callable[[Function], Function]:
    """Enter a function under NumPy's names for it, with NumPy's names for its parameters."""

    def enter(function: Function) -> Function:
        FUNCTIONS.update({f"np.{name}": function for name in names or [function.__name__]})
        return function

    return enter


def call_numpy(name: str, /, *args: object, **options: object) -> Any:
    if name not in FUNCTIONS:
        raise untraceable(name, "numbanet has no such operation")
    options = {option: value for option, value in options.items() if not (option == "out" and value is None)}
    try:
        _signature(FUNCTIONS[name]).bind(*args, **options)
    except TypeError as error:
        raise untraceable(f"this call of {name}", str(error)) from None
    return FUNCTIONS[name](*args, **options)
