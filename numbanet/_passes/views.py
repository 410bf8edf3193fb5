"""Joins and cancels reshapes and transposes, and moves them out from between a product and what its store can do."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.graph import Node, Value
from .._core.sizes import Shape, are_equal
from .._graph.symbols import Symbol
from .rewriting import Array, Rule, Uses, made_by, scaling


def before_reshape(x: Array) -> Symbol | None:
    """What x is a reshape of. A reshape that may refuse an open size has to stay."""
    node = made_by(x, "reshape")
    return node.arguments["x"] if node and are_equal(node.arguments["x"].size, x.size) else None


def order_of(permute: Node) -> list[int]:
    axes, ndim = permute.arguments["axes"], permute.results[0].ndim
    return list(range(ndim))[::-1] if axes is None else [int(axis) % ndim for axis in np.ravel(axes)]


def permuted(x: Array, order: Sequence[int]) -> Any:
    if node := made_by(x, "permute"):
        return permuted(node.arguments["x"], [order_of(node)[axis] for axis in order])
    return x if list(order) == sorted(order) else x.transpose(tuple(order))


def _parts(whole: Shape, shape: Shape) -> list[range] | None:
    """For each axis of `whole`, the axes of `shape` that it is split into; None if `shape` also joins some."""
    bounds = [0]
    for size in whole:
        ends = range(len(shape), bounds[-1] - 1, -1)
        if (end := next((end for end in ends if are_equal(math.prod(shape[bounds[-1] : end]), size)), None)) is None:
            return None
        bounds.append(end)
    return list(itertools.starmap(range, itertools.pairwise(bounds))) if bounds[-1] == len(shape) else None


def reshaped(x: Array, shape: Shape) -> Any:
    if are_equal(x.shape, shape):
        return x
    if (source := before_reshape(x)) is not None:
        return reshaped(source, shape)
    # Exporters join axes, transpose, and part them again.
    node = made_by(x, "permute")
    if node and before_reshape(node.arguments["x"]) is not None and (parts := _parts(x.shape, shape)):
        before = [axis for place in np.argsort(order_of(node)) for axis in parts[place]]
        source = reshaped(node.arguments["x"], tuple(shape[axis] for axis in before))
        return permuted(source, np.argsort(before).tolist())
    return x.reshape(shape)


def simplified(node: Node, uses: Uses) -> Symbol | None:
    """Also drops what changes nothing."""
    y = node.results[0]
    if node.name not in ("permute", "reshape", "broadcast_to", "cast"):
        return scaled[0] if (scaled := scaling(y)) and scaled[1] == 1 else None
    x = node.arguments["x"]
    if node.name == "permute" and (made_by(x, "permute") or order_of(node) == sorted(order_of(node))):
        return permuted(x, order_of(node))
    if node.name == "reshape" and made_by(x, "reshape", "permute"):
        shorter = reshaped(x, y.shape)
        # Passing over a reshape that others read could make its copy twice.
        return shorter if uses[x] <= 1 or shorter in uses else None
    return x if node.name != "permute" and are_equal(x.shape, y.shape) else None


def ahead_of_reshapes() -> Rule:
    """f(reshape(product)) becomes reshape(f(product)), for any elementwise f."""
    finishing: set[Value] = set()  # products, and formulas of them

    def rule(node: Node, uses: Uses) -> Symbol | None:
        y = node.results[0]
        if node.name == "matmul" or (node.is_elementwise and not finishing.isdisjoint(node.sources)):
            finishing.add(y)
        if not node.is_elementwise:
            return None
        sources = sorted((x for x in node.sources if are_equal(x.shape, y.shape)), key=uses.__getitem__)
        products = [x for x in map(before_reshape, sources) if x in finishing]  # a shared one is stored anyway
        if not products:
            return None
        shape, (arrays, options) = products[0].shape, node.operation.split(node.arguments)
        shapes = [None if x is None else _operand_shape(x, y.shape, shape) for x in arrays]
        if any(x is not None and own is None for x, own in zip(arrays, shapes)):
            return None
        if node.name in ("quantize", "dequantize"):  # whose parameters do not broadcast from the right
            if any(shapes[1:]):
                return None
            options["axis"] = None
        arrays = [x if own is None else reshaped(x, own) for x, own in zip(arrays, shapes)]
        finished = node.operation.function(**node.operation.joined(arrays, options))
        finishing.add(finished)
        return finished.reshape(y.shape)

    return rule


def _operand_shape(x: Array, old: Shape, new: Shape) -> Shape | None:
    """The shape in which an operand that broadcasts to `old` does to `new`."""
    if are_equal(x.shape, old):
        return new
    if are_equal(x.size, 1):
        return ()
    is_row = are_equal(x.shape[-1:], (x.size,)) and are_equal(x.shape[-1:], new[-1:]) and are_equal(old[-1:], new[-1:])
    return x.shape[-1:] if is_row else None
