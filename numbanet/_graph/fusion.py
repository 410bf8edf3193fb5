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
from .._core.constants import shared
from .._core.enums import ActivationType, EltwiseMode, FilterFormat, NonLinearityType
from .._core.layouts import read_layout
from .._core.options import read_enum
from .symbols import CONVOLUTIONS, Node, Symbol, nodes_behind

_PRODUCTS = (*CONVOLUTIONS, "matmul")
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
            if changes := _affine(node, source) or _residual(node, source) or _activation(node, producer):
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
            if kind and all(given is None or np.float32(given) == np.float32(usual) for given, usual in parameters):
                node.operation, node.arguments = "activation", {"x": x, "kind": kind, "alpha": None, "beta": None}
                return


def _other_operand(node: Node, source: Symbol) -> Any:
    return node.arguments["b" if node.arguments["a"] is source else "a"]


def _residual(node: Node, source: Symbol) -> dict[str, Any] | None:
    assert source.node is not None
    if node.operation != "add" or source.node.operation != "conv" or source.node.arguments["residual"] is not None:
        return None
    other = _other_operand(node, source)
    fits = isinstance(other, Symbol) and other.shape == source.shape and other.dtype == source.dtype
    return {"residual": other} if fits else None


def _activation(node: Node, producer: Node) -> dict[str, Any] | None:
    if not is_elementwise_activation(node) or producer.operation not in _PRODUCTS:
        return None
    return {"activation": (_kind(node), node.arguments["alpha"], node.arguments["beta"])}


def _channel_axis(node: Node) -> int | None:
    """Where the channels of the node's result are."""
    shape = node.results[0].shape
    if node.operation == "matmul":
        return len(shape) - 1 if np.ndim(node.arguments["b"]) == 2 else None
    layout = read_layout("x", shape, node.arguments["data_format"], least_rank=0)
    if not layout.has_channels:
        return None
    return len(shape) - 1 if layout.channels_last else int(layout.has_batch)


def _affine(node: Node, source: Symbol) -> dict[str, Any] | None:
    """New weights for the producer, if `node` is gain·source + shift with constants for each channel."""
    producer = source.node
    assert producer is not None
    if producer.operation not in (*_PRODUCTS, "batch_norm") or len(node.sources) + len(producer.sources) > 2:
        return None
    data = producer.arguments["a" if producer.operation == "matmul" else "x"]
    if not isinstance(data, Symbol) or producer.arguments.get("residual") is not None:
        return None
    axis = _channel_axis(producer)
    with np.errstate(all="ignore"):
        terms = None if axis is None else _gain_and_shift(node, source, axis)
        if terms is None or not np.isfinite(terms).all():
            return None
        gain, shift = terms
        bias = producer.arguments["bias"]
        changes = {"bias": (shift if bias is None else gain * bias + shift).astype(source.dtype)}
        return changes if (gain == 1).all() else changes | _scaled_weights(producer, gain.astype(source.dtype))


def _gain_and_shift(node: Node, source: Symbol, axis: int) -> np.ndarray | None:
    if node.operation == "batch_norm" and node.arguments["x"] is source and _channel_axis(node) == axis:
        scale, bias, mean, var = (np.asarray(node.arguments[name], float) for name in ("scale", "bias", "mean", "var"))
        gain = scale / np.sqrt(var + node.arguments["eps"])
        return np.array(np.broadcast_arrays(gain, bias - gain * mean))
    if node.operation not in ("add", "multiply"):
        return None
    constant = np.array(_other_operand(node, source), float, ndmin=source.ndim)
    if constant.size != constant.shape[axis]:
        return None
    values = np.broadcast_to(constant.ravel(), source.shape[axis])
    return np.array((np.ones_like(values), values) if node.operation == "add" else (values, np.zeros_like(values)))


def _scaled_weights(producer: Node, gain: np.ndarray) -> dict[str, np.ndarray]:
    arguments = producer.arguments
    name = {"matmul": "b", "batch_norm": "scale"}.get(producer.operation, "w")
    weights = np.array(arguments[name], gain.dtype, order="C")
    if name == "w":
        filter_format = read_enum("filter_format", arguments["filter_format"], FilterFormat)
        axes = {FilterFormat.OIHW: (0, 1), FilterFormat.OHWI: (0, -1), FilterFormat.HWIO: (-1, -2)}[filter_format]
        by_channel = np.moveaxis(weights, axes, (-2, -1))
        if producer.operation == "conv":
            by_channel *= gain[:, None]
        else:  # a transposed convolution writes to the inputs of its filter, group by group
            groups = arguments["groups"]
            by_channel *= np.repeat(gain.reshape(groups, -1), by_channel.shape[-2] // groups, axis=0)
    else:
        weights *= gain[:, None] if arguments.get("transpose_b") else gain
    return {name: shared(weights)}
