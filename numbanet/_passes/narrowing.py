"""Where only a few rows of a result are read, such as a class token or the last token, works out no others."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._core.graph import Node, Value, nodes_behind
from .._core.sizes import are_equal, is_below, is_empty, is_open
from .patterns.polynomials import axes_of
from .rewriting import Array, Uses, operands, rewritten
from .views import before_reshape, order_of, reshaped

_PRODUCTS = "matmul", "attention", "general_attention"


class _Cut(NamedTuple):
    """A slice of each run of `size` cells along an axis, which has several where the batch was joined to it."""

    axis: int
    size: int
    bounds: tuple[Any, Any, Any]

    def of(self, x: Array) -> Array:
        before, runs, after = x.shape[: self.axis], x.shape[self.axis] // self.size, x.shape[self.axis + 1 :]
        index = (slice(None),) * (self.axis + 1) + (slice(*self.bounds),)
        part = reshaped(x, (*before, runs, self.size, *after))[index]
        return reshaped(part, (*before, runs * part.shape[self.axis + 1], *after))

    def matches(self, other: "_Cut | None") -> bool:
        pairs = zip((*self[:2], *self.bounds), (*other[:2], *other.bounds)) if other else [(0, 1)]
        return all(a is b if a is None or b is None else are_equal(a, b) for a, b in pairs)


def _cut_by(node: Node) -> _Cut | None:
    """What a slice takes, if that is at most half of one axis and all of the others."""
    x, y, parts = node.arguments["x"], node.results[0], node.arguments["slices"]
    axes = [axis for axis, p in enumerate(parts) if not are_equal(y.shape[axis], x.shape[axis]) or (p.step or 1) < 0]
    if len(axes) != 1 or is_empty(y.shape):
        return None
    (axis,), part = axes, parts[axes[0]]
    is_small = is_open(x.shape[axis]) or is_below(2 * y.shape[axis] - 1, x.shape[axis])
    return _Cut(axis, x.shape[axis], (part.start, part.stop, part.step)) if is_small else None


def _operand_axes(node: Node, axis: int, size: int) -> list[int | None] | None:
    """For each operand, its axis that runs along this one of the result, if no cell of that depends on another."""
    y, arrays, options = node.results[0], operands(node), node.arguments
    aligned = [None if x is None or axis + x.ndim < y.ndim else axis + x.ndim - y.ndim for x in arrays]
    if node.is_elementwise:
        return aligned
    if node.name == "permute":
        return [order_of(node)[axis]]
    if node.name == "reshape" and (x := before_reshape(y)) is not None:
        end = math.prod(y.shape[: axis + 1])
        ends = (own for own in range(x.ndim) if are_equal(math.prod(x.shape[: own + 1]), end))
        whole = next((own for own in ends if are_equal(x.shape[own] // size * size, x.shape[own])), None)
        return None if whole is None else [whole]
    if node.name in ("layer_norm", "rms_norm") and axis not in axes_of(node):
        return [axis, None, None][: len(arrays)]
    if node.name == "matmul" and min(arrays[0].ndim, arrays[1].ndim) > 1 and axis < y.ndim - 1:
        return aligned if axis < y.ndim - 2 else [arrays[0].ndim - 2 + bool(options["transpose_a"]), None, aligned[2]]
    if node.name in _PRODUCTS[1:] and not options.get("causal") and options.get("diagonal") is None:
        of_mask = arrays[3].ndim - 2 if arrays[3] is not None and arrays[3].ndim > 1 else None
        return [axis, None, None, of_mask] if axis == options.get("data_format", "BHSD").upper().index("S") else None
    return None


def _operand_cuts(node: Node, cut: _Cut) -> list[_Cut | None] | None:
    """The parts of its operands that give this part of a node's result. An operand without a cut is needed whole."""
    if (axes := _operand_axes(node, cut.axis, cut.size)) is None:
        return None
    cuts: list[_Cut | None] = []
    for x, axis in zip(operands(node), axes):
        if axis is None or are_equal(x.shape[axis], 1):
            cuts.append(None)
        elif node.name == "reshape" or are_equal(x.shape[axis], node.results[0].shape[cut.axis]):
            if not isinstance(x, Value) and is_open(cut.size, *[bound for bound in cut.bounds if bound is not None]):
                return None
            cuts.append(cut._replace(axis=axis))
        else:
            return None
    return cuts


def _cuts_of_nodes(nodes: Sequence[Node], outputs: Sequence[Any]) -> dict[Node, tuple[_Cut, list[_Cut | None]]]:
    """For each node all of whose readers want the same part of it: that part, and those of its operands."""
    wanted: dict[Value, _Cut | None] = {y: None for y in outputs if isinstance(y, Value)}
    found = {}
    for node in reversed(nodes):
        cut, cuts = wanted.get(node.results[0]), None
        if node.name == "strided_slice":
            cuts = [_cut_by(node)]
        elif cut and (cuts := _operand_cuts(node, cut)):
            found[node] = cut, cuts
        for x, own in zip(operands(node), cuts or [None] * len(operands(node))):
            if isinstance(x, Value):
                wanted[x] = own if own and own.matches(wanted.get(x, own)) else None
    return found


def narrowed(outputs: Sequence[Any]) -> list[Any]:
    """Slices move back through the graph as far as the earliest product that they shrink."""
    cut_nodes, parts = _cuts_of_nodes(nodes_behind(outputs), outputs), dict[Value, Value]()

    def rule(node: Node, uses: Uses) -> Value | None:
        if node.name == "strided_slice":
            return parts.get(node.arguments["x"])
        if node not in cut_nodes or (node.name not in _PRODUCTS and parts.keys().isdisjoint(node.sources)):
            return None
        (cut, cuts), y, (arrays, options) = cut_nodes[node], node.results[0], node.operation.split(node.arguments)
        arrays = [
            parts[x] if isinstance(x, Value) and x in parts else own.of(x) if own else x for x, own in zip(arrays, cuts)
        ]
        if node.name == "reshape":
            options["shape"] = cut.of(y).shape
        parts[y] = node.operation.function(**node.operation.joined(arrays, options))
        return None

    return rewritten(outputs, rule) if cut_nodes else list(outputs)
