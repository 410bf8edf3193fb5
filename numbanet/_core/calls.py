"""The one path from a public function to its planner."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from enum import EnumType
from typing import Any

import numpy as np

from .._runtime.fingerprints import fingerprinter
from . import enums
from .arrays import as_array, canonical
from .executable import Executable
from .program import Program
from .tensors import Recorder, Tensor

_KEPT_PROGRAMS = 512
_KEPT_BYTES = 256 << 20  # of their constants, such as the roots of a long FFT

_recent: dict[tuple[Callable[..., Any], bytes], Executable] = {}


def _first_fingerprint(arrays: Sequence[Any], options: dict[str, Any]) -> bytes:
    """Stands in for the machine code until the first call, so that an import loads none."""
    global _fingerprint
    _fingerprint = fingerprinter([value for value in vars(enums).values() if isinstance(value, EnumType)])
    return _fingerprint(arrays, options)


_fingerprint: Callable[[Sequence[Any], dict[str, Any]], bytes] = _first_fingerprint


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
    executable = _recent.get((planner, _fingerprint(arrays, options)))
    if executable is None:
        if not all(array is None or type(array) is np.ndarray for array in arrays):
            return _call_on_any_arrays(planner, settle(arrays), options, out)
        executable = _find(planner, arrays, options)
    result = executable.attempt(arrays, out)
    return executable.run_with_care([x for x in arrays if x is not None], out) if result is None else result


def _call_on_any_arrays(planner: Callable[..., Any], arrays: Sequence[Any], options: dict[str, Any], out: Any) -> Any:
    for array in arrays:
        if isinstance(array, Recorder):
            return array.record_call()
        if isinstance(array, Tensor):
            if out is not None:
                raise TypeError("out cannot be planned: pass it when the plan is called")
            return _extend(array.program, planner, arrays, options, array.program.constant)
    names = planner.__code__.co_varnames[1 : planner.__code__.co_argcount] + ("each array",) * len(arrays)
    return call(planner, [None if x is None else as_array(name, x) for name, x in zip(names, arrays)], options, out)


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
    count, held = len(kept), sum(executable.table.constant_bytes for executable in kept.values())
    for key, executable in kept.items():
        if count < _KEPT_PROGRAMS and held <= _KEPT_BYTES:
            return
        _recent.pop(key, None)
        count, held = count - 1, held - executable.table.constant_bytes


def _pickled(arrays: Sequence[Any], options: dict[str, Any]) -> bytes:
    """A slower fingerprint, for options such as NumPy's numbers and arrays."""
    try:
        return pickle.dumps(([None if x is None else (x.dtype.num, x.shape) for x in arrays], options))
    except (pickle.PicklingError, TypeError, AttributeError):
        return b""


def _find(planner: Callable[..., Any], arrays: Sequence[Any], options: dict[str, Any]) -> Executable:
    fingerprint = _fingerprint(arrays, options) or _pickled(arrays, options)
    executable = _recent.get((planner, fingerprint))
    if executable is None:
        executable = _build(planner, arrays, options)
        if fingerprint:
            _make_room()
            _recent[planner, fingerprint] = executable
    return executable
