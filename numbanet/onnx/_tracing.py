"""Translates as much of a graph as can be one program: all but the nodes that wait for values, or for NumPy."""

from __future__ import annotations

import functools
import inspect
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._core.graph import nodes_behind
from .._core.sizes import Shape, input_size
from .._core.structures import as_tuple, leaves, map_leaves
from .._graph.symbols import Symbol
from .._passes import optimised
from .._passes.lowering import Programs
from ._network import Call, Declared, Network, inlined
from ._old_opsets import translation_of
from ._operators import Between, Draw, NeedsValues, are_constants
from ._reading import standard_body
from ._reference import by_reference
from ._shape_arithmetic import on_sizes
from ._sizes import ASSUMED, MOST_NUMBERS, Assumptions, Numbers, are_same, cells_of, evaluated, from_cells


class Slot(NamedTuple):
    """One of the arrays of a run, by its place in their list."""

    number: int
    shape: Shape
    dtype: np.dtype


class Formulas(NamedTuple):
    """A result of shape arithmetic."""

    cells: np.ndarray
    dtype: np.dtype


class Rest(NamedTuple):
    """What is left of a graph. Its values are constants, slots and formulas, and some more arrive with each run."""

    values: dict[str, Any]
    calls: Sequence[Call]
    outputs: Sequence[str]
    declared: Mapping[str, Declared | None] = {}  # the shapes of those that arrive
    deciding: frozenset[str] = frozenset()  # of those that arrive, the ones whose values decide shapes or options


@dataclass
class Stage:
    """A program, and what comes after it. To the run's arrays it adds its random numbers, and then its results."""

    assumptions: Assumptions
    draws: list[tuple[Call, Draw]] = field(default_factory=list)
    programs: Programs | None = None
    reads: list[int] = field(default_factory=list)
    jobs: list[tuple[Call, Between]] = field(default_factory=list)
    handed_on: dict[str, Any] = field(default_factory=dict)  # the deciding values; from the last stage, the outputs
    kept: list[int] = field(default_factory=list)
    rest: Rest | None = None


@contextmanager
def naming(call: Call) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (TypeError, ValueError, LookupError, ArithmeticError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"in {call}: {error}") from error


def are_numbers(x: np.ndarray) -> bool:
    """Whether the values of a deciding array become open sizes. Other values have a stage each."""
    return x.dtype.kind == "i" and x.itemsize >= 4 and x.size <= MOST_NUMBERS


def told_by(arrivals: Mapping[str, Any], deciding: frozenset[str]) -> list[int]:
    """The numbers that come with some arrays, in the order in which `_Tracer` opens sizes for them."""
    told: list[int] = []
    for name, value in arrivals.items():
        for x in leaves(value):
            told += () if x is None else x.shape if name not in deciding else x.ravel().tolist() * are_numbers(x)
    return told


@functools.cache
def _parameters(translation: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(translation).parameters)


def _identity(value: Any) -> Hashable:
    """Equal for equal values, as far as that is quickly seen."""
    if isinstance(value, np.ndarray) and value.size <= MOST_NUMBERS:
        return value.dtype, value.shape, value.tobytes()
    return tuple(map(_identity, value)) if isinstance(value, list) else id(value)


def _as_value(result: Any) -> Any:
    return result if result is None or isinstance(result, Symbol) else np.asarray(result)


class _Tracer:
    def __init__(self, rest: Rest, numbers: Numbers, is_open: bool) -> None:
        self.stage, self._rest, self._is_open = Stage(Assumptions(numbers)), rest, is_open
        self._slots: dict[Symbol, int] = {}
        self._values: dict[str, Any] = {}
        self._waiting: list[Call] = []
        self._dequantizing: list[Call] = []
        self._deciding: set[str] = set()
        self._translated: dict[Hashable, Any] = {}

    def _size(self, size: int) -> int:
        return size if self._is_open else evaluated(size, self.stage.assumptions.example)

    def _input(self, shape: Sequence[int], dtype: np.dtype) -> Symbol:
        x = Symbol(tuple(map(self._size, shape)), dtype)
        self._slots[x] = len(self._slots)
        if self.stage.assumptions.anchor is None:
            self.stage.assumptions.anchor = x
        return x

    def receive(self, arrivals: Mapping[str, Any]) -> None:
        rest, count = self._rest, len(self.stage.assumptions.example)
        sizes = (self._size(input_size(-1, n)) for n in range(count - len(told_by(arrivals, rest.deciding)), count))
        slots = {x.number: x for x in leaves(rest.values) if isinstance(x, Slot)}
        carried = [self._input(*slots[number][1:]) for number in range(len(slots))]
        named: dict[str, int] = {}

        def settled(size: int, declared: int | str | None) -> int:
            """A fixed size is a number, and sizes of one name are one size, unless this call has it otherwise."""
            other = named.setdefault(declared, size) if isinstance(declared, str) else declared
            return other if other is not None and are_same(size, other) else size

        def received(name: str, x: np.ndarray | None) -> Any:
            if x is None:
                return None
            if name in rest.deciding:
                self._input(x.shape, x.dtype)
                return (
                    from_cells(np.reshape([next(sizes) for _ in x.flat], x.shape), x.dtype)
                    if are_numbers(x)
                    else x.copy()
                )
            declared = rest.declared.get(name)
            declared = declared if declared and len(declared) == x.ndim else (None,) * x.ndim
            return self._input([settled(next(sizes), each) for each in declared], x.dtype)

        def restored(x: Any) -> Any:
            if isinstance(x, Formulas):
                return from_cells(np.array([*map(self._size, x.cells.flat)], object).reshape(x.cells.shape), x.dtype)
            return carried[x.number] if isinstance(x, Slot) else x

        new = {name: map_leaves(functools.partial(received, name), value) for name, value in arrivals.items()}
        self._values = map_leaves(restored, rest.values) | new

    def translate(self) -> None:
        pending, values = deque(self._rest.calls), self._values
        while pending:
            call = pending.popleft()
            if not all(name in values for name in call.reads):
                self._waiting.append(call)
                continue
            try:
                with naming(call):
                    results = self._results(call, [values[name] if name else None for name in call.inputs])
            except NeedsValues as need:
                self._deciding.add(next(name for name in call.reads if values[name] is need.symbol))
                self._waiting.append(call)
                continue
            if isinstance(results, Network):
                constants, calls = inlined(results, call)
                values.update(constants)
                pending.extendleft(reversed(calls))
            elif isinstance(results, Between):
                self.stage.jobs.append((call, results))
            else:
                values.update(zip(call.outputs, results))
                self._dequantizing += [call] * (call.operator == "DequantizeLinear")

    def _results(self, call: Call, inputs: list[Any]) -> Any:
        """A tuple of values, or else a body to go on with or a job."""
        is_plain = all(isinstance(value, int | float | str | list) for value in call.attributes.values())
        key = (
            call.operator,
            call.opset,
            _identity(inputs),
            tuple(map(bool, call.outputs)),
            repr(is_plain and call.attributes),
        )
        if is_plain and key in self._translated:  # exporters repeat a mask's formula in each layer
            return self._translated[key]
        results = self._translation(call, inputs)
        if isinstance(results, Draw):
            self.stage.draws.append((call, results))
            return (self._input(results.shape, results.dtype),)
        if isinstance(results, Between) and results.is_pure and are_constants(*results.arguments):
            results = results.function(*results.arguments)
        if isinstance(results, Network | Between):
            return results
        self._translated[key] = results = map_leaves(_as_value, as_tuple(results))
        if any(call.outputs[len(results) :]):
            raise ValueError(f"it has {len(results)} results, not {len(call.outputs)}")
        return results

    def _translation(self, call: Call, inputs: list[Any]) -> Any:
        if call.proto is not None:
            return standard_body(call, inputs) or by_reference(call, inputs)
        translation = translation_of(call.operator, call.opset)
        context = {
            "opset": call.opset,
            "outputs": list(map(bool, call.outputs)),
            "node": str(call),
            "captured": {inner: self._values[name] for inner, name in call.captured.items()},
        }
        context = {name: value for name, value in context.items() if name in _parameters(translation)}
        translate = functools.partial(translation, **call.attributes, **context)
        results = on_sizes(call, inputs, translate)
        return translate(*inputs) if results is None else results

    def finish(self) -> Stage:
        stage, values, computed = self.stage, self._values, dict[Symbol, int]()

        def stored(x: Any) -> Any:
            if not isinstance(x, Symbol):
                return x
            number = computed.setdefault(x, len(self._slots) + len(computed)) if x.node else self._slots[x]
            return Slot(number, x.shape, x.dtype)

        def carried(x: Any) -> Any:
            if (cells := cells_of(x)) is not None:
                return Formulas(cells, x.dtype)
            return (
                stored(x)._replace(number=kept.setdefault(stored(x).number, len(kept))) if isinstance(x, Symbol) else x
            )

        stage.jobs = [
            (call, job._replace(arguments=map_leaves(stored, list(job.arguments)))) for call, job in stage.jobs
        ]
        is_last, outputs, kept = not (stage.jobs or self._waiting), self._rest.outputs, dict[int, int]()
        stage.handed_on = {
            name: map_leaves(stored, values[name]) for name in (outputs if is_last else sorted(self._deciding))
        }
        if not is_last:
            # Quantised arrays cross to the next stage as they are, so weights stay constants of 8 bits.
            wanted = {name for call in self._waiting for name in call.reads} - self._deciding
            again = {call.outputs[0]: call for call in self._dequantizing if call.outputs[0] in wanted}
            calls = [*again.values(), *self._waiting]
            read = [name for name in [*[name for call in calls for name in call.reads], *outputs] if name not in again]
            live = {name: values[name] for name in read if name in values and name not in self._deciding}
            stage.rest = Rest(map_leaves(carried, live), calls, outputs, {}, frozenset(self._deciding))
            stage.kept = list(kept)
        if computed:
            results = optimised(list(computed))
            inputs = list(dict.fromkeys(x for node in nodes_behind(results) for x in node.sources if not x.node))
            inputs += [y for y in results if isinstance(y, Symbol) and not y.node and y not in set(inputs)]
            stage.programs, stage.reads = Programs(inputs, results), [self._slots[x] for x in inputs]
        return stage


def traced(rest: Rest, arrivals: Mapping[str, Any], numbers: Numbers, *, is_open: bool) -> Stage:
    """The next stage for a run in which these arrays have arrived. `numbers` ends with what they tell.

    Unless sizes are left open, the stage assumes all of `numbers`.
    """
    tracer = _Tracer(rest, numbers, is_open)
    token = ASSUMED.set(tracer.stage.assumptions)
    try:
        for position, number in enumerate(() if is_open else numbers):
            are_same(input_size(-1, position), number)
        tracer.receive(arrivals)
        tracer.translate()
        return tracer.finish()
    finally:
        ASSUMED.reset(token)
