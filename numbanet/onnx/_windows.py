"""Convolution, pooling and normalisation."""

import math
from typing import Any

import numpy as np

import numbanet as nn

from .._ops.movement.gathering import gather
from ._operators import OPERATORS, choice, in_dtype, operator

_FORMAT = "channels_first"


def _geometry(auto_pad: str = "NOTSET", pads: Any = None, strides: Any = None, dilations: Any = None) -> dict[str, Any]:
    if pads and len(pads) % 2:
        raise ValueError(f"pads must hold two numbers for each spatial axis, not {pads}")
    widths = list(zip(pads, pads[len(pads) // 2 :])) if pads else 0
    padding = choice(
        "auto_pad",
        auto_pad or "NOTSET",
        {"NOTSET": widths, "VALID": 0, "SAME_UPPER": "same", "SAME_LOWER": "same_lower"},
    )
    return {"stride": strides or 1, "padding": padding, "dilation": dilations or 1, "data_format": _FORMAT}


def _check_kernel(w: Any, kernel_shape: list[int] | None) -> None:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ValueError(f"kernel_shape is {kernel_shape}, but the weights have shape {w.shape}")


@operator("Conv")
def conv(x: Any, w: Any, bias: Any = None, *, group: int = 1, kernel_shape: Any = None, **window: Any) -> Any:
    _check_kernel(w, kernel_shape)
    return nn.conv(x, w, bias, groups=group, **_geometry(**window))


@operator("ConvTranspose")
def conv_transpose(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    **window: Any,
) -> Any:
    _check_kernel(w, kernel_shape)
    options, rank = _geometry(**window), x.ndim - 2
    extra = np.broadcast_to(output_padding or 0, rank)
    if output_shape or isinstance(options["padding"], str):
        sizes, strides = np.array(x.shape[2:]), np.array(options["stride"])
        unpadded = strides * (sizes - 1) + extra + (np.array(w.shape[2:]) - 1) * options["dilation"] + 1
        surplus = unpadded - (output_shape[-rank:] if output_shape else sizes * strides)
        total, extra = np.maximum(surplus, 0), extra + np.maximum(-surplus, 0)
        before = total // 2 if options["padding"] == "same" else total - total // 2
        options["padding"] = list(zip(before.tolist(), (total - before).tolist()))
    return nn.conv_transpose(x, w, bias, groups=group, output_padding=extra.tolist(), **options)


def _pooling(kernel_shape: list[int], ceil_mode: int = 0, **window: Any) -> dict[str, Any]:
    ceil = ceil_mode and window.get("auto_pad", "") in ("", "NOTSET")  # automatic padding fixes the size by itself
    return {"kernel": kernel_shape, "round_mode": "ceil" if ceil else "floor", **_geometry(**window)}


@operator("MaxPool")
def max_pool(x: Any, *, storage_order: int = 0, outputs: list[bool], **window: Any) -> Any:
    if not any(outputs[1:]):
        return nn.pool(x, **_pooling(**window))
    y, positions = nn.pool(x, return_indices=True, **_pooling(**window))
    spatial, pixels = x.shape[2:], math.prod(x.shape[2:])
    if storage_order:
        positions = gather(np.arange(pixels).reshape(spatial, order="F").ravel(), positions, 0)
    planes = np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(spatial))
    return y, nn.add(positions, planes * pixels)  # ONNX counts through the whole tensor


@operator("AveragePool")
def average_pool(x: Any, *, count_include_pad: int = 0, **window: Any) -> Any:
    return nn.pool(x, mode="average_count_include_padding" if count_include_pad else "average", **_pooling(**window))


OPERATORS["GlobalAveragePool"] = lambda x: nn.global_pool(x, mode="average", data_format=_FORMAT)
OPERATORS["GlobalMaxPool"] = lambda x: nn.global_pool(x, mode="max", data_format=_FORMAT)


@operator("LRN")
def lrn(x: Any, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Any:
    return nn.lrn(x, size, alpha=alpha, beta=beta, k=bias, data_format=_FORMAT)


@operator("BatchNormalization")
def batch_norm(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    var: Any,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    outputs: list[bool],
) -> tuple[Any, ...]:
    channels = x.shape[1] if x.ndim > 1 else 1
    data = x if 2 <= x.ndim <= 5 else x.reshape(x.shape[0], channels, math.prod(x.shape[2:]))
    if not training_mode and not any(outputs[1:]):
        return (nn.batch_norm(data, scale, bias, mean, var, eps=epsilon, data_format=_FORMAT).reshape(x.shape),)
    y, *found = nn.batch_norm_training(data, scale, bias, eps=epsilon, data_format=_FORMAT)
    running = [
        in_dtype(nn.add(nn.multiply(old, momentum), nn.multiply(new, 1 - momentum)), old.dtype)
        for old, new in zip((mean, var), found)
    ]
    return y.reshape(x.shape), *running, *[in_dtype(statistic, x.dtype) for statistic in found]
