"""Cuts a graph into the parts that are planned on their own: single calls, and chains that become one pass."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

from .._core.graph import Node, Value, nodes_behind
from .._core.sizes import Size, are_equal
from .._core.structures import leaves
from .ordering import in_frugal_order


class Part(NamedTuple):
    nodes: list[Node]  # the results of all but the last need not reach memory
    sources: list[Value]
    constants: list[np.ndarray]
    sizes: list[Size]  # the open ones in its options
    kind: int  # shared by the parts that differ only in those three, as a network's layers often do


def _is_broadcast(source: Value, y: Value) -> bool:
    sizes = (1,) * (y.ndim - source.ndim) + source.shape
    return any(are_equal(size, 1) and not are_equal(other, 1) for size, other in zip(sizes, y.shape))


def _chains(outputs: Sequence[object]) -> list[list[Node]]:
    """A node joins the chain that has all its readers: if it is a view, or they are elementwise and repeat no cell."""
    nodes, chains = nodes_behind(outputs), dict[Node, list[Node]]()
    ends: dict[Value, set[Node | None]] = defaultdict(set, {y: {None} for y in outputs if isinstance(y, Value)})
    for node in reversed(nodes):
        y, *others = node.results
        end = (len(ends[y]) == 1 and not others and next(iter(ends[y]))) or node
        chains.setdefault(end, []).append(node)
        for source in node.sources:
            is_view = source.node is not None and source.node.operation.is_view
            ends[source].add(end if is_view or (node.is_elementwise and not _is_broadcast(source, y)) else None)
    return [chain[::-1] for chain in reversed(chains.values())]


def _identity(option: object) -> Hashable:
    """Equal only for options that every rule reads alike. The graph keeps what is known by its id alive."""
    if isinstance(option, tuple | list):
        return type(option), *map(_identity, option)
    if isinstance(option, slice):
        return _identity([slice, option.start, option.stop, option.step])
    if isinstance(option, int | float | str | Enum | np.generic | np.dtype | Size | None):
        return id(type(option)), repr(option)
    return id(option)


def parts_of(outputs: Sequence[object]) -> list[Part]:
    """Each comes after those whose results it reads."""
    kinds, parts = dict[Hashable, int](), []
    for nodes in in_frugal_order(_chains(outputs), outputs):
        numbers = {node.results[0]: number for number, node in enumerate(nodes)}
        constants, sizes, calls = [], [], list[Hashable]()
        for node in nodes:
            arrays, options = node.operation.split(node.arguments)
            sizes += [x for x in leaves(options) if isinstance(x, Size)]
            calls += node.operation, _identity(list(options.values()))
            for x in arrays:
                if isinstance(x, np.ndarray | np.generic):
                    constants.append(np.asarray(x))
                    calls.append((x.shape, x.dtype, x.tobytes() if x.size == 1 else None))  # planners see numbers
                else:
                    calls.append(None if x is None else numbers.setdefault(x, len(numbers)))
        sources = list(numbers)[len(nodes) :]
        parts.append(Part(nodes, sources, constants, sizes, kinds.setdefault(tuple(calls), len(kinds))))
    return parts
