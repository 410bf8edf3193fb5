"""A graph in plain Python: the model's own, or the body of a function, a branch or a loop."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

Declared = tuple[int | str | None, ...]  # each size is a number, the name of a symbolic dimension, or unknown


class Call(NamedTuple):
    """A node. An input or output that is left out has an empty name."""

    operator: str
    opset: int
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: dict[str, Any]
    captured: Mapping[str, str] = {}  # what its bodies read from outside: by their name for it, this graph's
    proto: onnx.NodeProto | None = None  # where the onnx package has the implementation
    caller: str = ""  # the node from whose body it comes

    @property
    def reads(self) -> list[str]:
        return [*filter(None, self.inputs), *self.captured.values()]

    def __str__(self) -> str:
        return f"the {self.operator} node {self.name!r}{self.caller and ' of '}{self.caller}"


class Network(NamedTuple):
    inputs: dict[str, Declared | None]
    constants: dict[str, np.ndarray]
    calls: list[Call]
    outputs: list[str]
    declared_outputs: Mapping[str, tuple[np.dtype | None, Declared | None]] = {}

    @property
    def defined(self) -> set[str]:
        return {*self.inputs, *self.constants, *[name for call in self.calls for name in call.outputs if name]}

    @property
    def captures(self) -> set[str]:
        """The names that it reads from the graphs around it."""
        return {*self.outputs, *[name for call in self.calls for name in call.reads]} - self.defined


def aliases(names: Iterable[str], call: Call) -> list[Call]:
    """Calls that hand these values on as the outputs of `call`."""
    return [Call("Identity", call.opset, y, [x], [y], {}) for x, y in zip(names, call.outputs) if y]


def inlined(body: Network, caller: Call) -> tuple[dict[str, np.ndarray], list[Call]]:
    """The constants and calls that take the place of a call of a function, or of a branch."""
    given = {**caller.captured, **dict(zip(body.inputs, [*caller.inputs, *[""] * len(body.inputs)]))}
    own, prefix = body.defined - set(body.inputs), f"{'/'.join(caller.outputs)}: "

    def outer(name: str) -> str:
        return prefix + name if name in own else name and given[name]

    calls = [
        call._replace(
            inputs=list(map(outer, call.inputs)),
            outputs=list(map(outer, call.outputs)),
            captured={inner: outer(name) for inner, name in call.captured.items()},
            caller=str(caller),
        )
        for call in body.calls
    ]
    calls += aliases(map(outer, body.outputs), caller)
    return {outer(name): array for name, array in body.constants.items()}, calls


def in_order(network: Network) -> Network:
    """Each call after those that it reads from. Some converters write them in another order."""
    makers, calls = dict[str, int](), network.calls
    for number, call in enumerate(calls):
        for name in filter(None, call.outputs):
            if name in makers or name in network.inputs or name in network.constants:
                raise ValueError(f"the model is damaged: it defines {name!r} twice")
            makers[name] = number
    sorter = graphlib.TopologicalSorter[int]()
    for number, call in enumerate(calls):
        sorter.add(number, *[makers[name] for name in call.reads if name in makers])
    try:
        return network._replace(calls=[calls[number] for number in sorter.static_order()])
    except graphlib.CycleError as error:
        raise ValueError(f"the model is damaged: {calls[error.args[1][0]]} is part of a cycle") from None


def require_closed(network: Network) -> Network:
    """A model or a function has no graph around it."""
    missing = network.captures
    for call in network.calls if missing else ():
        for name in missing.intersection(call.reads):
            raise ValueError(f"the model is damaged: {call} reads {name!r} before it is defined by anything")
    if missing:
        raise ValueError(f"the model is damaged: nothing computes its output {min(missing)!r}")
    return network
