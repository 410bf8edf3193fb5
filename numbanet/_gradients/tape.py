"""Gradients on arrays: each call is made at once and noted, and each rule runs as a program of its own."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._core.arrays import clean, is_float
from .._core.calls import call, pickled
from .._core.casts import float_dtypes
from .._core.graph import Value, nodes_behind, own_options
from .._core.operation import Arguments, Operation
from .._core.recent import Recent, remember
from .._core.structures import as_tuple
from .._graph.symbols import Symbol
from .._ops.elementwise.universal import cast
from .._passes import optimised
from .._passes.lowering import lowered
from .backward import Call, is_inexact, pull_back, without_like
from .rules import expanded, gradients_through

_KEPT_PROGRAMS = 512

# With each program, the places of its inputs and of the gradients, among a call's arrays followed by its own results.
_programs: Recent[tuple[list[int], list[int | None]]] = {}


class Known(Symbol):
    """A stand-in that has its array. It has no node, since a graph's cycles would keep arrays until a collection."""

    def __init__(self, array: np.ndarray, tape: Tape) -> None:
        self.shape, self.dtype, self.array, self._tape = array.shape, array.dtype, array, weakref.ref(tape)

    @property
    def tape(self) -> Tape:
        if (tape := self._tape()) is None:
            raise TypeError("this stand-in was kept from an earlier differentiation: return it as auxiliary data")
        return tape

    def record(self, operation: Operation, arrays: Sequence[object], options: Arguments) -> Any:
        tape = self.tape
        for x in arrays:
            if isinstance(x, Value) and not (isinstance(x, Known) and x.tape is tape):
                raise TypeError(f"{operation.name} is given stand-ins of two different plans or differentiations")
        return tape.perform(operation, arrays, options)


def array_of(x: Any) -> Any:
    return x.array if isinstance(x, Known) else x


def _run_rule(
    operation: Operation,
    operands: Sequence[object],
    options: Arguments,
    results: Sequence[Known],
    dys: list[np.ndarray | None],
    wanted: list[bool],
) -> list[np.ndarray | None]:
    arrays: list[Any] = [*map(array_of, (*operands, *results)), *dys]
    key: tuple[Hashable, ...] = pickled(options), operation, *wanted, *[x is None or (x.shape, x.dtype) for x in arrays]
    if found := _programs.get(key):
        executable, (read, places) = found
    else:
        given: list[Any] = [None if x is None else Symbol(x.shape, x.dtype) for x in arrays]
        ys, dys_at = given[len(operands) : -len(dys)], len(given) - len(dys)
        gradients = gradients_through(operation, given[: len(operands)], options, ys, given[dys_at:], wanted)
        made = list(dict.fromkeys(each for each in gradients if each is not None and each.node))
        numbers = {x: number for number, x in enumerate(given + made) if x is not None}
        places = [None if each is None else numbers[each] for each in gradients]
        if not made:
            return [None if place is None else arrays[place] for place in places]
        read = sorted({numbers[x] for node in nodes_behind(made) for x in node.sources if not x.node})
        executable = lowered([given[i] for i in read], optimised(made), [given[i].shape for i in read])
        if key[0] is not None:
            remember(_programs, key, executable, (read, places), _KEPT_PROGRAMS)
    arrays += as_tuple(executable.run_as_planned([arrays[i] for i in read], None))
    return [None if place is None else arrays[place] for place in places]


class Tape:
    """The calls that were made on its stand-ins, in order."""

    def __init__(self) -> None:
        self.calls: list[Call] = []

    def watch(self, name: str, array: object) -> Known:
        return Known(clean(name, array), self)

    def captured(self, name: str, array: object) -> Known | np.ndarray:
        """What a call keeps of an array that is no stand-in, and may change before the way back."""
        return clean(name, array).copy()

    def note(self, operands: Sequence[object], results: Sequence[object], gradients: Callable[..., Any]) -> list[Known]:
        """Add a call that has been made. See `Call`."""
        known = [self.watch("a result", y) for y in results]
        self.calls.append(Call(operands, known, gradients))
        return known

    def perform(self, operation: Operation, arrays: Sequence[object], options: Arguments) -> Any:
        operands = [x if x is None or isinstance(x, Known) else self.captured(n, x) for n, x in operation.named(arrays)]
        if operation.expansion or options.get("activation") is not None:
            operation.read(operands, options)  # which words any error
            return expanded(operation, operation.joined(operands, options))
        returned = call(operation.function, list(map(array_of, operands)), dict(options))
        results = [Known(y, self) for y in as_tuple(returned)]
        rule = partial(_run_rule, operation, operands, own_options(options), results)
        self.calls.append(Call(without_like(operation.arrays, operands), results, rule))
        return tuple(results) if isinstance(returned, tuple) else results[0]

    def gradients(
        self,
        seeds: Sequence[tuple[object, np.ndarray]],
        targets: Sequence[Any],
        varies: Callable[[Value], bool] = is_inexact,
        sharing: int = 0,
    ) -> list[np.ndarray]:
        """An array for each target, in its dtype if that is a float. A target that is no stand-in gets zeros.

        All are new, but the first `sharing` ones may be a seed, or each other.
        """
        watched = [x for x in targets if isinstance(x, Known)]
        found, taken = dict(zip(watched, pull_back(self.calls, seeds, watched, varies))), {id(dy) for _, dy in seeds}

        def own(position: int, x: Known | np.ndarray) -> np.ndarray:
            dtype = x.dtype if is_float(x.dtype) else float_dtypes("x", x.dtype)[1]
            if not isinstance(x, Known) or (gradient := found[x]) is None:
                return np.zeros(x.shape, dtype)
            if gradient.dtype != dtype or (position >= sharing and id(gradient) in taken):
                return cast(gradient, dtype.name)
            taken.add(id(gradient))
            return gradient

        return list(itertools.starmap(own, enumerate(targets)))
