"""Runs a graph as a chain of stages. Most graphs have one. Each is traced when a run first needs it."""

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from .._core.executable import Executable
from .._core.structures import as_tuple, leaves, map_leaves
from .._plans.profiles import Profile, StepRecord, profile
from ._assumptions import Numbers, evaluated
from ._network import Call, Network
from ._stages import Rest, Slot, Stage, are_numbers, told_by
from ._tracing import traced
from ._translating import naming

_KEPT_STAGES = 16  # that follow one stage
_KEPT_CHOICES = 1024

# Held while a stage is traced. A forked child gets new ones, since the thread that holds one is not there.
_locks: "weakref.WeakKeyDictionary[Junction, threading.Lock]" = weakref.WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.clear)


def _kind(value: Any, is_deciding: bool) -> Hashable:
    """What a stage takes for granted of a value that arrives."""
    if not isinstance(value, np.ndarray):
        return None if value is None else tuple(_kind(x, is_deciding) for x in value)
    if is_deciding:
        return value.dtype, value.shape, are_numbers(value) or value.tobytes()
    return value.dtype, value.ndim


def _program(stage: Stage, arrays: list[np.ndarray], numbers: Numbers) -> Executable | None:
    shapes = [x.shape for x in arrays] + [tuple(evaluated(n, numbers) for n in draw.shape) for _, draw in stage.draws]
    return stage.programs.for_shapes((*[shapes[n] for n in stage.reads], numbers)) if stage.programs else None


class Junction:
    """The stages with which the rest of a graph has begun so far, each for the runs that fit its assumptions."""

    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self.stages: list[tuple[Hashable, Stage, Junction | None]] = []  # the newest first
        self._chosen: dict[tuple[Hashable, Numbers], tuple[Stage, Junction | None]] = {}

    def enter(
        self, arrivals: Mapping[str, Any], arrays: list[np.ndarray], numbers: Numbers
    ) -> tuple[Stage, "Junction | None", Executable | None, Numbers]:
        deciding = self._rest.deciding
        kinds = tuple([(name, _kind(value, name in deciding)) for name, value in arrivals.items()])
        numbers = (*numbers, *told_by(arrivals, deciding))
        if chosen := self._chosen.get((kinds, numbers)):
            return *chosen, _program(chosen[0], arrays, numbers), numbers
        with _locks.setdefault(self, threading.Lock()):
            # Where open sizes fail, the given ones may serve. If not, their trace names the node that they do not fit.
            with contextlib.suppress(TypeError, ValueError):
                return self._choose(kinds, arrivals, arrays, numbers, is_open=True)
            return self._choose(kinds, arrivals, arrays, numbers, is_open=False)

    def _choose(
        self, kinds: Hashable, arrivals: Mapping[str, Any], arrays: list[np.ndarray], numbers: Numbers, is_open: bool
    ) -> tuple[Stage, "Junction | None", Executable | None, Numbers]:
        fitting = (
            each for each in self.stages if is_open and each[0] == kinds and each[1].assumptions.hold_for(numbers)
        )
        if (entry := next(fitting, None)) is None:
            stage = traced(self._rest, arrivals, numbers, is_open=is_open)
            entry = kinds, stage, stage.rest and Junction(stage.rest)
        executable, others = _program(entry[1], arrays, numbers), [each for each in self.stages if each is not entry]
        if len(others) >= _KEPT_STAGES or len(self._chosen) >= _KEPT_CHOICES:
            self._chosen = {}
        self.stages, self._chosen[kinds, numbers] = [entry, *others[: _KEPT_STAGES - 1]], entry[1:]
        return *entry[1:], executable, numbers


def _done(call: Call, by: str, function: Callable[..., Any], arguments: list[Any], records: Profile | None) -> Any:
    start = time.perf_counter()
    with naming(call):
        results = function(*arguments)
    if records is not None:
        shapes = tuple(x.shape for x in leaves(arguments) if isinstance(x, np.ndarray))
        records.append(StepRecord(call.operator, None, shapes, time.perf_counter() - start, None, None, by))
    return results


class Runner:
    def __init__(self, network: Network) -> None:
        self.start = Junction(Rest(dict(network.constants), network.calls, network.outputs, network.inputs))
        self._outputs = network.outputs

    def __call__(self, inputs: Mapping[str, Any], records: Profile | None = None) -> list[Any]:
        """The outputs, as new arrays. Each step adds its time to `records`."""
        junction, arrivals, arrays, numbers = self.start, inputs, list[np.ndarray](), Numbers()

        def fetched(x: Any) -> Any:
            return arrays[x.number] if type(x) is Slot else x

        while True:
            arrays += [x for x in leaves(list(arrivals.values())) if x is not None]
            stage, following, executable, numbers = junction.enter(arrivals, arrays, numbers)
            for call, draw in stage.draws:
                shape = tuple(evaluated(size, numbers) for size in draw.shape)
                arrays.append(_done(call, "NumPy", draw.function, [shape], records))
            results: tuple[np.ndarray, ...] = ()
            if executable:
                given = [arrays[number] for number in stage.reads]
                arrays += (results := as_tuple(executable.run(given)))
                if records is not None:
                    records += profile(executable, [np.asarray(x, order="C") for x in given])
            arrivals = map_leaves(fetched, stage.handed_on)
            if following is None:
                return _as_new([arrivals[name] for name in self._outputs], results)
            for call, job in stage.jobs:
                found = as_tuple(_done(call, job.by, job.function, map_leaves(fetched, job.arguments), records))
                found = map_leaves(lambda x: x if x is None else np.asarray(x), found)
                arrivals |= {name: y for name, y in zip(call.outputs, found) if name}
            junction, arrays = following, [arrays[number] for number in stage.kept]


def _as_new(outputs: list[Any], results: tuple[np.ndarray, ...]) -> list[Any]:
    unused = set(map(id, results))

    def own(y: np.ndarray | None) -> np.ndarray | None:
        if id(y) not in unused:
            return y if y is None else np.array(y, order="C")
        unused.remove(id(y))
        return y

    return map_leaves(own, outputs)
