"""Merges a node into the one that feeds it: batch norm into weights, sums and activations into the product's store.

A node that absorbs its producer takes that one's operation and arguments, and keeps its own result.
"""

from collections.abc import Sequence
from enum import Enum

import numpy as np

from .._core.arrays import FLOAT32, FLOAT64
from .._core.enums import ActivationType, EltwiseMode
from .._core.graph import Node, Value, nodes_behind
from .._core.operation import OPERATIONS, Arguments
from .._core.options import read_enum
from .._core.sizes import are_equal
from .._primitives.map.activations import read_kind
from .folding import folded_arguments
from .rewriting import count_uses

_BINARY = {EltwiseMode.SUM: "add", EltwiseMode.PROD: "multiply"}
_GATED = {"SIGMOID": ActivationType.SILU, "HSIGMOID": ActivationType.HSWISH}  # x·f(x), by f


def respell(outputs: Sequence[object]) -> None:
    for node in nodes_behind(outputs):
        _respell(node)
        _recognise_self_gating(node)


def fuse(outputs: Sequence[object]) -> None:
    nodes = nodes_behind(outputs)
    uses = count_uses(nodes, outputs)
    for node in nodes:
        for source in node.sources:
            producer = source.node
            is_alike = _are_alike(source, node.results[0]) and source.dtype in (FLOAT32, FLOAT64)
            if producer is None or uses[source] > 1 or not is_alike or producer.arguments.get("activation") is not None:
                continue
            if changes := folded_arguments(node, source) or _addend(node, source) or _activation(node, producer):
                node.operation, node.arguments = producer.operation, {**producer.arguments, **changes}
                producer.arguments = {}  # frees the old weights
                break


def _are_alike(a: Value, b: Value) -> bool:
    return are_equal(a.shape, b.shape) and a.dtype == b.dtype


def _kind(node: Node) -> Enum:
    return read_kind("kind", node.arguments["kind"])


def _become(node: Node, name: str, *arrays: object, **options: object) -> None:
    node.operation = OPERATIONS[name]
    node.arguments = node.operation.joined(arrays, options)


def _respell(node: Node) -> None:
    """Leave the passes one spelling of a sum or a product."""
    if node.name == "eltwise" and len(node.arguments["arrays"]) == 2:
        name = _BINARY.get(read_enum("mode", node.arguments["mode"], EltwiseMode))
        if name:
            _become(node, name, *node.arguments["arrays"])


def _recognise_self_gating(node: Node) -> None:
    """Exporters write SiLU and hard swish as a product."""
    if node.name != "multiply" or len(node.sources) != 2:
        return
    for x, gate in (node.sources, node.sources[::-1]):
        if gate.node is not None and gate.node.name == "activation" and gate.node.arguments["x"] is x:
            options = gate.node.arguments
            kind = _GATED.get(_kind(gate.node).name)
            parameters = zip((options["alpha"], options["beta"]), (1 / 6, 0.5))
            computed = np.float64 if node.results[0].dtype == FLOAT64 else np.float32
            if kind and all(given is None or computed(given) == computed(usual) for given, usual in parameters):
                _become(node, "activation", x, kind=kind)
                return


def _addend(node: Node, source: Value) -> Arguments | None:
    """A sum with another value: a convolution's residual, or the bias of a matrix product."""
    assert source.node is not None
    other = node.other_operand(source) if node.name == "add" else None
    if not isinstance(other, Value) or other.dtype != source.dtype:
        return None
    if source.node.arguments.get("residual", False) is None and _are_alike(other, source):
        return {"residual": other}
    is_bias = source.node.name == "matmul" and source.ndim and are_equal(other.shape, source.shape[-1:])
    return {"bias": other} if is_bias and source.node.arguments["bias"] is None else None


def _activation(node: Node, producer: Node) -> Arguments | None:
    if node.name != "activation" or not node.is_elementwise or "activation" not in producer.arguments:
        return None
    return {"activation": (_kind(node), node.arguments["alpha"], node.arguments["beta"])}
