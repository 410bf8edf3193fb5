"""A graph of calls. A function that is given a value of one computes nothing, and records its call as a node."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import as_array, clean
from .constants import shared
from .operation import Arguments, Operation
from .sizes import Shape
from .structures import as_tuple, leaves, map_leaves
from .tensors import Shaped

_IMMUTABLE = {int, float, bool, str, type(None)}

# A value of the graph that a user's function is adding to, for code whose own arguments may all be constants.
recording: ContextVar[Value | None] = ContextVar("recording", default=None)


@dataclass(eq=False, repr=False)
class Value(Shaped):
    """An array of which only the dtype and the shape are known. Sizes may be open."""

    shape: Shape
    dtype: np.dtype
    node: Node | None = None  # None for an input

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} without values>"

    def record(self, operation: Operation, arrays: Sequence[object], options: Arguments) -> Any:
        """The value, or values, that a call results in. This value is among its arrays."""
        arrays = [x if x is None or isinstance(x, Value) else own_copy(name, x) for name, x in operation.named(arrays)]
        for name, option in options.items():
            if any(isinstance(leaf, Value) for leaf in leaves(option)):
                raise TypeError(f"{name} is an option of {operation.name}, so it cannot depend on a plan's inputs")
        options = own_options(options)
        forms, node = operation.read(arrays, options).results, Node(operation, operation.joined(arrays, options))
        node.results = tuple(type(self)(form.shape, form.dtype, node) for form in as_tuple(forms))
        return node.results if isinstance(forms, tuple) else node.results[0]


@dataclass(eq=False, repr=False)
class Node:
    """A call, with every argument by name. Its arrays are values, or else constants of its own."""

    operation: Operation
    arguments: dict[str, Any]
    results: tuple[Any, ...] = ()

    @property
    def name(self) -> str:
        return self.operation.name

    @property
    def sources(self) -> list[Any]:
        return [x for x in self.operation.split(self.arguments)[0] if isinstance(x, Value)]

    @property
    def is_elementwise(self) -> bool:
        return self.operation.is_elementwise(self.arguments)

    def other_operand(self, source: Value) -> Any:
        return self.arguments["b" if self.arguments["a"] is source else "a"]


class Replacements(dict[Value, Any]):
    """What stands for some values in a graph that is being rewritten."""

    def of(self, x: Any) -> Any:
        return self.get(x, x) if isinstance(x, Value) else x

    def arrays_of(self, node: Node) -> dict[str, Any]:
        return {name: map_leaves(self.of, node.arguments[name]) for name in node.operation.array_names}


def as_operand(name: str, x: object) -> np.ndarray | Value:
    return x if isinstance(x, Value) else as_array(name, x)


def own_copy(name: str, array: object) -> np.ndarray:
    return shared(clean(name, array).copy())


def _own_option(value: object) -> object:
    is_array = hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    return own_copy("an option", value) if is_array and not isinstance(value, np.generic | type) else value


def own_options(options: Arguments) -> dict[str, Any]:
    return {name: x if type(x) in _IMMUTABLE else map_leaves(_own_option, x) for name, x in options.items()}


@contextlib.contextmanager
def recorded_beside(value: Value | None) -> Iterator[None]:
    token = recording.set(value)
    try:
        yield
    finally:
        recording.reset(token)


def nodes_behind(outputs: Sequence[object]) -> list[Node]:
    """The nodes that the outputs need, each after its sources, in an order that only the graph's shape decides."""
    ordered: dict[Node, None] = {}
    pending = [(value.node, False) for value in reversed(outputs) if isinstance(value, Value)]
    while pending:
        node, sources_are_done = pending.pop()
        if node is None or node in ordered:
            continue
        if sources_are_done:
            ordered[node] = None
        else:
            pending += [(node, True), *[(source.node, False) for source in reversed(node.sources)]]
    return list(ordered)
