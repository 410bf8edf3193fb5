"""An operation is declared once. Calls, graphs, passes, njit code, the warm-up and the tests all read that."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .dispatch import Key
from .enums import DataFormat, FilterFormat
from .program import Program
from .samples import Sample
from .steps import Label
from .structures import as_tuple
from .tensors import Form, Operand, dense

Function = TypeVar("Function", bound=Callable[..., object])
Arguments = Mapping[str, Any]  # of a call, by the names of the function's parameters


class Reading:
    """What a rule makes of a call: its results, the rest of its key, and by name whatever else its planner takes."""

    def __init__(
        self,
        results: Form | tuple[Form, ...],
        mode: Enum | None = None,
        data_format: DataFormat | None = None,
        filter_format: FilterFormat | None = None,
        /,
        *,
        flops: int = 0,
        title: str = "",
        **details: object,
    ) -> None:
        self.results, self.key, self.flops, self.details = results, (mode, data_format, filter_format), flops, details
        self.title = title  # what users are shown, if the operation's name would tell them little


class Weights(NamedTuple):
    """The result is linear in the array `name` and has a `bias`, so a gain and a shift per channel fold into those."""

    name: str
    data: str
    # For each weight, the channel of the result that it adds to, as an array that broadcasts to the weights; or None.
    channels: Callable[[Arguments, np.ndarray], np.ndarray | None]


class Axes(NamedTuple):
    """The operation works as well with its channels last: `operands` are then permuted, and `option` follows them.

    That is "data_format", "axis", or the name of an option with an entry for each axis.
    """

    option: str
    operands: tuple[str, ...] = ("x",)
    leads: bool = False  # whether it gains so much that its input is permuted for it


@dataclass(frozen=True, eq=False)
class Operation:
    function: Callable[..., Any]
    # The parameters that take arrays, in the order in which `call`, the rule and the planner get them. A name that
    # begins with * takes a sequence of them. All other parameters, except `out`, are options.
    arrays: tuple[str, ...]
    # rule(*forms, **options) checks a call and gives its `Reading`. Sizes may be open.
    rule: Callable[..., Reading]
    # planner(key, *tensors, **details) adds the steps to the tensors' program, and returns the results.
    planner: Callable[..., Operand | tuple[Operand, ...]]
    sample: Sample | None = None  # None, unless the function is public
    # gradient(dy, y, **arguments) gives by name the gradient of each array that has one, by calls on stand-ins. With
    # several floating-point results, dy and y are tuples, and a dy of zeros is None. `activation` is always None.
    gradient: Callable[..., Arguments] | None = None
    # For a fused operation, in place of a gradient: expansion(**arguments) gives its results by simpler ones.
    expansion: Callable[..., Any] | None = None
    # Gives Python's numbers among the arrays a dtype.
    settle: Callable[[Sequence[Any]], Sequence[Any]] = tuple

    # What it may fuse with. An elementwise call joins the formulas before and after it in one pass.
    is_elementwise: Callable[[Arguments], bool] = lambda arguments: False
    takes_deferred: bool = False  # whether the planner takes views and formulas as well as tensors
    is_view: bool = False  # whether its result is mostly just another way to read its input
    weights: Weights | None = None
    axes: Axes | None = None

    base: "Operation | None" = None  # for a shortcut, the operation that it hands over to

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def array_names(self) -> tuple[str, ...]:
        return tuple(name.lstrip("*") for name in self.arrays)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """Each option's default, or `inspect.Parameter.empty`."""
        return {name: p.default for name, p in self.parameters.items() if name not in (*self.array_names, "out")}

    def named(self, arrays: Sequence[Any]) -> list[tuple[str, Any]]:
        """Each array with its name. None stands only for one that may be left out."""
        is_sequence = self.arrays[0].startswith("*")
        names = [f"{self.array_names[0]}[{i}]" for i in range(len(arrays))] if is_sequence else self.arrays
        for name, array in zip(names, arrays, strict=True):
            if array is None and (is_sequence or self.parameters[name].default is not None):
                raise TypeError(f"{name} must be an array, not None")
        return list(zip(names, arrays))

    def joined(self, arrays: Sequence[Any], options: Arguments) -> dict[str, Any]:
        by_name = zip(self.array_names, [list(arrays)] if self.arrays[0].startswith("*") else arrays)
        return {**dict(by_name), **self.defaults, **options}

    def split(self, arguments: Arguments) -> tuple[list[Any], dict[str, Any]]:
        arrays = [arguments[name] for name in self.array_names]
        return arrays[0] if self.arrays[0].startswith("*") else arrays, {
            name: arguments[name] for name in self.defaults
        }

    def read(self, arrays: Sequence[Any], options: Arguments) -> Reading:
        forms = [None if x is None else Form(x.shape, x.dtype) for x in arrays]
        return self.rule(*forms, **{**self.defaults, **options})

    def lower(self, program: Program, operands: Sequence[Operand | None], options: Arguments) -> Any:
        """Add the steps of a call to a program. Returns its results, which may be deferred."""
        reading = self.read(operands, options)
        operands = [x if x is None or self.takes_deferred else dense(x) for x in operands]
        shapes = tuple(x.shape for x in operands if x is not None)
        label = Label(Key(self.name, *reading.key), reading.title or self.name, shapes, reading.flops)
        program.operations.append(label)
        with program.labelled(label):
            results = self.planner(label.key, *operands, **reading.details)
        planned = tuple(Form(y.shape, y.dtype) for y in as_tuple(results))
        assert planned == as_tuple(reading.results), f"{self.name}'s rule gives {reading.results}, not {planned}"
        return results


OPERATIONS: dict[str, Operation] = {}


def operation_of(function: Callable[..., object]) -> Operation:
    return OPERATIONS[function.__name__]


def is_declared(function: object) -> bool:
    return getattr(OPERATIONS.get(getattr(function, "__name__", "")), "function", None) is function


def _enter(operation: Operation) -> None:
    # Stored graphs hold this name, and those of the function's parameters.
    assert operation.name not in OPERATIONS, operation.name
    OPERATIONS[operation.name] = operation


def declare(
    arrays: str, rule: Callable[..., Reading], planner: Callable[..., Any], **rest: Any
) -> Callable[[Function], Function]:
    """Make an operation of a function that hands its arguments to `call`. `rest` has its other fields."""

    def decorate(function: Function) -> Function:
        _enter(Operation(function, tuple(arrays.split()), rule, planner, **rest))
        return function

    return decorate


def shortcut(of: Callable[..., object], sample: Sample | None = None) -> Callable[[Function], Function]:
    """Declare a function that calls another operation with some of its options set."""

    def decorate(function: Function) -> Function:
        base = operation_of(of)
        _enter(replace(base, function=function, sample=sample, base=base))
        return function

    return decorate


def always(arguments: Arguments) -> bool:
    return True
