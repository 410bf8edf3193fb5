"""The public resize functions, and the form that ONNX models need."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from ..._core.calls import call
from ..._core.operation import Arguments, Axes, Reading, declare
from ..._core.samples import Arrays, Sample
from ..._core.sizes import Shape
from ..._core.tensors import Form
from .planners import plan_resize, plan_resize_backward, read_resample, read_resize, read_resize_backward


def _gradient(dy: Any, y: Any, *, x: Any, size: Any, **options: Any) -> Arguments:
    return {"x": resize_backward(dy, x.shape, **options)}


def _resample_gradient(dy: Any, y: Any, *, x: Any, **options: Any) -> Arguments:
    return {"x": resample_backward(dy, x.shape, options)}


def _read_resample_backward(dy: Form, *, x_shape: Shape, options: Arguments) -> Reading:
    return read_resize_backward(dy, x_shape=x_shape, **options)


def _backward_sample(a: Arrays) -> dict[str, object]:
    resized = replace(a, problem=a.problem._replace(spatial=a.larger))
    return {"dy": resized.x(), "x_shape": a.shape(a.problem.channels)}


@declare(
    "x",
    read_resize,
    plan_resize,
    sample=Sample(lambda a: {"x": a.x(), "size": a.larger}, "method"),
    gradient=_gradient,
    axes=Axes("data_format"),
)
def resize(
    x: Any,
    size: Any = None,
    *,
    scale: Any = None,
    method: Any = "linear",
    coordinate_mode: Any = "half_pixel",
    nearest_mode: Any = "normal",
    cubic_coeff: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    roi: Any = None,
    extrapolation_value: float = 0,
    data_format: Any = "NCHW",
    out: Any = None,
) -> Any:
    """Resample 1 to 3 spatial axes to `size`, or to ⌊size of x · scale⌋, as ONNX's Resize does.

    `method` is "linear", "nearest", "cubic" or "area". `coordinate_mode` says where an output cell lies in the input;
    under "crop_and_resize", `roi` has a normalised (start, end) pair for each axis, and cells outside the input get
    `extrapolation_value`. `antialias` widens the linear and cubic filters when shrinking. Nearest keeps every dtype.

    Shapes: `x` (N, C, I…) → (N, C, O…).
    Raises: ValueError unless exactly one of `size` and `scale` is given, if a spatial axis is empty before or after, or
        for `roi` without "crop_and_resize".
    """
    filtering = cubic_coeff, antialias, exclude_outside
    options = _options(scale, method, coordinate_mode, nearest_mode, *filtering, roi, extrapolation_value, data_format)
    return call(resize, (x,), {"size": size, **options}, out)


@declare("dy", read_resize_backward, plan_resize_backward, sample=Sample(_backward_sample, "method"))
def resize_backward(
    dy: Any,
    x_shape: Any,
    *,
    scale: Any = None,
    method: Any = "linear",
    coordinate_mode: Any = "half_pixel",
    nearest_mode: Any = "normal",
    cubic_coeff: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    roi: Any = None,
    extrapolation_value: float = 0,
    data_format: Any = "NCHW",
    out: Any = None,
) -> Any:
    """The gradient of `resize` with respect to its input, of shape `x_shape`. Pass `scale` if `resize` was given it.

    Each cell gets the sum of `dy` times the weights with which the outputs read it.

    Shapes: `dy` (N, C, O…) → `x_shape`, which is (N, C, I…).
    Raises: ValueError as `resize` does, or if no such resize gives the shape of `dy`.
    """
    filtering = cubic_coeff, antialias, exclude_outside
    options = _options(scale, method, coordinate_mode, nearest_mode, *filtering, roi, extrapolation_value, data_format)
    return call(resize_backward, (dy,), {"x_shape": x_shape, **options}, out)


@declare("x", read_resample, plan_resize, gradient=_resample_gradient, axes=Axes("data_format"))
def resample(
    x: Any,
    size: Sequence[int],
    scale: Sequence[Fraction],
    *,
    method: str,
    coordinate_mode: str,
    nearest_mode: str = "normal",
    cubic_coeff: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    roi: Sequence[tuple[float, float]] | None = None,
    extrapolation_value: float = 0,
    data_format: str,
) -> Any:
    """`resize` to `size` cells that lie where `scale` puts them, for sizes that were rounded by another rule."""
    filtering = cubic_coeff, antialias, exclude_outside
    options = _options(scale, method, coordinate_mode, nearest_mode, *filtering, roi, extrapolation_value, data_format)
    return call(resample, (x,), {"size": size, **options})


@declare("dy", _read_resample_backward, plan_resize_backward)
def resample_backward(dy: Any, x_shape: Shape, options: Arguments) -> Any:
    """The gradient of `resample`, given every option of that call."""
    return call(resample_backward, (dy,), {"x_shape": x_shape, "options": options})


_SAMPLING = (
    *("scale", "method", "coordinate_mode", "nearest_mode", "cubic_coeff", "antialias", "exclude_outside"),
    *("roi", "extrapolation_value", "data_format"),
)


def _options(*values: Any) -> dict[str, Any]:
    return dict(zip(_SAMPLING, values))
