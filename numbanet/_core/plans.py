"""Plans: a call whose checks, choices and packing are done once."""

from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from .arrays import clean
from .constants import shared
from .executable import Executable
from .inputs import Input, check_cast
from .program import Program
from .tensors import Tensor


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_leaves(function, item) for item in value)
    return function(value)


def _snapshot(value: Any) -> Any:
    """A private copy, if `value` is an array of any kind."""
    if isinstance(value, np.generic | Input | Enum | type | str | int | float | None):
        return value
    if hasattr(value, "__array__") or hasattr(value, "__dlpack__") or np.ndim(value) > 0:
        array = clean("an array of the plan", value)
        return shared(array.copy())
    return value


class Plan:
    """An operation prepared for fixed shapes and options. Make one with `plan`, or by freezing a layer.

    Call it with one array for each `Input`, and optionally `out`. It is safe to call from several threads at once.
    """

    def __init__(self, operation: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> None:
        self._recipe = operation, map_leaves(_snapshot, args), map_leaves(_snapshot, options)
        program = Program()
        self._inputs: list[Input] = []

        def declare(value: Any) -> Any:
            if not isinstance(value, Input):
                return value
            self._inputs.append(value)
            return program.input(value.shape, value.dtype)

        args, options = map_leaves(declare, self._recipe[1:])
        if not self._inputs:
            raise ValueError("a plan needs at least one nn.Input, to stand for an array that is passed at each call")
        result = operation(*args, **options)
        if not isinstance(result, Tensor):
            raise TypeError(f"only an operation that returns one array can be planned, and {self._name} did not")
        self._executable = Executable(program, result)
        self._count_with_out = len(self._inputs) + 1

    @property
    def _name(self) -> str:
        operation = self._recipe[0]
        return str(getattr(operation, "__name__", type(operation).__name__)).lstrip("_")

    @property
    def algorithm(self) -> Enum | None:
        """The algorithm or mode that runs; None if the operation has none, or the plan holds several operations."""
        operations = self._executable.operations
        return operations[0][1] if len(operations) == 1 else None

    @property
    def out_shape(self) -> tuple[int, ...]:
        return self._executable.shape

    @property
    def dtype(self) -> np.dtype:
        return self._executable.dtype

    @property
    def workspace_bytes(self) -> int:
        """The scratch memory of a call on all threads."""
        return self._executable.table.workspace_bytes

    def __call__(self, *arrays: Any, out: Any = None) -> np.ndarray:
        if out is None and len(arrays) == self._count_with_out:
            arrays, out = arrays[:-1], arrays[-1]
        return self._executable.run(arrays, out, self._admit)

    def _admit(self, index: int, given: object, array: np.ndarray) -> None:
        check_cast(index, self._inputs[index], given, array)

    def __repr__(self) -> str:
        steps = [name + (f" by {mode.name}" if mode else "") for name, mode in self._executable.operations]
        inputs = ", ".join(f"{expected.dtype}{list(expected.shape)}" for expected in self._inputs)
        return f"<Plan {inputs} -> {self.dtype}{list(self.out_shape)}: {', '.join(steps) or self._name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # The recipe alone is stored, never packed weights or code, so any machine and any later release can load it.
        return Plan, self._recipe


def plan(operation: Callable[..., Any], *args: Any, **options: Any) -> Plan:
    """Prepare `operation(*args, **options)`, with an `Input` in place of each array that is passed at call time.

    The other arrays are copied, so later changes to them do not reach the plan.
    """
    if not callable(operation):
        raise TypeError(f"operation must be one of numbanet's functions, such as nn.conv, not {operation!r}")
    return Plan(operation, args, options)
