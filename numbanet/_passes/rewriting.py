"""Replaces nodes by what rules make of them. A rule calls functions on stand-ins, and changes no node.

So whoever else reads a value inside a pattern still gets it, and what nobody reads any more drops out of the graph.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core.graph import Node, Replacements, Value, nodes_behind
from .._graph.symbols import Symbol
from .._primitives.map.activations import read_kind

Array = Symbol | np.ndarray
Uses = Counter[Value]
Rule = Callable[[Node, Uses], Any]  # gives what replaces the node's result, or None


def count_uses(nodes: Sequence[Node], outputs: Sequence[object]) -> Uses:
    return Counter([*[y for y in outputs if isinstance(y, Value)], *[x for node in nodes for x in node.sources]])


def rewritten(outputs: Sequence[Any], *rules: Rule) -> list[Any]:
    """Each node, after its sources, is replaced by the first rule that gives a value of its dtype and rank."""
    nodes, replacements = nodes_behind(outputs), Replacements()
    uses = count_uses(nodes, outputs)

    for node in nodes:
        node.arguments |= replacements.arrays_of(node)
        old = node.results[0]
        for rule in rules:
            if isinstance(new := rule(node, uses), Value) and (new.dtype, new.ndim) == (old.dtype, old.ndim):
                replacements[old] = new
                uses[new] += uses[old] - (new in uses)
                break
    return list(map(replacements.of, outputs))


def made_by(x: object, *names: str) -> Node | None:
    """The node that makes x, if it has one of these names."""
    return x.node if isinstance(x, Value) and x.node and name_of(x.node) in names else None


def name_of(node: Node) -> str:
    """One name for a function, however it was called: that of the ufunc, or of an elementwise activation."""
    if node.name == "ufunc":
        return node.arguments["name"]
    is_curve = node.name == "activation" and node.is_elementwise
    return read_kind("kind", node.arguments["kind"]).name.lower() if is_curve else node.name


def operands(node: Node) -> list[Any]:
    return node.operation.split(node.arguments)[0]


def number_in(x: object) -> float | None:
    """The value of a real constant with one element."""
    return float(x.item()) if isinstance(x, np.ndarray) and x.size == 1 and x.dtype.kind != "c" else None


def scaling(x: Array) -> tuple[Symbol, float] | None:
    """If x is another value of its form times a finite number that is not 0: those two."""
    if node := made_by(x, "multiply", "divide"):
        a, b = operands(node)
        source, number = (
            (b, number_in(a)) if node.name == "multiply" and not isinstance(a, Value) else (a, number_in(b))
        )
        if number and np.isfinite([number, 1 / number]).all() and (source.dtype, source.ndim) == (x.dtype, x.ndim):
            return source, number if node.name == "multiply" else 1 / number
    return None
