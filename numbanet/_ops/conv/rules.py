"""Checks a call of each convolution function, and says what it comes to."""

from typing import Any, NamedTuple

import numpy as np

from ..._core.casts import float_dtypes
from ..._core.enums import BwdDataConvAlg, BwdFilterConvAlg, FwdConvAlg
from ..._core.layouts import Layout, read_layout
from ..._core.operation import Reading
from ..._core.options import read_number, read_shape
from ..._core.sizes import differ
from ..._core.tensors import Form
from ..._primitives.product.activation import FusedActivation, read_fused_activation
from .choice import Wanted, read_algorithm
from .geometry import Geometry, read_geometry, read_transposed_geometry


class Sums(NamedTuple):
    """What a call in any direction comes to."""

    geometry: Geometry
    wanted: Wanted
    dtype: np.dtype  # of the result
    factors: tuple[float, float] = 1.0, 0.0  # scale and out_scale
    fused: FusedActivation = FusedActivation()


def _reading(shape: tuple[int, ...], sums: Sums) -> Reading:
    geometry = sums.geometry
    key = sums.wanted.member, geometry.x.format, geometry.w.format
    return Reading(Form(shape, sums.dtype), *key, flops=geometry.flops, sums=sums)


def _read_factors(scale: Any, out_scale: Any) -> tuple[float, float]:
    return read_number("scale", scale), read_number("out_scale", out_scale)


def _require_bias(bias: Form | None, layout: Layout) -> None:
    if bias is not None and differ(bias.shape, (layout.channels,)) and (layout.has_channels or bias.ndim):
        raise ValueError(f"bias has shape {bias.shape}, but needs one value per output channel: ({layout.channels},)")


def _require_dy(dy: Form, geometry: Geometry) -> None:
    if differ(dy.shape, geometry.y.shape):
        raise ValueError(f"dy has shape {dy.shape}, but the convolution's result has shape {geometry.y.shape}")


def read_conv(
    x: Form,
    w: Form,
    bias: Form | None,
    residual: Form | None,
    *,
    algorithm: Any,
    activation: Any,
    scale: Any,
    out_scale: Any,
    **options: Any,
) -> Reading:
    geometry, fused = read_geometry(("x", "w"), x.shape, w.shape, **options), read_fused_activation(activation)
    wanted, y = read_algorithm(algorithm, FwdConvAlg), geometry.y
    if residual is not None and differ(residual.shape, y.shape):
        raise ValueError(f"residual has shape {residual.shape}, but the result has shape {y.shape}")
    dtype = float_dtypes("x", x.dtype)[1]
    _require_bias(bias, y)
    return _reading(y.shape, Sums(geometry, wanted, dtype, _read_factors(scale, out_scale), fused))


def read_transpose(x: Form, w: Form, bias: Form | None, *, algorithm: Any, activation: Any, **options: Any) -> Reading:
    geometry, fused = read_transposed_geometry(x.shape, w.shape, **options), read_fused_activation(activation)
    wanted, dtype = read_algorithm(algorithm, BwdDataConvAlg), float_dtypes("x", x.dtype)[1]
    _require_bias(bias, geometry.x)
    return _reading(geometry.x.shape, Sums(geometry, wanted, dtype, fused=fused))


def read_backward_data(
    dy: Form, w: Form, *, x_shape: Any, algorithm: Any, scale: Any, out_scale: Any, **options: Any
) -> Reading:
    geometry = read_geometry(("x_shape", "w"), read_shape("x_shape", x_shape), w.shape, **options)
    _require_dy(dy, geometry)
    wanted, dtype = read_algorithm(algorithm, BwdDataConvAlg), float_dtypes("dy", dy.dtype)[1]
    return _reading(geometry.x.shape, Sums(geometry, wanted, dtype, _read_factors(scale, out_scale)))


def read_backward_filter(
    x: Form, dy: Form, *, w_shape: Any, algorithm: Any, scale: Any, out_scale: Any, **options: Any
) -> Reading:
    w_shape = read_shape("w_shape", w_shape)
    geometry = read_geometry(("x", "w_shape"), x.shape, w_shape, **options)
    _require_dy(dy, geometry)
    wanted = read_algorithm(algorithm, BwdFilterConvAlg)
    # The gradient of half-precision data stays in float32, like the weights that it updates.
    dtype = float_dtypes("x", x.dtype)[0]
    return _reading(w_shape, Sums(geometry, wanted, dtype, _read_factors(scale, out_scale)))


def read_backward_bias(dy: Form, *, data_format: Any) -> Reading:
    layout = read_layout("dy", dy.shape, data_format, least_rank=0)
    return Reading(Form((layout.channels,), float_dtypes("dy", dy.dtype)[0]), None, layout.format, layout=layout)
