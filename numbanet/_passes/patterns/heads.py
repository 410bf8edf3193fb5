"""Brings the arrays of an attention into the form (batch, heads, rows, columns), with as few copies as it can."""

from typing import Any

import numpy as np

from ..._core.graph import Value
from ..._core.sizes import Shape, are_equal, is_open
from ..._graph.symbols import Symbol
from ..._ops.movement.numbers import spread
from ..rewriting import Array, made_by, scaling
from ..views import before_reshape, order_of, permuted, reshaped


def swapped(x: Symbol) -> Symbol:
    return permuted(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def broadcast(x: Array, shape: Shape) -> Any:
    return x if are_equal(x.shape, shape) else np.broadcast_to(x, shape)


def unscaled(x: Symbol) -> tuple[Symbol, float]:
    """x as a value times a number, which may have been applied before a reshape or a transpose."""
    if scaled := scaling(x):
        source, number = unscaled(scaled[0])
        return source, number * scaled[1]
    if node := made_by(x, "reshape", "permute"):
        source, number = unscaled(node.arguments["x"])
        if source is not node.arguments["x"]:
            return permuted(source, order_of(node)) if node.name == "permute" else reshaped(source, x.shape), number
    return x, 1.0


def rebatched(x: Array, old: Shape, new: Shape, like: Symbol) -> Any:
    """For matrices whose batch broadcasts to `old`, those whose batch does to that reshaped to `new`."""
    *batch, rows, columns = (1,) * (len(old) + 2 - x.ndim) + x.shape
    if are_equal(old, new):
        return reshaped(x, (*batch, rows, columns))
    if all(are_equal(size, 1) for size in batch):
        return reshaped(x, (*[1] * len(new), rows, columns))
    if not isinstance(x, Value) and is_open(*old, *new):
        while like.node:
            like = like.node.sources[0]
        x = spread(like, x, x.shape)
    return reshaped(broadcast(x, (*old, rows, columns)), (*new, rows, columns))


def _distinct_heads(x: Symbol, axis: int = 1) -> Symbol | None:
    """If each head was repeated by a new axis after it, a broadcast and a reshape: the heads, once each."""
    if node := made_by(x, "permute"):
        distinct = _distinct_heads(node.arguments["x"], order_of(node)[axis])
        return None if distinct is None else permuted(distinct, order_of(node))
    if (wide := before_reshape(x)) is None or not (node := made_by(wide, "broadcast_to")):
        return None
    source, before, after = node.arguments["x"], x.shape[:axis], x.shape[axis + 1 :]
    if wide.ndim != x.ndim + 1 or not are_equal(wide.shape[:axis] + wide.shape[axis + 2 :], before + after):
        return None
    shape = (*before, wide.shape[axis], 1, *after)
    return reshaped(source, (*before, wide.shape[axis], *after)) if are_equal(source.shape, shape) else None


def unrepeated(k: Symbol, v: Symbol) -> tuple[Symbol, Symbol]:
    """Attention lets several heads of q share one of k and v."""
    keys, values = _distinct_heads(k), _distinct_heads(v)
    return (k, v) if keys is None or values is None or not are_equal(keys.shape[1], values.shape[1]) else (keys, values)
