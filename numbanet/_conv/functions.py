"""The public convolution functions."""

from typing import Any

import numpy as np

from .._core.calls import call
from .planners import plan_backward_bias, plan_backward_data, plan_backward_filter, plan_conv, plan_transpose

_GEOMETRY = "stride", "padding", "padding_mode", "dilation", "groups", "data_format", "filter_format"


def geometry_options(*values: Any) -> dict[str, Any]:
    return dict(zip(_GEOMETRY, values))


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    padding_mode: Any = "constant",
    dilation: Any = 1,
    groups: int = 1,
    data_format: Any = "NCHW",
    filter_format: Any = "OIHW",
    algorithm: Any = "auto",
    activation: Any = None,
    residual: Any = None,
    scale: float = 1,
    out_scale: float = 0,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Cross-correlate in 1-D to 3-D: activation(scale·(x ⋆ w) + bias + residual + out_scale·out).

    `algorithm` is a `FwdConvAlg`, "auto" for the one expected to be fastest, or "accurate" for the fastest that sums
    the products directly. `activation` is an elementwise kind, (kind, alpha) or (kind, alpha, beta).
    """
    options = geometry_options(stride, padding, padding_mode, dilation, groups, data_format, filter_format)
    options.update(algorithm=algorithm, activation=activation, scale=scale, out_scale=out_scale)
    return call(plan_conv, (x, w, bias, residual), options, out)


def conv_backward_data(
    dy: Any,
    w: Any,
    x_shape: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    padding_mode: Any = "constant",
    dilation: Any = 1,
    groups: int = 1,
    data_format: Any = "NCHW",
    filter_format: Any = "OIHW",
    algorithm: Any = "auto",
    scale: float = 1,
    out_scale: float = 0,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The gradient of `conv` with respect to x, as scale·dx + out_scale·out. See `BwdDataConvAlg`."""
    options = geometry_options(stride, padding, padding_mode, dilation, groups, data_format, filter_format)
    options.update(x_shape=x_shape, algorithm=algorithm, scale=scale, out_scale=out_scale)
    return call(plan_backward_data, (dy, w), options, out)


def conv_backward_filter(
    x: Any,
    dy: Any,
    w_shape: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    padding_mode: Any = "constant",
    dilation: Any = 1,
    groups: int = 1,
    data_format: Any = "NCHW",
    filter_format: Any = "OIHW",
    algorithm: Any = "auto",
    scale: float = 1,
    out_scale: float = 0,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The gradient of `conv` with respect to w, as scale·dw + out_scale·out. See `BwdFilterConvAlg`."""
    options = geometry_options(stride, padding, padding_mode, dilation, groups, data_format, filter_format)
    options.update(w_shape=w_shape, algorithm=algorithm, scale=scale, out_scale=out_scale)
    return call(plan_backward_filter, (x, dy), options, out)


def conv_backward_bias(dy: Any, *, data_format: Any = "NCHW", out: np.ndarray | None = None) -> np.ndarray:
    """The gradient of `conv` with respect to the bias: dy summed over everything but its channels."""
    return call(plan_backward_bias, (dy,), {"data_format": data_format}, out)


def conv_transpose(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    padding_mode: Any = "constant",
    dilation: Any = 1,
    groups: int = 1,
    data_format: Any = "NCHW",
    filter_format: Any = "OIHW",
    output_padding: Any = 0,
    algorithm: Any = "auto",
    activation: Any = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The backward-data pass of the convolution that `w` describes, so OIHW weights are laid out as PyTorch's.

    With padding="same", each spatial size is multiplied by the stride.
    """
    options = geometry_options(stride, padding, padding_mode, dilation, groups, data_format, filter_format)
    options.update(output_padding=output_padding, algorithm=algorithm, activation=activation)
    return call(plan_transpose, (x, w, bias), options, out)
