"""Symbols stand for arrays. A function that is given one computes nothing, and records its call as a node."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

import numpy as np

import numbanet as nn

from .._core.arrays import clean
from .._core.constants import shared
from .._core.layouts import read_layout
from .._core.plans import map_leaves
from .._core.program import Program
from .._core.tensors import Recorder
from . import glue

CONVOLUTIONS = ("conv", "conv_transpose")
PRODUCTS = (*CONVOLUTIONS, "matmul")


@dataclass(eq=False, repr=False)
class Node:
    """A call, with every argument by name."""

    operation: str
    arguments: dict[str, Any]
    results: tuple[Symbol, ...] = ()

    @property
    def sources(self) -> list[Symbol]:
        return list(symbols_in(self.arguments))

    def other_operand(self, source: Symbol) -> Any:
        return self.arguments["b" if self.arguments["a"] is source else "a"]


@dataclass(eq=False, repr=False)
class Symbol(Recorder):
    shape: tuple[int, ...]
    dtype: np.dtype
    node: Node | None = None  # None for an input

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} without values>"

    def reshape(self, *shape: Any) -> Symbol:
        sizes = np.broadcast_to(0, self.shape).reshape(*shape).shape
        return self if sizes == self.shape else record("reshape", x=self, shape=sizes)

    def record_call(self) -> Any:
        # What reaches `call` is the planner's own business. The public name and arguments are what can be stored, and
        # reading them from the stack here spares every ordinary call a wrapper.
        frame, names = inspect.currentframe(), _names_by_code()
        while frame is not None and frame.f_code not in names:
            frame = frame.f_back
        assert frame is not None, "only a public function can be recorded"
        parameters, _, _, values = inspect.getargvalues(frame)
        arguments = {name: values[name] for name in parameters}
        if arguments.pop("out", None) is not None:
            raise TypeError("out cannot be used in a frozen network, which places its own buffers")
        return record(names[frame.f_code], **arguments)

    def _has_no_values(self, *args: Any, **options: Any) -> Any:
        raise TypeError("the array has no values yet")

    __array__ = __bool__ = __iter__ = _has_no_values

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, Symbol) else self._has_no_values()

    __hash__ = object.__hash__


@functools.cache
def _functions() -> dict[str, Callable[..., Any]]:
    public = {name: member for name, member in vars(nn).items() if name in nn.__all__ and inspect.isfunction(member)}
    return public | glue.FUNCTIONS


@functools.cache
def _names_by_code() -> dict[CodeType, str]:
    return {function.__code__: name for name, function in _functions().items()}


def function_named(operation: str) -> Callable[..., Any]:
    if operation not in _functions():
        raise ValueError(f"numbanet {nn.__version__} has no operation {operation!r}; a later release may")
    return _functions()[operation]


def symbols_in(value: Any) -> Iterator[Symbol]:
    if isinstance(value, Symbol):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from symbols_in(item)


def substitute(value: Any, replacement: Callable[[Symbol], Any]) -> Any:
    return map_leaves(lambda leaf: replacement(leaf) if isinstance(leaf, Symbol) else leaf, value)


def _rehearse(operation: str, arguments: dict[str, Any]) -> Any:
    """Plan the call in a program that never runs. That checks it, and gives the shapes and dtypes of its results."""
    x = arguments.get("x")
    if operation in CONVOLUTIONS and isinstance(x, Symbol) and x.size and arguments.get("residual") is None:
        layout = read_layout("x", x.shape, arguments["data_format"])
        if layout.has_batch:  # choosing an algorithm takes most of the time, and an empty batch needs none
            with contextlib.suppress(ValueError):  # which is raised again below, with the real shape in it
                y = _rehearse(operation, arguments | {"x": Symbol((0, *x.shape[1:]), x.dtype)})
                return Symbol((layout.batch, *y.shape[1:]), y.dtype)
    program = Program()
    return function_named(operation)(**substitute(arguments, lambda symbol: program.input(symbol.shape, symbol.dtype)))


def _own(value: Any) -> Any:
    is_array = hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    if is_array and not isinstance(value, Symbol | np.generic | type):
        return shared(clean("an array of the network", value).copy())
    return value


def record(operation: str, **arguments: Any) -> Any:
    """The symbol, or symbols, that this call results in."""
    arguments = map_leaves(_own, arguments)
    tensors, node = _rehearse(operation, arguments), Node(operation, arguments)
    node.results = tuple(Symbol(tensor.shape, tensor.dtype, node) for tensor in as_tuple(tensors))
    return node.results if isinstance(tensors, tuple) else node.results[0]


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def nodes_behind(outputs: Sequence[Symbol]) -> list[Node]:
    """The nodes that the outputs need, each after its sources, in an order that only the graph's shape decides."""
    ordered: dict[Node, None] = {}
    pending = [(symbol.node, False) for symbol in reversed(outputs)]
    while pending:
        node, sources_are_done = pending.pop()
        if node is None or node in ordered:
            continue
        if sources_are_done:
            ordered[node] = None
        else:
            pending += [(node, True), *[(source.node, False) for source in reversed(node.sources)]]
    return list(ordered)
