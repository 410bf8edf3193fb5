"""Calls a function once, on stand-ins, and keeps the graph of what it did."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.graph import Value, nodes_behind, own_copy, recorded_beside
from .._core.sizes import Size, input_size
from .._core.structures import leaves, map_leaves, with_leaves
from .._graph.symbols import Symbol
from .._ops.movement.numbers import sequence
from .._passes import optimised
from .inputs import Input


class Trace(NamedTuple):
    inputs: list[Symbol]
    outputs: list[Any]  # values, or arrays where a result depends on no input
    structure: Any  # what the function returned, with a position in `outputs` for each array


def _stand_in(number: int, expected: Input) -> Symbol:
    shape = (input_size(number, axis) if size is None else size for axis, size in enumerate(expected.shape))
    return Symbol(tuple(shape), expected.dtype)


def _output(result: Any, like: Value) -> Value | np.ndarray:
    if isinstance(result, Size):
        return sequence(like, result, (), "int64")  # type: ignore[arg-type]
    if not isinstance(result, Value | np.ndarray | np.generic | int | float):
        raise TypeError(f"a plan returns arrays, or tuples, lists and dicts of them, not a {type(result).__name__}")
    return result if isinstance(result, Value) else own_copy("a result", result)


def trace(function: Callable[..., object], args: Sequence[object], options: Mapping[str, object]) -> Trace:
    inputs: list[Symbol] = []

    def declare(value: object) -> object:
        if not isinstance(value, Input):
            return value
        inputs.append(_stand_in(len(inputs), value))
        return inputs[-1]

    args, options = map_leaves(declare, (tuple(args), dict(options)))
    if not inputs:
        raise ValueError("a plan needs at least one nn.Input, to stand for an array that is passed at each call")
    with recorded_beside(inputs[0]):
        returned = function(*args, **options)
    outputs = [_output(result, inputs[0]) for result in leaves(returned)]
    if not outputs:
        raise TypeError("a plan returns at least one array, and this function returned none")
    nodes = nodes_behind(outputs)
    read = {x for x in [*outputs, *[x for node in nodes for x in node.sources]] if isinstance(x, Value) and not x.node}
    if not read <= set(inputs):
        raise TypeError("the function uses a stand-in that was kept from the making of another plan")
    if any(
        node.arguments.get("out_scale", 0) != 0 and not (len(outputs) == 1 and node.results[0] is outputs[0])
        for node in nodes
    ):
        raise ValueError("out_scale is not 0, which only the call that gives a plan's one result may have")
    return Trace(inputs, optimised(outputs), with_leaves(returned, range(len(outputs))))
