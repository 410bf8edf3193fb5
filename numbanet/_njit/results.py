"""Finds the types of a call's results when the user's function compiles, by the operation's rule on open sizes."""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba.core.errors import TypingError

from .._core import enums
from .._core.sizes import input_size
from .._core.structures import as_tuple
from .._graph.symbols import Symbol
from .sites import Form, value_of

Results = list[list[Any]]  # the dtype and the number of axes of each


def _guess(name: str, form: Form, counter: Iterator[int]) -> object:
    """A value of this form. A number stands for any other, since it decides no type; if it does, the call says so."""
    match form:
        case ["array", dtype, ndim]:
            number = next(counter)
            return Symbol(tuple(input_size(number, axis) for axis in range(ndim)), np.dtype(dtype))
        case ["tuple", *items] if name in ("axis", "axes"):
            return tuple(range(len(items)))
        case ["tuple", *items]:
            return tuple(_guess(name, item, counter) for item in items)
        case ["int" | "uint"] | ["constant", int()] if form[-1] is not True and form[-1] is not False:
            return 0 if name in ("axis", "axes", "origin") else 1
        case ["float" | "float32"]:
            return 1.0
        case ["bool" | "enum", *_]:
            return _choices(form)[0]
    return value_of(form, iter(()), [])


def _choices(form: Form) -> list[object]:
    """Every value that a flag or an enum member may have at run time."""
    if form[0] == "enum":
        return [member for member in getattr(enums, form[1]) if member.name not in enums.SENTINELS]
    return [False, True] if form[0] == "bool" else []


def _results(function: Callable[..., Any], arguments: dict[str, object]) -> Results:
    """A bad option is left out where it can be, so that the call raises at run time what Python would."""
    parameters = inspect.signature(function).parameters
    optional = [
        name
        for name, value in arguments.items()
        if parameters[name].default is not inspect.Parameter.empty and not isinstance(value, Symbol | np.dtype)
    ]
    errors = []
    for dropped in itertools.chain(*(itertools.combinations(optional, count) for count in range(len(optional) + 1))):
        try:
            results = function(**{name: value for name, value in arguments.items() if name not in dropped})
            return [[y.dtype.name, y.ndim] for y in as_tuple(results)]
        except (TypeError, ValueError) as error:
            errors.append(error)
    raise TypingError(str(errors[0]))


def result_types(function: Callable[..., Any], forms: dict[str, Form]) -> Results:
    counter = itertools.count()
    arguments = {name: _guess(name, form, counter) for name, form in forms.items()}
    results = _results(function, arguments)
    for name, form in forms.items():
        for choice in _choices(form):
            other = results
            with contextlib.suppress(TypingError):  # then that value is refused at run time
                other = _results(function, arguments | {name: choice})
            if other != results:
                raise TypingError(f"in njit code, {name} must be a constant, since it can decide the result's type")
    return results
