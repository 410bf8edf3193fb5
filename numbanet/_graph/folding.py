"""Folds batch norm, and sums and products with constants, into the weights before them, where that loses nothing."""

from typing import NamedTuple

import numpy as np

from .._core.constants import shared
from .._core.enums import FilterFormat
from .._core.layouts import read_layout
from .._core.options import read_enum
from .symbols import PRODUCTS, Node, Symbol

_FILTER_AXES = {FilterFormat.OIHW: (0, 1), FilterFormat.OHWI: (0, -1), FilterFormat.HWIO: (-1, -2)}  # outputs, inputs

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


def folded_arguments(node: Node, source: Symbol) -> dict[str, np.ndarray] | None:
    """The weights and bias with which the producer of `source` does the work of `node` too; None if there are none."""
    producer = source.node
    assert producer is not None
    if producer.operation not in (*PRODUCTS, "batch_norm") or len(node.sources) + len(producer.sources) > 2:
        return None
    data = producer.arguments["a" if producer.operation == "matmul" else "x"]
    if not isinstance(data, Symbol) or producer.arguments.get("residual") is not None:
        return None
    axis = _channel_axis(producer)
    with np.errstate(all="ignore"):
        affine = None if axis is None or not source.size else _as_affine(node, source, axis)
        return None if affine is None else _fold(producer, affine, source.dtype)


def _channel_axis(node: Node) -> int | None:
    """Where the channels of the node's result are."""
    shape = node.results[0].shape
    if node.operation == "matmul":
        return len(shape) - 1 if np.ndim(node.arguments["b"]) == 2 else None
    layout = read_layout("x", shape, node.arguments["data_format"], least_rank=0)
    if not layout.has_channels:
        return None
    return len(shape) - 1 if layout.channels_last else int(layout.has_batch)


def _as_affine(node: Node, source: Symbol, axis: int) -> _Affine | None:
    zeros = np.zeros(source.shape[axis])
    if node.operation == "batch_norm" and node.arguments["x"] is source and _channel_axis(node) == axis:
        names = "scale", "bias", "mean", "var"
        scale, bias, mean, var = (zeros + np.asarray(node.arguments[name], source.dtype) for name in names)
        return _Affine(mean, scale / np.sqrt(var + node.arguments["eps"]), bias, abs(scale) + abs(bias))
    if node.operation not in ("add", "multiply"):
        return None
    constant = np.array(node.other_operand(source), source.dtype, ndmin=source.ndim)
    if constant.size != constant.shape[axis]:
        return None
    values = zeros + constant.ravel()
    return _Affine(zeros, zeros + 1, values) if node.operation == "add" else _Affine(zeros, values, zeros)


def _channels(producer: Node, weights: np.ndarray) -> np.ndarray:
    """For each weight, the channel of the result that it adds to; an array that broadcasts to the weights."""
    arguments = producer.arguments
    indices: list[np.ndarray] = list(np.indices(weights.shape, sparse=True))
    if producer.operation == "batch_norm":
        return indices[0]
    if producer.operation == "matmul":
        return indices[0 if arguments["transpose_b"] else 1]
    axes = _FILTER_AXES[read_enum("filter_format", arguments["filter_format"], FilterFormat)]
    outputs, inputs = indices[axes[0]], indices[axes[1]]
    if producer.operation == "conv":
        return outputs
    # A transposed convolution writes to the inputs of its filter, group by group.
    return outputs // (outputs.size // arguments["groups"]) * inputs.size + inputs


def _keeps_range(before: np.ndarray, gain: np.ndarray, dtype: np.dtype) -> bool:
    """Whether no value underflows when it is scaled, and none grows to leave the data under half of the exponents."""
    limits, after = np.finfo(dtype), abs(before * gain)
    underflows = (after < limits.smallest_normal) & (before != 0) & (gain != 0) & (gain != 1)
    return not (underflows | (after > np.sqrt(limits.max)) & (abs(gain) > 1)).any()


def _fold(producer: Node, affine: _Affine, dtype: np.dtype) -> dict[str, np.ndarray] | None:
    arguments, is_norm = producer.arguments, producer.operation == "batch_norm"
    name = "scale" if is_norm else "b" if producer.operation == "matmul" else "w"
    weights, scale = np.asarray(arguments[name], dtype), 1 if is_norm else abs(arguments.get("scale", 1))
    if not weights.size:
        return None
    channels = _channels(producer, weights)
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
