"""The public convolution functions."""

from enum import Enum
from typing import Any

import numpy as np

from ..._core.calls import call
from ..._core.enums import BwdDataConvAlg, FilterFormat, FwdConvAlg
from ..._core.operation import Arguments, Axes, Weights, declare
from ..._core.options import read_enum
from ..._core.samples import Sample
from ..._core.sizes import are_equal, larger_size, smaller_size
from .choice import read_algorithm
from .geometry import by_axis, read_transposed_geometry
from .planners import plan_backward_bias, plan_backward_data, plan_backward_filter, plan_conv
from .rules import read_backward_bias, read_backward_data, read_backward_filter, read_conv, read_transpose

_GEOMETRY = "stride", "padding", "padding_mode", "dilation", "groups", "data_format", "filter_format"
_FILTER_AXES = {FilterFormat.OIHW: (0, 1), FilterFormat.OHWI: (0, -1), FilterFormat.HWIO: (-1, -2)}  # outputs, inputs


def geometry_options(*values: Any) -> dict[str, Any]:
    return dict(zip(_GEOMETRY, values))


def _filter_indices(arguments: Arguments, w: np.ndarray) -> list[np.ndarray]:
    """Each weight's output, and its input within the group."""
    indices = np.indices(w.shape, sparse=True)
    return [
        indices[axis] for axis in _FILTER_AXES[read_enum("filter_format", arguments["filter_format"], FilterFormat)]
    ]


def _transposed_channels(arguments: Arguments, w: np.ndarray) -> np.ndarray:
    """A transposed convolution writes to the inputs of its filter, group by group."""
    outputs, inputs = _filter_indices(arguments, w)
    return outputs // (outputs.size // arguments["groups"]) * inputs.size + inputs


def _gradient_options(options: Arguments, family: type[Enum]) -> dict[str, Any]:
    """Each direction has its own algorithms, so all that carries over is whether they may transform."""
    algorithm = "auto" if read_algorithm(options["algorithm"], family).may_transform else "accurate"
    return {name: options[name] for name in _GEOMETRY} | {"algorithm": algorithm}


def _bias_gradient(dy: Any, bias: Any, options: Arguments) -> dict[str, Any]:
    if bias is None:
        return {}
    return {"bias": conv_backward_bias(dy, data_format=options["data_format"]).reshape(bias.shape)}


def _conv_gradient(dy: Any, y: Any, *, x: Any, w: Any, bias: Any, residual: Any, **options: Any) -> Arguments:
    shared = _gradient_options(options, FwdConvAlg) | {"scale": options["scale"]}
    gradients = {"x": conv_backward_data(dy, w, x.shape, **shared), "w": conv_backward_filter(x, dy, w.shape, **shared)}
    return gradients | _bias_gradient(dy, bias, options) | ({} if residual is None else {"residual": dy})


def _transpose_gradient(dy: Any, y: Any, *, x: Any, w: Any, bias: Any, **options: Any) -> Arguments:
    """x is the result of a convolution over just the cells of dy that it reaches, padded to whole windows."""
    geometry = read_transposed_geometry(
        x.shape, w.shape, **{name: options[name] for name in (*_GEOMETRY, "output_padding")}
    )
    sizes, widths = [], []
    for axis in geometry.axes:
        reach = (axis.outputs - 1) * axis.stride + axis.span
        sizes.append(smaller_size(larger_size(reach - axis.before, 0), axis.size))
        widths.append((smaller_size(axis.before, reach), larger_size(reach - axis.before - axis.size, 0)))
    is_whole = are_equal(tuple(sizes), geometry.x.spatial)
    reached = dy if is_whole else dy[by_axis(geometry.x, map(slice, sizes), slice(None))]
    shared = _gradient_options({**options, "padding": tuple(widths)}, BwdDataConvAlg)
    gradients = {"x": conv(reached, w, **shared), "w": conv_backward_filter(reached, x, w.shape, **shared)}
    return gradients | _bias_gradient(dy, bias, options)


@declare(
    "x w bias residual",
    read_conv,
    plan_conv,
    sample=Sample(
        lambda a: {"x": a.x(), "w": a.w(), "bias": a.any(a.problem.filters), "residual": a.y(), **a.geometry},
        "algorithm",
    ),
    gradient=_conv_gradient,
    weights=Weights("w", "x", lambda arguments, w: _filter_indices(arguments, w)[0]),
    axes=Axes("data_format", ("x", "residual"), leads=True),
)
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

    Shapes: `x` (N, C, I…), `w` (F, C/groups, K…), `bias` (F,) and `residual` (N, F, O…) → (N, F, O…),
        with O = ⌊(I + before + after - dilation·(K - 1) - 1)/stride⌋ + 1.
    Raises: ValueError if the shapes or `groups` disagree, or the dilated kernel is larger than the padded input.
        UnsupportedError if a named algorithm cannot do the problem.
    """
    options = geometry_options(stride, padding, padding_mode, dilation, groups, data_format, filter_format)
    options.update(algorithm=algorithm, activation=activation, scale=scale, out_scale=out_scale)
    return call(conv, (x, w, bias, residual), options, out)


@declare(
    "dy w",
    read_backward_data,
    plan_backward_data,
    sample=Sample(lambda a: {"dy": a.y(), "w": a.w(), "x_shape": a.x().shape, **a.geometry}, "algorithm"),
)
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
    """The gradient of `conv` with respect to x, as scale·dx + out_scale·out. See `BwdDataConvAlg`.

    dx[n, c, i] = Σdy[n, f, o]·w[f, c, k], over all f, o and k with o·stride + k·dilation - before = i.

    Shapes: `dy` (N, F, O…) and `w` (F, C/groups, K…) → `x_shape`, which is (N, C, I…).
    Raises: ValueError and UnsupportedError as `conv` does; ValueError unless `dy` has the shape of its result.
    """
    options = geometry_options(stride, padding, padding_mode, dilation, groups, data_format, filter_format)
    options.update(x_shape=x_shape, algorithm=algorithm, scale=scale, out_scale=out_scale)
    return call(conv_backward_data, (dy, w), options, out)


@declare(
    "x dy",
    read_backward_filter,
    plan_backward_filter,
    sample=Sample(lambda a: {"x": a.x(), "dy": a.y(), "w_shape": a.w().shape, **a.geometry}, "algorithm"),
)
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
    """The gradient of `conv` with respect to w, as scale·dw + out_scale·out. See `BwdFilterConvAlg`.

    dw[f, c, k] = Σdy[n, f, o]·x[n, c, o·stride + k·dilation - before], over all n and o.

    Shapes: `x` (N, C, I…) and `dy` (N, F, O…) → `w_shape`, which is (F, C/groups, K…).
    Raises: ValueError and UnsupportedError as `conv` does; ValueError unless `dy` has the shape of its result.
    """
    options = geometry_options(stride, padding, padding_mode, dilation, groups, data_format, filter_format)
    options.update(w_shape=w_shape, algorithm=algorithm, scale=scale, out_scale=out_scale)
    return call(conv_backward_filter, (x, dy), options, out)


@declare("dy", read_backward_bias, plan_backward_bias, sample=Sample(lambda a: {"dy": a.y()}))
def conv_backward_bias(dy: Any, *, data_format: Any = "NCHW", out: np.ndarray | None = None) -> np.ndarray:
    """The gradient of `conv` with respect to the bias: dy summed over everything but its channels.

    Shapes: `dy` (N, F, O…) → (F,).
    Raises: ValueError if the rank does not suit `data_format`.
    """
    return call(conv_backward_bias, (dy,), {"data_format": data_format}, out)


@declare(
    "x w bias",
    read_transpose,
    plan_conv,
    sample=Sample(lambda a: {"x": a.y(), "w": a.w(), **a.per_channel("bias"), **a.geometry}, "algorithm"),
    gradient=_transpose_gradient,
    weights=Weights("w", "x", _transposed_channels),
    axes=Axes("data_format", leads=True),
)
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

    Shapes: `x` (N, C, I…), `w` (C, F/groups, K…) and `bias` (F,) → (N, F, O…),
        with O = (I - 1)·stride + dilation·(K - 1) + 1 + output_padding - before - after.
    Raises: ValueError if the shapes or `groups` disagree, the padding is not constant or leaves no output, or
        `output_padding` is below neither the stride nor the dilation. UnsupportedError if a named algorithm cannot do
        the problem.
    """
    options = geometry_options(stride, padding, padding_mode, dilation, groups, data_format, filter_format)
    options.update(output_padding=output_padding, algorithm=algorithm, activation=activation)
    return call(conv_transpose, (x, w, bias), options, out)
