"""Makes one node of several that read the same memory: the projections of one input, and a sum with its norm."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.arrays import FLOAT32, FLOAT64
from .._core.graph import Node, Value, nodes_behind
from .._core.sizes import are_equal
from .._ops.matmul import matmul
from .._ops.normalization.layer import norm_of_sum
from .rewriting import count_uses, made_by, operands, rewritten

# More than queries, keys and values are the keys and values of many layers, which should not all stay in memory.
_MOST_JOINED = 3


def _is_projection(node: Node) -> bool:
    if node.name != "matmul":
        return False
    (a, b, bias), options, y = *node.operation.split(node.arguments), node.results[0]
    is_bare = options["activation"] is None and not options["transpose_a"]
    has_constants = isinstance(b, np.ndarray) and b.ndim == 2 and not isinstance(bias, Value)
    fits = is_bare and has_constants and (bias is None or bias.shape == y.shape[-1:])
    return (
        fits
        and y.dtype in (FLOAT32, FLOAT64)
        and a.dtype == y.dtype
        and (options["scale"], options["out_scale"]) == (1, 0)
    )


def _joined(nodes: Sequence[Node]) -> dict[Node, Any]:
    x, weights, biases = nodes[0].arguments["a"], [], []
    for node in nodes:
        _, b, bias = operands(node)
        weights.append(b.T if node.arguments["transpose_b"] else b)
        biases.append(np.zeros(weights[-1].shape[1]) if bias is None else bias)
    has_bias = any(node.arguments["bias"] is not None for node in nodes)
    bias = np.concatenate([each.astype(x.dtype) for each in biases]) if has_bias else None
    y = matmul(x, np.concatenate(weights, 1, dtype=x.dtype), bias)
    return dict(zip(nodes, np.split(y, np.cumsum([len(each) for each in biases[:-1]]).tolist(), -1)))


def join_projections(outputs: Sequence[Any]) -> list[Any]:
    """A product stays apart if its store can finish a formula, or if its part would have to be copied out."""
    nodes = nodes_behind(outputs)
    apart = {y for y in outputs if isinstance(y, Value)}
    for node in reversed(nodes):
        is_copied = not node.operation.takes_deferred or (node.name == "reshape" and node.results[0] in apart)
        apart.update(node.sources if node.is_elementwise or is_copied else ())
    siblings: dict[Value, list[Node]] = defaultdict(list)
    for node in filter(_is_projection, nodes):
        if node.results[0] not in apart:
            siblings[node.arguments["a"]].append(node)
    groups: dict[Node, list[Node]] = {}
    for group in siblings.values():
        size = len(group) if len(group) <= _MOST_JOINED else 2
        groups |= {group[start]: group[start : start + size] for start in range(0, len(group) - 1, size)}
    parts: dict[Node, Value] = {}

    def part(node: Node, uses: object) -> Value | None:
        parts.update(_joined(groups[node]) if node in groups else {})
        return parts.get(node)

    return rewritten(outputs, part) if groups else list(outputs)


def join_sums_to_norms(outputs: Sequence[Any]) -> None:
    """Unless a product's store or a longer chain makes the sum anyway. Those who read it too get it from the norm."""
    nodes = nodes_behind(outputs)
    uses = count_uses(nodes, outputs)

    def is_in_memory(x: object, like: Value) -> bool:
        if not (isinstance(x, Value) and x.dtype == like.dtype and are_equal(x.shape, like.shape)):
            return False
        return x.node is None or uses[x] > 1 or not (x.node.is_elementwise or x.node.operation.weights)

    for node in nodes:
        if node.name not in ("layer_norm", "rms_norm") or not (add := made_by(total := node.arguments["x"], "add")):
            continue
        (_, *parameters), options = node.operation.split(node.arguments)
        may_read_sum = any(isinstance(x, Value) and x.node for x in parameters)
        if (
            total.dtype in (FLOAT32, FLOAT64)
            and not may_read_sum
            and all(is_in_memory(x, total) for x in operands(add))
        ):
            options |= {"centres": node.name == "layer_norm", "keeps_sum": uses[total] > 1}
            joint = norm_of_sum(*operands(add), *parameters, **options)[0].node
            joint.results = (node.results[0], total)[: len(joint.results)]
            for result in joint.results:
                result.node = joint
