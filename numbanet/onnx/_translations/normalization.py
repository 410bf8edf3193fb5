"""The normalisations."""

import math

import numpy as np

import numbanet as nn

from ..._core.options import read_axis
from .._arguments import choice
from .._assumptions import fixed, have_same_shape
from .._operators import operator
from .._reading.files import dtype_of
from .._values import Value, expanded, in_dtype, reshaped, widened
from .arithmetic import add, multiply

_FORMAT = "channels_first"


def _on_few_axes(x: Value) -> Value:
    """With a channel axis, and no more spatial axes than numbanet's functions take."""
    return x if 2 <= x.ndim <= 5 else reshaped(x, (x.shape[0], x.shape[1] if x.ndim > 1 else 1, math.prod(x.shape[2:])))


@operator("LRN")
def lrn(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Value:
    return nn.lrn(x, size, alpha=alpha, beta=beta, k=bias, data_format=_FORMAT)


@operator("BatchNormalization")
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    var: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    outputs: list[bool],
) -> tuple[Value, ...]:
    data = _on_few_axes(x)
    if not training_mode and not any(outputs[1:]):
        return (reshaped(nn.batch_norm(data, scale, bias, mean, var, eps=epsilon, data_format=_FORMAT), x.shape),)
    y, *found = nn.batch_norm_training(data, scale, bias, eps=epsilon, data_format=_FORMAT)
    running = [
        in_dtype(nn.add(nn.multiply(old, momentum), nn.multiply(new, 1 - momentum)), old.dtype)
        for old, new in zip((mean, var), found)
    ]
    return reshaped(y, x.shape), *running, *[in_dtype(statistic, x.dtype) for statistic in found]


@operator("GroupNormalization")
def group_norm(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, opset: int = 21
) -> Value:
    if opset < 21:  # there was one of each for a whole group
        shape = num_groups, x.shape[1] // num_groups
        scale, bias = (
            reshaped(expanded(reshaped(each, (num_groups, 1)), shape), x.shape[1:2]) for each in (scale, bias)
        )
    return reshaped(nn.group_norm(_on_few_axes(x), num_groups, scale, bias, eps=epsilon, data_format=_FORMAT), x.shape)


@operator("InstanceNormalization")
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return group_norm(x, scale, bias, num_groups=fixed(x.shape[1]), epsilon=epsilon)


def _last_axes(x: Value, axis: int) -> tuple[int, ...]:
    return tuple(range(read_axis("axis", axis, x.ndim), x.ndim))


def _fit(x: Value, axes: tuple[int, ...], *parameters: Value) -> bool:
    """Whether they have the shape of the normalised axes. The standard lets them broadcast in any way."""
    return all(each is None or have_same_shape(each.shape, x.shape[axes[0] :]) for each in parameters)


@operator("LayerNormalization")
def layer_norm(
    x: Value,
    scale: Value,
    bias: Value = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: list[bool],
) -> tuple[Value, ...]:
    axes = _last_axes(x, axis)
    if _fit(x, axes, scale, bias):
        y = nn.layer_norm(x, scale, bias, axis=axes, eps=epsilon)
    else:
        y = multiply(nn.layer_norm(x, axis=axes, eps=epsilon), scale)
        y = y if bias is None else add(y, bias)
    if not any(outputs[1:]):
        return (y,)
    wide, dtype = widened(x), dtype_of("the statistics", stash_type)
    statistics = wide.mean(axes, keepdims=True), 1 / np.sqrt(wide.var(axes, keepdims=True) + epsilon)
    return y, *[in_dtype(each, dtype) for each in statistics]


@operator("RMSNormalization")
def rms_norm(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Value:
    axes = _last_axes(x, axis)
    if _fit(x, axes, scale) and scale.dtype == x.dtype:
        return nn.rms_norm(x, scale, axis=axes, eps=epsilon)
    return in_dtype(multiply(nn.rms_norm(x, axis=axes, eps=epsilon), scale), scale.dtype)


@operator("LpNormalization")
def lp_norm(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    wide = widened(x)
    norm = nn.reduce(wide, choice("p", p, {1: "l1", 2: "l2"}), axis, keepdims=True)
    return in_dtype(wide / np.where(norm == 0, 1, norm), x.dtype)
