"""Translates as much of a graph as can be one program: all but the nodes that wait for values, or for NumPy."""

import functools
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._core.graph import nodes_behind
from .._core.sizes import input_size
from .._core.structures import leaves, map_leaves
from .._graph.symbols import Symbol
from .._passes import optimised
from .._passes.lowering import Programs
from ._arguments import NeedsValues
from ._assumptions import ASSUMED, Assumptions, Numbers, are_same, evaluated
from ._network import Call, Network, aliases, inlined
from ._operators import Between, Draw
from ._stages import Formulas, Rest, Slot, Stage, are_numbers, told_by
from ._translating import Translator, naming
from ._values import Value, cells_of, from_cells


class _Tracer:
    def __init__(self, rest: Rest, numbers: Numbers, is_open: bool) -> None:
        self.stage, self._rest, self._is_open = Stage(Assumptions(numbers)), rest, is_open
        self._slots: dict[Symbol, int] = {}
        self._results: dict[Symbol, int] = {}  # their slots follow those of the inputs
        self._values: dict[str, Value] = {}
        self._waiting: list[Call] = []
        self._dequantizing: list[Call] = []
        self._deciding: set[str] = set()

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
                if not are_numbers(x):
                    return x.copy()
                return from_cells(np.reshape([next(sizes) for _ in x.flat], x.shape), x.dtype)
            declared = rest.declared.get(name)
            declared = declared if declared and len(declared) == x.ndim else (None,) * x.ndim
            return self._input([settled(next(sizes), each) for each in declared], x.dtype)

        def restored(x: Value) -> Value:
            if isinstance(x, Formulas):
                return from_cells(np.array([*map(self._size, x.cells.flat)], object).reshape(x.cells.shape), x.dtype)
            return carried[x.number] if isinstance(x, Slot) else x

        new = {name: map_leaves(functools.partial(received, name), value) for name, value in arrivals.items()}
        self._values = map_leaves(restored, rest.values) | new

    def translate(self) -> None:
        pending, values, translator = deque(self._rest.calls), self._values, Translator()
        while pending:
            call = pending.popleft()
            if not all(name in values for name in call.reads):
                self._waiting.append(call)
                continue
            inputs = [values[name] if name else None for name in call.inputs]
            captured = {inner: values[name] for inner, name in call.captured.items()}
            try:
                with naming(call):
                    results = translator.results(call, inputs, captured)
            except NeedsValues as need:
                self._deciding.add(next(name for name in call.reads if values[name] is need.symbol))
                self._waiting.append(call)
                continue
            if isinstance(results, Network):
                constants, calls = inlined(results, call)
                values.update(constants)
                pending.extendleft(reversed(calls))
            elif isinstance(results, Between):
                self._add_job(call, results)
            elif isinstance(results, Draw):
                self.stage.draws.append((call, results))
                values[call.outputs[0]] = self._input(results.shape, results.dtype)
            else:
                values.update(zip(call.outputs, results))
                self._dequantizing += [call] * (call.operator == "DequantizeLinear")

    def _add_job(self, call: Call, job: Between) -> None:
        """A repeated one runs once, and the sizes of its results are then known to be equal."""
        if twin := next((other for other, its_job in self.stage.jobs if its_job is job), None):
            self._waiting += aliases(twin.outputs, call)
        else:
            self.stage.jobs.append((call, job))

    def _slot(self, x: Value) -> Value:
        """Where a run finds a value. One that is asked for here becomes a result of the program."""
        if not isinstance(x, Symbol):
            return x
        number = self._results.setdefault(x, len(self._slots) + len(self._results)) if x.node else self._slots[x]
        return Slot(number, x.shape, x.dtype)

    def _leave_rest(self) -> None:
        """The calls that wait, and the values that they and the outputs need."""
        outputs, kept = self._rest.outputs, dict[int, int]()

        def carried(x: Value) -> Value:
            if (cells := cells_of(x)) is not None:
                return Formulas(cells, x.dtype)
            slot = self._slot(x)
            return slot._replace(number=kept.setdefault(slot.number, len(kept))) if isinstance(slot, Slot) else slot

        # Quantised arrays cross to the next stage as they are, so weights stay constants of 8 bits.
        wanted = {name for call in self._waiting for name in call.reads} - self._deciding
        again = {call.outputs[0]: call for call in self._dequantizing if call.outputs[0] in wanted}
        calls = [*again.values(), *self._waiting]
        read = [*[name for call in calls for name in call.reads], *outputs]
        ready = self._values.keys() - again.keys() - self._deciding
        live = {name: map_leaves(carried, self._values[name]) for name in read if name in ready}
        self.stage.rest, self.stage.kept = Rest(live, calls, outputs, {}, frozenset(self._deciding)), list(kept)

    def finish(self) -> Stage:
        stage, is_last = self.stage, not (self.stage.jobs or self._waiting)
        for number, (call, job) in enumerate(stage.jobs):
            stage.jobs[number] = call, job._replace(arguments=map_leaves(self._slot, list(job.arguments)))
        handed_on = self._rest.outputs if is_last else sorted(self._deciding)
        stage.handed_on = {name: map_leaves(self._slot, self._values[name]) for name in handed_on}
        if not is_last:
            self._leave_rest()
        if self._results:
            results = optimised(list(self._results))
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
