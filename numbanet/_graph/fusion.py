"""Merges a node into the one that feeds it: batch norm into weights, sums and activations into the product's store.

A node that absorbs its producer takes that one's operation and arguments, and keeps its own result.
"""

from collections import Counter
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

from .._activations.kinds import RECIPES, Elementwise, read_kind
from .._core.arrays import FLOAT32, FLOAT64
from .._core.enums import ActivationType, EltwiseMode, NonLinearityType
from .._core.options import read_enum
from .folding import folded_arguments
from .symbols import PRODUCTS, Node, Symbol, nodes_behind

_SHORTCUTS = ("relu", "leaky_relu", "sigmoid", "tanh", "gelu", "silu")
_BINARY = {EltwiseMode.SUM: "add", EltwiseMode.PROD: "multiply"}
_GATED = {"SIGMOID": ActivationType.SILU, "HSIGMOID": ActivationType.HSWISH}  # x·f(x), by f


def fuse(outputs: Sequence[Symbol]) -> None:
    for node in nodes_behind(outputs):
        _respell(node)
        _recognise_self_gating(node)
    nodes = nodes_behind(outputs)
    uses = Counter([*outputs, *[source for node in nodes for source in node.sources]])
    for node in nodes:
        for source in node.sources:
            producer, result = source.node, node.results[0]
            alike = source.shape == result.shape and source.dtype == result.dtype and source.dtype in (FLOAT32, FLOAT64)
            if producer is None or uses[source] > 1 or not alike or producer.arguments.get("activation") is not None:
                continue
            if changes := folded_arguments(node, source) or _residual(node, source) or _activation(node, producer):
                node.operation, node.arguments = producer.operation, producer.arguments | changes
                producer.arguments = {}  # frees the old weights
                break


def is_elementwise_activation(node: Node) -> bool:
    return node.operation == "activation" and isinstance(RECIPES[_kind(node)], Elementwise)


def _kind(node: Node) -> Enum:
    return read_kind("kind", node.arguments["kind"])


def _respell(node: Node) -> None:
    """Leave the passes one spelling of each operation."""
    arguments = node.arguments
    if node.operation in _SHORTCUTS:
        kind = NonLinearityType.GELU if arguments.get("approximate") else node.operation
        node.operation = "activation"
        node.arguments = {"x": arguments["x"], "kind": kind, "alpha": arguments.get("alpha"), "beta": None}
    elif node.operation == "eltwise" and len(arguments["arrays"]) == 2:
        operation = _BINARY.get(read_enum("mode", arguments["mode"], EltwiseMode))
        if operation:
            node.operation, node.arguments = operation, dict(zip("ab", arguments["arrays"]))


def _recognise_self_gating(node: Node) -> None:
    """Exporters write SiLU and hard swish as a product."""
    if node.operation != "multiply" or len(node.sources) != 2:
        return
    for x, gate in (node.sources, node.sources[::-1]):
        if gate.node is not None and gate.node.operation == "activation" and gate.node.arguments["x"] is x:
            options = gate.node.arguments
            kind = _GATED.get(_kind(gate.node).name)
            parameters = zip((options["alpha"], options["beta"]), (1 / 6, 0.5))
            computed = np.float64 if node.results[0].dtype == FLOAT64 else np.float32
            if kind and all(given is None or computed(given) == computed(usual) for given, usual in parameters):
                node.operation, node.arguments = "activation", {"x": x, "kind": kind, "alpha": None, "beta": None}
                return


def _residual(node: Node, source: Symbol) -> dict[str, Any] | None:
    assert source.node is not None
    if node.operation != "add" or source.node.operation != "conv" or source.node.arguments["residual"] is not None:
        return None
    other = node.other_operand(source)
    fits = isinstance(other, Symbol) and other.shape == source.shape and other.dtype == source.dtype
    return {"residual": other} if fits else None


def _activation(node: Node, producer: Node) -> dict[str, Any] | None:
    if not is_elementwise_activation(node) or producer.operation not in PRODUCTS:
        return None
    return {"activation": (_kind(node), node.arguments["alpha"], node.arguments["beta"])}
