"""What stands around a norm: the reshapes that make it a group norm, and its scale and bias."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._core.arrays import FLOAT32, FLOAT64
from ..._core.graph import Node, Value
from ..._core.layouts import read_layout
from ..._core.operation import Arguments
from ..._core.sizes import are_equal, is_open
from ..._graph.symbols import Symbol
from ..._ops.normalization import group_norm
from ..rewriting import Array, Uses, made_by, operands
from ..views import before_reshape, reshaped
from .polynomials import axes_of

_NEUTRAL = {"scale": 1, "bias": 0}
_PARAMETERS = {"multiply": "scale", "add": "bias"}


def _unshared_norm(x: Any, uses: Uses) -> Node | None:
    node = made_by(x, "layer_norm", "rms_norm", "group_norm")
    is_fit = node and uses[x] <= 1 and node.arguments["x"].dtype in (FLOAT32, FLOAT64)
    return node if node and is_fit and node.arguments.get("activation") is None else None


def _parameters(norm: Node) -> dict[str, Any]:
    """Its scale and bias, unless they change nothing."""
    given = {name: x for name in _NEUTRAL if (x := norm.arguments.get(name)) is not None}
    return {name: x for name, x in given.items() if isinstance(x, Value) or (x != _NEUTRAL[name]).any()}


def _channel_axis(norm: Node) -> int | None:
    layout = read_layout("x", norm.results[0].shape, norm.arguments["data_format"], least_rank=0)
    if not layout.has_channels:
        return None
    return norm.results[0].ndim - 1 if layout.channels_last else int(layout.has_batch)


def _groups_in(norm: Node, y: Value) -> tuple[int, str] | None:
    """The groups and data format, if a norm of a reshape of an array like y normalises groups of its channels."""
    shape = norm.results[0].shape
    if norm.name == "group_norm":  # an instance norm of (batch, groups, the rest)
        fits = _channel_axis(norm) == 1 and are_equal(shape[:2], (y.shape[0], norm.arguments["groups"]))
        return (shape[1], "channels_first") if fits and len(shape) > 2 else None
    axes = axes_of(norm)
    if norm.name == "rms_norm" or _parameters(norm) or not axes:
        return None
    if axes == tuple(range(axes[0], len(shape))) and not are_equal(y.shape[0], 0):
        groups = math.prod(shape[: axes[0]]) // y.shape[0]
        is_exact = are_equal(groups * y.shape[0], math.prod(shape[: axes[0]]))
        # With three axes, that would be the rows of (batch, sequence, features).
        return (groups, "channels_first") if is_exact and (y.ndim > 3 or not are_equal(groups, y.shape[1])) else None
    is_split = len(shape) > 2 and are_equal((shape[0], shape[-2] * shape[-1]), (y.shape[0], y.shape[-1]))
    return (shape[-2], "channels_last") if is_split and axes == (*range(1, len(shape) - 2), len(shape) - 1) else None


def as_group_norm(node: Node, uses: Uses) -> Array | None:
    y = node.results[0]
    if node.name != "reshape" or not 2 <= y.ndim <= 5 or not (norm := _unshared_norm(node.arguments["x"], uses)):
        return None
    x, parameters = before_reshape(norm.arguments["x"]), _parameters(norm)
    if x is None or not are_equal(x.shape, y.shape) or not (found := _groups_in(norm, y)):
        return None
    groups, data_format = found
    channels = y.shape[1 if data_format == "channels_first" else -1]
    if is_open(groups, channels) or not groups or channels % groups:
        return None
    spread = {name: np.take(each, np.arange(channels) * groups // channels) for name, each in parameters.items()}
    return group_norm(x, groups, **spread, eps=norm.arguments["eps"], data_format=data_format)


def _spellings(norm: Node) -> Iterator[tuple[Any, Arguments, tuple[int, ...]]]:
    """Each function that does the norm's work, its arguments, and the axes that its scale and bias run along."""
    x, function = norm.arguments["x"], norm.operation.function
    arguments = norm.arguments | {name: None for name in _NEUTRAL if name in norm.arguments} | _parameters(norm)
    if norm.name == "group_norm":
        if (axis := _channel_axis(norm)) is not None:
            yield function, arguments, (axis,)
        return
    yield function, arguments, axes_of(norm)
    if norm.name == "layer_norm" and not _parameters(norm) and 3 <= x.ndim <= 5 and not are_equal(x.size, 0):
        for axis, data_format in (1, "channels_first"), (x.ndim - 1, "channels_last"):
            pixels = tuple(each for each in range(1, x.ndim) if each != axis)
            if groups := {pixels: not is_open(x.shape[axis]) and x.shape[axis], tuple(range(1, x.ndim)): 1}.get(
                axes_of(norm)
            ):
                options = {"groups": groups, "eps": arguments["eps"], "data_format": data_format}
                yield group_norm, {"x": x, "scale": None, "bias": None, **options}, (axis,)


def with_scale_or_bias(node: Node, uses: Uses) -> Symbol | None:
    if not (name := _PARAMETERS.get(node.name)):
        return None
    for y, other in operands(node), operands(node)[::-1]:
        if not (norm := _unshared_norm(y, uses)) or node.results[0].dtype != y.dtype:
            continue
        for function, arguments, axes in _spellings(norm):
            shape = tuple(size if axis in axes else 1 for axis, size in enumerate(y.shape))
            is_free = arguments.get(name, 0) is None and arguments.get("bias") is None
            if is_free and are_equal((1,) * (y.ndim - other.ndim) + other.shape, shape):
                return function(**{**arguments, name: reshaped(other, tuple(shape[axis] for axis in axes))})
    return None
