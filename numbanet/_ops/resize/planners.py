"""Rules and planners of `resize` and `resize_backward`."""

import math
from typing import Any

import numpy as np

from ..._core.casts import as_float, cast, float_dtypes
from ..._core.dispatch import Key, offer
from ..._core.enums import DataFormat, ResizeMethod
from ..._core.layouts import Layout, read_layout
from ..._core.operation import Reading
from ..._core.options import read_shape
from ..._core.sizes import Shape, differ, is_empty
from ..._core.tensors import Form, Tensor
from ..._primitives.taps import MIXERS, apply_taps
from ..._runtime.memory import require_memory
from .extrapolation import extrapolate
from .sampling import Sampling, Scaling, read_sampling, read_scalings
from .weights import METHODS, taps_of

for _name in ("resize", "resize_backward", "resample", "resample_backward"):
    offer(_name, *MIXERS, modes=METHODS, data_formats=DataFormat)


def _resized_shape(layout: Layout, scalings: list[Scaling]) -> Shape:
    return layout._replace(spatial=tuple(axis.outputs for axis in scalings)).shape


def _copies(sampling: Sampling, dtype: np.dtype) -> bool:
    return sampling.method is ResizeMethod.NEAREST and dtype.kind != "c"


def _require_result(shape: Shape, like: Tensor) -> None:
    """Refuse a result that cannot exist by its own shape, before a pass has to refuse a flat one."""
    require_memory(math.prod(shape) * like.dtype.itemsize, f"an array of shape {shape}")


def read_resize(x: Form, *, size: Any, scale: Any, **options: Any) -> Reading:
    if (size is None) == (scale is None):
        raise ValueError(f"exactly one of size and scale must be given, not size={size!r} and scale={scale!r}")
    return read_resample(x, size=size, scale=scale, **options)


def read_resample(x: Form, *, size: Any, scale: Any, data_format: Any, **options: Any) -> Reading:
    layout, sampling = read_layout("x", x.shape, data_format, refuse_three_axes=True), read_sampling(options)
    scalings = read_scalings(layout.spatial, size, scale, options["roi"])
    y = Form(_resized_shape(layout, scalings), x.dtype if _copies(sampling, x.dtype) else float_dtypes("x", x.dtype)[1])
    return Reading(
        y, sampling.method, layout.format, title="resize", layout=layout, sampling=sampling, scalings=scalings
    )


def plan_resize(key: Key, x: Tensor, *, layout: Layout, sampling: Sampling, scalings: list[Scaling]) -> Tensor:
    copies, shape = _copies(sampling, x.dtype), _resized_shape(layout, scalings)
    x, dtype = (x, x.dtype) if copies else as_float("x", x)
    _require_result(shape, x)
    axes = [taps_of(axis, sampling, copies=copies) for axis in scalings]
    y = apply_taps(x.view(f"u{dtype.itemsize}") if copies else x, layout, axes).at(0, shape).view(x.dtype)
    extrapolate(y, [taps.band for taps in axes], layout.run, sampling.extrapolation_value)
    return cast(y, dtype)


def read_resize_backward(
    dy: Form, *, x_shape: Any, scale: Any, data_format: Any, size: Any = None, **options: Any
) -> Reading:
    """Only the gradient of `resample` has a `size` beside its `scale`."""
    x_shape, sampling = read_shape("x_shape", x_shape), read_sampling(options)
    given = read_layout("dy", dy.shape, data_format, refuse_three_axes=True)
    if len(x_shape) != dy.ndim or is_empty(given.spatial):
        raise ValueError(f"dy has shape {dy.shape}, which no resize of x_shape {x_shape} has")
    layout = read_layout("x_shape", x_shape, data_format)
    scalings = read_scalings(layout.spatial, given.spatial if scale is None else size, scale, options["roi"])
    if differ(dy.shape, expected := _resized_shape(layout, scalings)):
        raise ValueError(f"dy has shape {dy.shape}, but the resize of x_shape {x_shape} has shape {expected}")
    dx = Form(x_shape, float_dtypes("dy", dy.dtype)[1])
    return Reading(
        dx, sampling.method, layout.format, title="resize_backward", layout=layout, sampling=sampling, scalings=scalings
    )


def plan_resize_backward(
    key: Key, dy: Tensor, *, layout: Layout, sampling: Sampling, scalings: list[Scaling]
) -> Tensor:
    dy, dtype = as_float("dy", dy)
    _require_result(layout.shape, dy)
    axes = [taps_of(axis, sampling).transposed() for axis in scalings]
    return cast(apply_taps(dy, layout, axes).at(0, layout.shape), dtype)
