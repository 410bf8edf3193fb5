"""A graph as plain data: what a plan of a function pickles as. Every later release must go on reading each format.

It is a dict with a "format" number. "calls" is a list of (name of an operation, its arguments by name). Arrays are
numbered in order: the inputs, then the results of each call. Among the arguments, {"array": n} is one of those, and
{"enum": "DataFormat", "member": "NHWC"} is a member of a public enum. "outputs" lists the numbers of the results.

Format 2 adds {"size": terms} for an open size, constant arrays among the outputs, and "structure": what is returned,
with a position in "outputs" for each array.
"""

from collections.abc import Sequence
from enum import Enum
from typing import Any

from .._core import enums
from .._core.graph import Value, nodes_behind
from .._core.operation import OPERATIONS
from .._core.sizes import Size, value_of
from .._core.structures import as_tuple, leaves, map_leaves

FORMAT = 2


def describe(inputs: Sequence[Value], outputs: Sequence[object], structure: object) -> dict[str, Any]:
    nodes = nodes_behind(outputs)
    numbers = {value: n for n, value in enumerate([*inputs, *[result for node in nodes for result in node.results]])}

    def encoded(value: object) -> object:
        if isinstance(value, Value):
            return {"array": numbers[value]}
        if isinstance(value, Size):
            return {"size": value.terms}
        return {"enum": type(value).__name__, "member": value.name} if isinstance(value, Enum) else value

    calls = [(node.name, map_leaves(encoded, node.arguments)) for node in nodes]
    results = [numbers[y] if isinstance(y, Value) else y for y in outputs]
    return {"format": FORMAT, "calls": calls, "outputs": results, "structure": structure}


def run_frozen(description: dict[str, Any], *inputs: object) -> Any:
    """Make the calls that a described graph consists of. Pickled plans refer to this function by name."""
    if description["format"] > FORMAT:
        raise ValueError(
            f"the network was frozen in format {description['format']}, but this release of numbanet reads formats up "
            f"to {FORMAT}: load it with a later release"
        )
    arrays = leaves(inputs)
    shapes = [getattr(x, "shape", ()) for x in arrays]

    def decoded(value: Any) -> object:
        match value:
            case {"array": number}:
                return arrays[number]
            case {"size": terms}:
                return value_of(Size(terms), shapes)
            case {"enum": enum, "member": member}:
                return getattr(enums, enum)[member]
            case slice():
                return slice(decoded(value.start), decoded(value.stop), value.step)
        return type(value)(map(decoded, value)) if type(value) in (list, tuple) else value

    for name, arguments in description["calls"]:
        if name not in OPERATIONS:
            raise ValueError(f"this release of numbanet has no operation {name!r}; a later one may")
        arrays += as_tuple(OPERATIONS[name].function(**{key: decoded(value) for key, value in arguments.items()}))
    outputs = [arrays[y] if isinstance(y, int) else y for y in description["outputs"]]
    return map_leaves(outputs.__getitem__, description.get("structure", 0))


run_frozen.__module__ = "numbanet.layers"
