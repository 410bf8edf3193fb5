"""Folds batch norm, and sums and products with constants, into the weights before them, where that loses nothing."""

from typing import NamedTuple

import numpy as np

from .._core.constants import shared
from .._core.graph import Node, Value
from .._core.layouts import read_layout
from .._core.operation import Weights
from .._core.sizes import is_empty, is_open

# A fold rounds a sum and its offset before they cancel, not after. It loses as many digits as the offset exceeds the
# values that are left, so it may exceed them only this many times. Trained ResNets stay under 10.
_MOST_CANCELLATION = 256
# A product's own `scale` comes after its sums, which a larger one lets lie far from the result's range.
_MOST_SCALE = 2.0**16


class _Affine(NamedTuple):
    """(x - centre)·gain + shift, with float64 for each channel."""

    centre: np.ndarray
    gain: np.ndarray
    shift: np.ndarray
    size: np.ndarray | None = None  # of usual results, where statistics tell it


def folded_arguments(node: Node, source: Value) -> dict[str, np.ndarray] | None:
    """The weights and bias with which the producer of `source` does the work of `node` too; None if there are none."""
    producer = source.node
    assert producer is not None
    linear = producer.operation.weights
    if linear is None or len(node.sources) + len(producer.sources) > 2:
        return None
    if not isinstance(producer.arguments[linear.data], Value) or producer.arguments.get("residual") is not None:
        return None
    axis = _channel_axis(producer)
    with np.errstate(all="ignore"):
        affine = (
            None
            if axis is None or is_open(source.shape[axis]) or is_empty(source.shape)
            else _as_affine(node, source, axis)
        )
        return None if affine is None else _fold(producer, linear, affine, source.dtype)


def _channel_axis(node: Node) -> int | None:
    """Where the channels of the node's result are."""
    shape = node.results[0].shape
    if "data_format" not in node.arguments:
        return len(shape) - 1 if shape else None
    layout = read_layout("x", shape, node.arguments["data_format"], least_rank=0)
    if not layout.has_channels:
        return None
    return len(shape) - 1 if layout.channels_last else int(layout.has_batch)


def _as_affine(node: Node, source: Value, axis: int) -> _Affine | None:
    zeros = np.zeros(source.shape[axis])
    if node.name == "batch_norm" and node.arguments["x"] is source and _channel_axis(node) == axis:
        names = "scale", "bias", "mean", "var"
        scale, bias, mean, var = (zeros + np.asarray(node.arguments[name], source.dtype) for name in names)
        return _Affine(mean, scale / np.sqrt(var + node.arguments["eps"]), bias, abs(scale) + abs(bias))
    if node.name not in ("add", "multiply"):
        return None
    constant = np.array(node.other_operand(source), source.dtype, ndmin=source.ndim)
    if constant.size != constant.shape[axis]:
        return None
    values = zeros + constant.ravel()
    return _Affine(zeros, zeros + 1, values) if node.name == "add" else _Affine(zeros, values, zeros)


def _keeps_range(before: np.ndarray, gain: np.ndarray, dtype: np.dtype) -> bool:
    """Whether no value underflows when it is scaled, and none grows to leave the data under half of the exponents."""
    limits, after = np.finfo(dtype), abs(before * gain)
    underflows = (after < limits.smallest_normal) & (before != 0) & (gain != 0) & (gain != 1)
    return not (underflows | (after > np.sqrt(limits.max)) & (abs(gain) > 1)).any()


def _fold(producer: Node, linear: Weights, affine: _Affine, dtype: np.dtype) -> dict[str, np.ndarray] | None:
    arguments, is_norm = producer.arguments, producer.name == "batch_norm"
    name = linear.name
    weights, scale = np.asarray(arguments[name], dtype), 1 if is_norm else abs(arguments.get("scale", 1))
    if not weights.size or (channels := linear.channels(arguments, weights)) is None:
        return None
    old_bias = np.asarray(0 if arguments["bias"] is None else arguments["bias"], dtype)
    offset = (old_bias - affine.centre) * affine.gain
    bias, size = (offset + affine.shift).astype(dtype), affine.size
    if size is None:  # then it is taken to be that for inputs near 1
        others = tuple(axis for axis, count in enumerate(channels.shape) if count == 1)
        sums = abs(weights).sum(others, keepdims=True)
        size = np.bincount(channels.ravel(), sums.ravel()) * scale * abs(affine.gain)
    if not np.isfinite(bias).all() or ((abs(offset) > _MOST_CANCELLATION * size) & (size > 0)).any():
        return None
    if (affine.gain == 1).all():
        return {"bias": bias}
    gain = affine.gain.astype(dtype)
    is_held = np.isclose(gain, affine.gain, rtol=np.finfo(dtype).eps, atol=0).all()
    if not (is_held and 1 / _MOST_SCALE <= scale <= _MOST_SCALE and _keeps_range(weights, gain[channels], dtype)):
        return None
    if is_norm and not _keeps_range(weights / np.sqrt(np.add(arguments["var"], arguments["eps"])), gain, dtype):
        return None
    return {"bias": bias, name: shared(np.multiply(weights, gain[channels], order="C"))}
