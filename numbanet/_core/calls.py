"""The one path from a public function to its operation."""

import pickle
from collections.abc import Callable, Hashable, Sequence
from enum import Enum
from functools import partial
from operator import is_
from types import FunctionType
from typing import Any

import numpy as np

from .arrays import as_array, canonical, clean
from .executable import Executable
from .graph import Value
from .late import MOST_VALUES, real_options
from .operation import operation_of
from .program import Program
from .recent import Recent, remember
from .varying import Varying, has_changed, values_for

_KEPT_PROGRAMS = 512
_MOST_VARIANTS = 8  # of a program with late numbers, since its planner's tests of them may come out otherwise

_IMMUTABLE = int, float, str, type(None), Enum, np.number, np.bool_, np.dtype, FunctionType

# By the function, the arrays' shapes and dtypes, and the options. If some options are numbers, which a dict can
# confuse, the program comes with the very values in its key. One with late numbers comes with its tape.
_recent: Recent[Any] = {}


def call(function: Callable[..., Any], arrays: Sequence[Any], options: dict[str, Any], out: Any = None) -> Any:
    """Give the result of a declared function. Options that are left out have their defaults.

    The program is built at the first call with these shapes, dtypes and options, and found again after that. If some
    array is a value of a graph, the call is recorded there instead.
    """
    problem: list[Hashable] = [function]
    given = []
    for array in arrays:
        if type(array) is np.ndarray:
            problem += array.shape, array.dtype
            given.append(array)
        elif array is None:
            problem.append(None)
        else:
            return _call_on_any_arrays(function, arrays, options, out)
    values = options.values()
    try:
        executable, known = _recent[*problem, *options, *values]
    except (KeyError, TypeError, ValueError):  # the latter two from an option that cannot be hashed
        pass
    else:
        if not known or all(map(is_, values, known)) or all(map(_is_same, values, known)):
            return executable.run_as_planned(given, out)
    if not all(array.dtype.isnative for array in given):
        return _call_on_any_arrays(function, arrays, options, out)
    key = *problem, pickled(options)
    if found := _recent.get(key):
        return found[0].run_as_planned(given, out)
    if late := _find_with_late_numbers(function, arrays, options, problem):
        return late[0].run_as_planned([late[1], *given], out)
    executable = _build(function, arrays, options)
    if key[-1] is not None:
        _keep(executable, options, problem, key)
    return executable.run_as_planned(given, out)


def _is_same(value: object, equal: object) -> bool:
    """A dict takes 1 for 1.0 and True, and 0.0 for -0.0, also inside tuples. A rule does not."""
    return value is equal or repr(value) == repr(equal)


def _in_native_order(name: str, value: object) -> np.ndarray:
    array = as_array(name, value)
    return array if array.dtype.isnative else clean(name, array)


def _call_on_any_arrays(function: Callable[..., Any], arrays: Sequence[Any], options: dict[str, Any], out: Any) -> Any:
    operation = operation_of(function)
    arrays = operation.settle(arrays)
    if values := [array for array in arrays if isinstance(array, Value)]:
        if out is not None:
            raise TypeError("out cannot be planned: pass it when the plan is called")
        return values[0].record(operation, arrays, options)
    if not all(type(x) is np.ndarray and x.dtype.isnative for x in arrays):
        arrays = [None if x is None else _in_native_order(name, x) for name, x in operation.named(arrays)]
    return call(function, arrays, options, out)


def _build(
    function: Callable[..., Any], arrays: Sequence[Any], options: dict[str, Any], *, is_late: bool = False
) -> Executable:
    """The program of a graph of one node."""
    program, operation = Program(), operation_of(function)
    if is_late:
        program.input((MOST_VALUES,), np.float64)
    checked = [None if x is None else as_array(name, x) for name, x in operation.named(arrays)]
    inputs = [None if x is None else program.input(x.shape, canonical(x.dtype)) for x in checked]
    return Executable(program, operation.lower(program, inputs, options))


def _can_be_in_a_key(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_can_be_in_a_key, value))
    return isinstance(value, _IMMUTABLE) and value == value  # a NaN would never be found again


def pickled(options: object) -> bytes | None:
    try:
        return pickle.dumps(options)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError):
        return None


def _find_with_late_numbers(
    function: Callable[..., Any], arrays: Sequence[Any], options: dict[str, Any], problem: list[Hashable]
) -> tuple[Executable, np.ndarray] | None:
    """A program and its first input, if the call differs from earlier ones only in real-valued options."""
    if not real_options(function) or arrays[0] is None:
        return None
    varying = Varying(function, options, arrays[0].dtype.kind == "f")
    rest, numbers = varying.split()
    family = *problem, pickled(rest)
    if not numbers or family[-1] is None or not has_changed(family, numbers):
        return None
    for variant in range(_MOST_VARIANTS):
        found: Any = _recent.get((family, variant))
        if not found and (found := varying.build(partial(_build, function, arrays, is_late=True))):
            remember(_recent, (family, variant), *found, _KEPT_PROGRAMS)
        if not found:
            return None
        if (values := values_for(found[1], numbers)) is not None:
            return found[0], values
    return None


def _keep(executable: Executable, options: dict[str, Any], problem: list[Hashable], key: Hashable) -> None:
    """Options that cannot be a key as they are, such as lists, or whose key is taken, are known by their pickle."""
    values = tuple(options.values())
    if _can_be_in_a_key(values) and (plain := (*problem, *options, *values)) not in _recent:
        known = () if all(isinstance(value, str | Enum | None) for value in values) else values
        remember(_recent, plain, executable, known, _KEPT_PROGRAMS)
    else:
        remember(_recent, key, executable, (), _KEPT_PROGRAMS)
