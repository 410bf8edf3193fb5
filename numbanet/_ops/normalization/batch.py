"""Batch normalisation: each channel's numbers are worked out in float64, and a sweep applies them."""

from typing import Any

import numpy as np

from ..._core.calls import call
from ..._core.casts import as_float, cast, float_dtypes
from ..._core.dispatch import Key, offer, perform
from ..._core.enums import DataFormat
from ..._core.layouts import Layout, read_layout
from ..._core.operation import Arguments, Axes, Reading, Weights, declare
from ..._core.options import read_number
from ..._core.program import one_step
from ..._core.samples import Sample
from ..._core.tensors import Form, Tensor
from ..._simd import Vector, convert, fma, sqrt, where
from .checks import read_eps, require_like_x, require_shape
from .passes import SEPARATE_PASSES, Normalisation, Passes, applied, tabulated
from .sweeps import Sweep, channel_sums, map_channels, plan_sweep

offer("batch_norm", one_step(map_channels), data_formats=DataFormat)
for _name in ("batch_norm_training", "batch_norm_backward"):
    offer(_name, SEPARATE_PASSES, data_formats=DataFormat)


def _normalised(x: Vector, mean: Vector, gain: Vector, bias: Vector) -> Vector:
    return fma(x - mean, gain, bias)  # a mean folded into the bias would cancel digits


def _input_gradient(x: Vector, dy: Vector, mean: Vector, gain: Vector, dy_mean: Vector, slope: Vector) -> Vector:
    return fma(mean - x, slope, dy - dy_mean) * gain


def _inference_numbers(channel: Any, inputs: Any, outputs: Any, sweep: Sweep) -> tuple[Any, ...]:
    scale, bias, mean, var, eps = inputs
    return mean[channel], scale[channel] / sqrt(var[channel] + eps), bias[channel]


def _training_numbers(channel: Any, inputs: Any, outputs: Any, sweep: Sweep) -> tuple[Any, ...]:
    (partial, count, scale, bias, eps), (means, variances) = inputs, outputs
    centre, total, squares = channel_sums(partial, sweep, channel)
    shift = total / count
    variance = squares / count - shift * shift
    variance = where(variance < 0, 0, variance)
    means[channel], variances[channel] = centre + shift, variance
    mean, gain = means[channel], scale[channel] / sqrt(variance + eps)
    return mean, gain, bias[channel] - (centre - mean + shift) * gain  # the bias makes up for the mean's rounding


def _backward_numbers(channel: Any, inputs: Any, outputs: Any, sweep: Sweep) -> tuple[Any, ...]:
    (partial, count, scale, mean, var, eps), (dscale, dbias) = inputs, outputs
    centre, total, weighted = channel_sums(partial, sweep, channel)
    weighted += (centre - convert(mean[channel], float)) * total
    inverse = 1 / sqrt(var[channel] + eps)
    dscale[channel], dbias[channel] = where(count > 0, weighted * inverse, 0), total
    return mean[channel], scale[channel] * inverse, total / count, weighted / count * inverse * inverse


def _read(
    x: Form, dy: Form | None, per_channel: dict[str, Form], has_statistics: bool, *, eps: Any, data_format: Any
) -> Reading:
    layout, number = read_layout("x", x.shape, data_format, least_rank=0), read_eps(eps)
    computed, dtype = float_dtypes("x", x.dtype)
    if dy is not None:
        require_like_x(dy, x)
    require_shape(per_channel, (layout.channels,), x, f"under {layout.format.name}")
    y, statistic = Form(x.shape, dtype), Form((layout.channels,), computed)  # which would overflow half precision
    return Reading((y, statistic, statistic) if has_statistics else y, None, layout.format, layout=layout, eps=number)


def _read_inference(x: Form, scale: Form, bias: Form, mean: Form, var: Form, **options: Any) -> Reading:
    return _read(x, None, {"scale": scale, "bias": bias, "mean": mean, "var": var}, has_statistics=False, **options)


def _read_training(x: Form, scale: Form, bias: Form, **options: Any) -> Reading:
    return _read(x, None, {"scale": scale, "bias": bias}, has_statistics=True, **options)


def _read_backward(x: Form, dy: Form, scale: Form, mean: Form, var: Form, **options: Any) -> Reading:
    return _read(x, dy, {"scale": scale, "mean": mean, "var": var}, has_statistics=True, **options)


def _plan_inference(key: Key, x: Tensor, *per_channel: Tensor, layout: Layout, eps: float) -> Tensor:
    (x, dtype), sweep = as_float("x", x), plan_sweep(layout)
    tables = tabulated(x, sweep, _inference_numbers, 3, (*[cast(array, x.dtype) for array in per_channel], eps))
    return cast(applied(key, _normalised, (x,), tables, sweep), dtype)


def _with_statistics(
    key: Key, layout: Layout, arrays: tuple[Tensor, ...], passes: Passes, dtype: np.dtype
) -> tuple[Tensor, ...]:
    x = arrays[0]
    statistics = tuple(x.program.tensor(layout.channels, x.dtype) for _ in range(2))
    return cast(perform(key, Normalisation(layout, plan_sweep(layout), arrays, statistics, passes)), dtype), *statistics


def _plan_training(
    key: Key, x: Tensor, scale: Tensor, bias: Tensor, *, layout: Layout, eps: float
) -> tuple[Tensor, ...]:
    x, dtype = as_float("x", x)
    inputs = float(layout.batch * layout.pixels), cast(scale, x.dtype), cast(bias, x.dtype), eps
    first_cells = x, 1 if layout.channels_last else layout.pixels
    return _with_statistics(key, layout, (x,), Passes(first_cells, _training_numbers, inputs, _normalised), dtype)


def _plan_backward(key: Key, x: Tensor, *others: Tensor, layout: Layout, eps: float) -> tuple[Tensor, ...]:
    x, dtype = as_float("x", x)
    dy, scale, mean, var = (cast(array, x.dtype) for array in others)
    inputs = float(layout.batch * layout.pixels), scale, mean, var, eps
    return _with_statistics(key, layout, (x, dy), Passes((mean, 1), _backward_numbers, inputs, _input_gradient), dtype)


def _inference_gradient(
    dy: Any, y: Any, *, x: Any, scale: Any, bias: Any, mean: Any, var: Any, **options: Any
) -> Arguments:
    """The gradients of scale and bias are those of training, for any statistics. That of x is not."""
    _, dscale, dbias = batch_norm_backward(x, dy, scale, mean, var, **options)
    zeros, spread = np.zeros_like(dbias), var.astype(dbias.dtype) + read_number("eps", options["eps"])
    return {
        "x": batch_norm(dy, scale, zeros, zeros, var, **options),
        "scale": dscale,
        "bias": dbias,
        "mean": -dbias * scale / np.sqrt(spread),
        "var": -0.5 * dscale * scale / spread,
    }


def _training_gradient(dy: Any, y: Any, *, x: Any, scale: Any, bias: Any, **options: Any) -> Arguments:
    (dy, dmean, dvar), (_, mean, var), layout = dy, y, read_layout("x", x.shape, options["data_format"], least_rank=0)
    found = () if dy is None else batch_norm_backward(x, dy, scale, mean, var, **options)
    gradients = dict(zip(("x", "scale", "bias"), found))
    shape = layout._replace(batch=1, spatial=(1,) * layout.rank).shape
    for gradient, slope in (dmean, np.ones_like(x)), (dvar, 2 * (x - mean.reshape(shape))):
        if gradient is not None:
            gradients["x"] = gradients.get("x", 0) + gradient.reshape(shape) / (layout.batch * layout.pixels) * slope
    return gradients


@declare(
    "x scale bias mean var",
    _read_inference,
    _plan_inference,
    sample=Sample(lambda a: {"x": a.x(), **a.per_channel("scale", "bias", "mean", "var")}),
    gradient=_inference_gradient,
    weights=Weights("scale", "x", lambda arguments, scale: np.arange(scale.size)),
    axes=Axes("data_format"),
)
def batch_norm(
    x: Any, scale: Any, bias: Any, mean: Any, var: Any, *, eps: float = 1e-5, data_format: Any = "NCHW", out: Any = None
) -> Any:
    """scale·(x - mean)/√(var + eps) + bias, with one value of each for every channel. `x` may also be (N, C).

    Shapes: `x` (N, C, …), and `scale`, `bias`, `mean` and `var` (C,) → (N, C, …).
    Raises: ValueError for other shapes, or a negative `eps`.
    """
    return call(batch_norm, (x, scale, bias, mean, var), {"eps": eps, "data_format": data_format}, out)


@declare(
    "x scale bias",
    _read_training,
    _plan_training,
    sample=Sample(lambda a: {"x": a.x(), **a.per_channel("scale", "bias")}),
    gradient=_training_gradient,
    axes=Axes("data_format"),
)
def batch_norm_training(x: Any, scale: Any, bias: Any, *, eps: float = 1e-5, data_format: Any = "NCHW") -> Any:
    """`batch_norm` with the batch's own statistics. Returns `(y, mean, var)`; the variance is the biased one.

    The statistics of half-precision data are float32.

    Shapes: `x` (N, C, …), and `scale` and `bias` (C,) → (N, C, …), (C,) and (C,).
    Raises: ValueError for other shapes, or a negative `eps`.
    """
    return call(batch_norm_training, (x, scale, bias), {"eps": eps, "data_format": data_format})


@declare(
    "x dy scale mean var",
    _read_backward,
    _plan_backward,
    sample=Sample(lambda a: {"x": a.x(), "dy": a.x(), **a.per_channel("scale", "mean", "var")}),
)
def batch_norm_backward(
    x: Any, dy: Any, scale: Any, mean: Any, var: Any, *, eps: float = 1e-5, data_format: Any = "NCHW"
) -> Any:
    """The gradients `(dx, dscale, dbias)` of `batch_norm_training`, given the statistics that it returned.

    For half-precision data, `dscale` and `dbias` are float32.

    With z the normalised x and g = scale·dy:
    dx = (g - mean(g) - z·mean(g·z))/√(var + eps), dscale = Σdy·z and dbias = Σdy.

    Shapes: `x` and `dy` (N, C, …), and `scale`, `mean` and `var` (C,) → (N, C, …), (C,) and (C,).
    Raises: ValueError for other shapes, or a negative `eps`.
    """
    return call(batch_norm_backward, (x, dy, scale, mean, var), {"eps": eps, "data_format": data_format})
