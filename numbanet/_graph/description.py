"""A graph as plain data: what a frozen plan pickles as. Every later release must go on reading each format.

Format 1 is a dict. "calls" is a list of (name of a function, its arguments by name). Arrays are numbered in order: the
inputs, then the results of each call. Among the arguments, {"array": n} is one of those, and {"enum": "DataFormat",
"member": "NHWC"} is a member of a public enum. "outputs" lists the numbers of the network's results.
"""

from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

import numbanet as nn

from .._core.plans import map_leaves
from .symbols import Symbol, as_tuple, function_named, nodes_behind

FORMAT = 1


def describe(inputs: Sequence[Symbol], outputs: Sequence[Symbol]) -> dict[str, Any]:
    nodes = nodes_behind(outputs)
    arrays = [*inputs, *[result for node in nodes for result in node.results]]
    numbers = {symbol: number for number, symbol in enumerate(arrays)}

    def encoded(value: Any) -> Any:
        if isinstance(value, Symbol):
            return {"array": numbers[value]}
        if isinstance(value, Enum):
            return {"enum": type(value).__name__, "member": value.name}
        return value

    calls = [(node.operation, map_leaves(encoded, node.arguments)) for node in nodes]
    return {"format": FORMAT, "calls": calls, "outputs": [numbers[symbol] for symbol in outputs]}


def _decoded(value: Any, arrays: list[Any]) -> Any:
    if isinstance(value, dict):
        return arrays[value["array"]] if "array" in value else getattr(nn, value["enum"])[value["member"]]
    if type(value) in (list, tuple):
        return type(value)(_decoded(item, arrays) for item in value)
    return value


def run_frozen(description: dict[str, Any], *inputs: Any) -> np.ndarray | tuple[np.ndarray, ...]:
    """Make the calls that a frozen network consists of. Pickles of frozen plans refer to this function by name."""
    if description["format"] != FORMAT:
        raise ValueError(
            f"the network was frozen in format {description['format']}, but numbanet {nn.__version__} "
            f"reads format {FORMAT}: load it with a later release"
        )
    arrays = list(inputs)
    for operation, arguments in description["calls"]:
        decoded = {name: _decoded(value, arrays) for name, value in arguments.items()}
        arrays += as_tuple(function_named(operation)(**decoded))
    outputs = tuple(arrays[number] for number in description["outputs"])
    return outputs[0] if len(outputs) == 1 else outputs


run_frozen.__module__ = "numbanet.layers"
