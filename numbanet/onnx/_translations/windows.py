"""Convolution and pooling."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import numbanet as nn

from ..._core.sizes import differ
from ..._core.windows import read_axes
from .._arguments import choice
from .._assumptions import fixed_shape
from .._operators import OPERATORS, operator
from .._values import Value, in_dtype, widened

_FORMAT = "channels_first"


def geometry_of(
    auto_pad: str = "NOTSET", pads: Sequence[int] = (), strides: Sequence[int] = (), dilations: Sequence[int] = ()
) -> dict[str, Any]:
    if pads and len(pads) % 2:
        raise ValueError(f"pads must hold two numbers for each spatial axis, not {pads}")
    widths = list(zip(pads, pads[len(pads) // 2 :])) if pads else 0
    padding = choice(
        "auto_pad",
        auto_pad or "NOTSET",
        {"NOTSET": widths, "VALID": 0, "SAME_UPPER": "same", "SAME_LOWER": "same_lower"},
    )
    return {"stride": strides or 1, "padding": padding, "dilation": dilations or 1, "data_format": _FORMAT}


def check_kernel(w: Value, kernel_shape: list[int] | None) -> None:
    if kernel_shape and differ(tuple(kernel_shape), w.shape[2:]):
        raise ValueError(f"kernel_shape is {kernel_shape}, but the weights have shape {w.shape}")


@operator("Conv")
def conv(
    x: Value, w: Value, bias: Value = None, *, group: int = 1, kernel_shape: list[int] | None = None, **window: Any
) -> Value:
    check_kernel(w, kernel_shape)
    return nn.conv(x, w, bias, groups=group, **geometry_of(**window))


@operator("ConvTranspose")
def conv_transpose(
    x: Value,
    w: Value,
    bias: Value = None,
    *,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    **window: Any,
) -> Value:
    check_kernel(w, kernel_shape)
    options, rank = geometry_of(**window), x.ndim - 2
    extra = np.broadcast_to(output_padding or 0, rank)
    if output_shape or isinstance(options["padding"], str):
        sizes, strides = np.array(fixed_shape(x)[2:]), np.array(options["stride"])
        unpadded = strides * (sizes - 1) + extra + (np.array(fixed_shape(w)[2:]) - 1) * options["dilation"] + 1
        surplus = unpadded - (output_shape[-rank:] if output_shape else sizes * strides)
        total, extra = np.maximum(surplus, 0), extra + np.maximum(-surplus, 0)
        before = total // 2 if options["padding"] == "same" else total - total // 2
        options["padding"] = list(zip(before.tolist(), (total - before).tolist()))
    return nn.conv_transpose(x, w, bias, groups=group, output_padding=extra.tolist(), **options)


def _pooling(kernel_shape: list[int], ceil_mode: int = 0, **window: Any) -> dict[str, Any]:
    ceil = ceil_mode and window.get("auto_pad", "") in ("", "NOTSET")  # automatic padding fixes the size by itself
    return {"kernel": kernel_shape, "round_mode": "ceil" if ceil else "floor", **geometry_of(**window)}


@operator("MaxPool")
def max_pool(x: Value, *, storage_order: int = 0, outputs: list[bool], **window: Any) -> Value:
    if not any(outputs[1:]):
        return nn.pool(x, **_pooling(**window))
    fixed_shape(x)
    y, positions = nn.pool(x, return_indices=True, **_pooling(**window))
    spatial, pixels = x.shape[2:], math.prod(x.shape[2:])
    if storage_order:
        positions = nn.take(np.arange(pixels).reshape(spatial, order="F").ravel(), positions, 0)
    planes = np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(spatial))
    return y, nn.add(positions, planes * pixels)  # ONNX counts through the whole tensor


@operator("AveragePool")
def average_pool(x: Value, *, count_include_pad: int = 0, **window: Any) -> Value:
    return nn.pool(x, mode="average_count_include_padding" if count_include_pad else "average", **_pooling(**window))


OPERATORS["GlobalAveragePool"] = lambda x: nn.global_pool(x, mode="average", data_format=_FORMAT)
OPERATORS["GlobalMaxPool"] = lambda x: nn.global_pool(x, mode="max", data_format=_FORMAT)


def _norm_of_windows(sums: Callable[[Value], Value], x: Value, p: float) -> Value:
    return in_dtype(sums(np.abs(widened(x)) ** p) ** (1 / p), x.dtype)


@operator("GlobalLpPool")
def global_lp_pool(x: Value, *, p: float = 2) -> Value:
    return _norm_of_windows(lambda powers: powers.sum(tuple(range(2, x.ndim)), keepdims=True), x, p)


@operator("LpPool")
def lp_pool(x: Value, *, p: float = 2, **window: Any) -> Value:
    def sums(powers: Value) -> Value:
        """An average counts no overhang, so the windows are given as much padding as they reach."""
        options = _pooling(**window)
        geometry = [options[name] for name in ("kernel", "stride", "padding", "dilation")]
        axes = read_axes(fixed_shape(x)[2:], *geometry, ceil=options["round_mode"] == "ceil")
        padding = [(a.before, max((a.outputs - 1) * a.stride + a.span - a.before - a.size, 0)) for a in axes]
        options |= {"padding": padding, "round_mode": "floor", "mode": "average_count_include_padding"}
        return nn.pool(powers, **options) * math.prod(options["kernel"])

    return _norm_of_windows(sums, x, p)
