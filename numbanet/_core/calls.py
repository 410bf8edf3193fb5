"""The one path from a public function to its planner."""

import pickle
from collections.abc import Callable, Hashable, Iterator, Sequence
from enum import Enum
from operator import is_
from types import FunctionType
from typing import Any

import numpy as np

from .arrays import as_array, canonical, clean
from .executable import Executable
from .program import Program
from .tensors import Recorder, Tensor

_KEPT_PROGRAMS = 512
_KEPT_BYTES = 256 << 20  # of their constants, such as the roots of a long FFT

_IMMUTABLE = int, float, str, type(None), Enum, np.number, np.bool_, np.dtype, FunctionType

# By the planner, the arrays' shapes and dtypes, and the options. If some options are numbers, which a dict can confuse,
# the program comes with the very values in its key.
_recent: dict[tuple[Hashable, ...], tuple[Executable, tuple[object, ...]]] = {}


def _named(planner: Callable[..., Any], arrays: Sequence[Any]) -> Iterator[tuple[str, Any, bool]]:
    """Each array with the name of the planner's parameter, and whether that may be None."""
    names = planner.__code__.co_varnames[1 : planner.__code__.co_argcount]
    for index, array in enumerate(arrays):
        name = names[index] if index < len(names) else f"arrays[{index - len(names)}]"
        yield name, array, "None" in str(planner.__annotations__.get(name, ""))


def call(
    planner: Callable[..., Any],
    arrays: Sequence[Any],
    options: dict[str, Any],
    out: Any = None,
    settle: Callable[[Sequence[Any]], Sequence[Any]] = tuple,
) -> Any:
    """Give the result of `planner(program, *tensors, **options)` for these arrays.

    The program is built at the first call with these shapes, dtypes and options, and found again after that. If some
    array is a tensor of a program that is being built, the planner adds its steps to that one instead.
    `settle` gets the first look at `arrays` unless all are NumPy's, so the usual call does not pay for it.
    """
    problem: list[Hashable] = [planner]
    given = []
    for array in arrays:
        if type(array) is np.ndarray:
            problem += array.shape, array.dtype
            given.append(array)
        elif array is None:
            problem.append(None)
        else:
            return _call_on_any_arrays(planner, settle(arrays), options, out)
    values = options.values()
    try:
        executable, known = _recent[*problem, *options, *values]
    except (KeyError, TypeError, ValueError):  # the latter two from an option that cannot be hashed
        pass
    else:
        if not known or all(map(is_, values, known)) or all(map(_is_same, values, known)):
            return executable.run_as_planned(given, out)
    if not all(array.dtype.isnative for array in given):
        return _call_on_any_arrays(planner, arrays, options, out)
    return _find(planner, arrays, options, problem).run_as_planned(given, out)


def _is_same(value: object, equal: object) -> bool:
    """A dict takes 1 for 1.0 and True, and 0.0 for -0.0, also inside tuples. A planner does not."""
    return value is equal or repr(value) == repr(equal)


def _in_native_order(name: str, value: object) -> np.ndarray:
    array = as_array(name, value)
    return array if array.dtype.isnative else clean(name, array)


def _call_on_any_arrays(planner: Callable[..., Any], arrays: Sequence[Any], options: dict[str, Any], out: Any) -> Any:
    for array in arrays:
        if isinstance(array, Recorder):
            return array.record_call()
        if isinstance(array, Tensor):
            if out is not None:
                raise TypeError("out cannot be planned: pass it when the plan is called")
            return _extend(array.program, planner, arrays, options, array.program.constant)
    names = planner.__code__.co_varnames[1 : planner.__code__.co_argcount] + ("each array",) * len(arrays)
    arrays = [None if x is None else _in_native_order(name, x) for name, x in zip(names, arrays)]
    return call(planner, arrays, options, out)


def _extend(program: Program, planner: Any, arrays: Sequence[Any], options: dict[str, Any], declare: Any) -> Any:
    tensors = []
    for name, array, optional in _named(planner, arrays):
        if array is None and not optional:
            raise TypeError(f"{name} must be an array, not None")
        tensors.append(array if array is None or isinstance(array, Tensor) else declare(as_array(name, array)))
    return planner(program, *tensors, **options)


def _build(planner: Callable[..., Any], arrays: Sequence[Any], options: dict[str, Any]) -> Executable:
    program = Program()

    def declare(array: np.ndarray) -> Tensor:
        return program.input(array.shape, canonical(array.dtype))

    return Executable(program, _extend(program, planner, arrays, options, declare))


def _make_room() -> None:
    """Forget the oldest programs, until the rest are few and small enough."""
    kept = _recent.copy()
    count, held = len(kept), sum(executable.table.constant_bytes for executable, _ in kept.values())
    for key, (executable, _) in kept.items():
        if count < _KEPT_PROGRAMS and held <= _KEPT_BYTES:
            return
        _recent.pop(key, None)
        count, held = count - 1, held - executable.table.constant_bytes


def _can_be_in_a_key(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_can_be_in_a_key, value))
    return isinstance(value, _IMMUTABLE) and value == value  # a NaN would never be found again


def _find(
    planner: Callable[..., Any], arrays: Sequence[Any], options: dict[str, Any], problem: list[Hashable]
) -> Executable:
    """Options that cannot be a key as they are, such as lists, or whose key is taken, are known by their pickle."""
    values = tuple(options.values())
    try:
        key = *problem, pickle.dumps(options)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError):
        return _build(planner, arrays, options)
    if found := _recent.get(key):
        return found[0]
    executable = _build(planner, arrays, options)
    _make_room()
    if _can_be_in_a_key(values) and (plain := (*problem, *options, *values)) not in _recent:
        _recent[plain] = executable, () if all(isinstance(value, str | Enum | None) for value in values) else values
    else:
        _recent[key] = executable, ()
    return executable
