"""`softmax`, `log_softmax` and `softmax_backward`."""

from typing import Any

import numpy as np

from ..._core.calls import call
from ..._core.casts import as_float, cast, float_dtypes, require_castable
from ..._core.dispatch import Key, offer
from ..._core.enums import SoftmaxAlg, SoftmaxMode
from ..._core.layouts import read_data_format, read_layout
from ..._core.operation import Arguments, Axes, Reading, declare, shortcut
from ..._core.options import read_axis, read_enum
from ..._core.samples import Sample
from ..._core.sizes import Shape, differ
from ..._core.tensors import Form, Tensor
from ..._primitives.lines.blocks import Lines
from ..._primitives.lines.softmax import SOFTMAX, SOFTMAX_GRADIENT, softmax_of
from ..._primitives.lines.steps import lines_along

offer("softmax", SOFTMAX, modes=SoftmaxAlg)
offer("softmax_backward", SOFTMAX_GRADIENT, modes=SoftmaxAlg)


def read_lines(name: str, shape: Shape, axis: Any, mode: Any = None, data_format: Any = "NCHW") -> Lines:
    """The lines of the array `name` that a softmax runs over."""
    if mode is None:
        read_data_format(data_format)  # unused here, but a slip should show
        axis = read_axis("axis", -1 if axis is None else axis, len(shape))
        return lines_along(shape, axis)
    if axis is not None:
        raise ValueError(f"axis is {axis!r} and mode is {mode!r}, but a softmax runs over one or by the other")
    mode = read_enum("mode", mode, SoftmaxMode)
    layout = read_layout(name, shape, data_format, least_rank=0)
    if mode is SoftmaxMode.INSTANCE:
        return Lines(layout.batch, layout.channels * layout.pixels, 1)
    if layout.channels_last:
        return Lines(layout.batch * layout.pixels, layout.channels, 1)
    return Lines(layout.batch, layout.channels, layout.pixels)


def _read_softmax(x: Form, name: str = "x", *, axis: Any, mode: Any, algorithm: Any, data_format: Any) -> Reading:
    algorithm = read_enum("algorithm", algorithm, SoftmaxAlg)
    lines = read_lines(name, x.shape, axis, mode, data_format)
    return Reading(Form(x.shape, float_dtypes(name, x.dtype)[1]), algorithm, algorithm=algorithm, lines=lines)


def _plan_softmax(key: Key, x: Tensor, *, algorithm: SoftmaxAlg, lines: Lines) -> Tensor:
    x, dtype = as_float("x", x)
    return cast(softmax_of(key, algorithm, lines, x), dtype)


def _read_backward(y: Form, dy: Form, **options: Any) -> Reading:
    reading = _read_softmax(y, "y", **options)
    if differ(dy.shape, y.shape):
        raise ValueError(f"dy has shape {dy.shape}, but it must have the forward result's shape, {y.shape}")
    require_castable("dy", dy.dtype, float_dtypes("y", y.dtype)[0])
    return reading


def _plan_backward(key: Key, y: Tensor, dy: Tensor, *, algorithm: SoftmaxAlg, lines: Lines) -> Tensor:
    y, dtype = as_float("y", y)
    return cast(softmax_of(key, algorithm, lines, y, cast(dy, y.dtype)), dtype)


def _gradient(dy: Any, y: Any, *, x: Any, **options: Any) -> Arguments:
    return {"x": softmax_backward(y, dy, **options)}


@declare(
    "x",
    _read_softmax,
    _plan_softmax,
    sample=Sample(lambda a: {"x": a.x(), "mode": "channel"}, "algorithm"),
    gradient=_gradient,
    axes=Axes("axis"),
)
def softmax(
    x: Any,
    axis: int | None = None,
    *,
    mode: Any = None,
    algorithm: Any = "accurate",
    data_format: Any = "NCHW",
    out: np.ndarray | None = None,
) -> np.ndarray:
    """e^x / Σe^x over `axis` (default: the last), or by `mode`: "instance" for each sample, "channel" for each pixel.

    `algorithm` is "accurate", which subtracts the maximum first; "fast", which does not and may overflow; or "log".

    Shapes: The result has the shape of `x`.
    Raises: ValueError if `axis` is out of range, or is given together with `mode`.
    """
    return call(softmax, (x,), {"axis": axis, "mode": mode, "algorithm": algorithm, "data_format": data_format}, out)


@shortcut(softmax, Sample())
def log_softmax(
    x: Any, axis: int | None = None, *, mode: Any = None, data_format: Any = "NCHW", out: np.ndarray | None = None
) -> np.ndarray:
    """x - max - ln Σe^(x - max), over `axis` or by `mode` as in `softmax`.

    Shapes: The result has the shape of `x`.
    Raises: ValueError if `axis` is out of range, or is given together with `mode`.
    """
    return call(softmax, (x,), {"axis": axis, "mode": mode, "algorithm": "log", "data_format": data_format}, out)


@declare(
    "y dy",
    _read_backward,
    _plan_backward,
    sample=Sample(lambda a: {"y": a.x(), "dy": a.x(), "mode": "channel"}, "algorithm"),
)
def softmax_backward(
    y: Any,
    dy: Any,
    axis: int | None = None,
    *,
    mode: Any = None,
    algorithm: Any = "accurate",
    data_format: Any = "NCHW",
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The gradient of `softmax` with these options, from its result `y` and the gradient `dy` of that result.

    It is y·(dy - Σy·dy), or for "log" dy - e^y·Σdy.

    Shapes: `y`, `dy` and the gradient have one shape.
    Raises: ValueError as `softmax` does, or if the shapes differ.
    """
    options = {"axis": axis, "mode": mode, "algorithm": algorithm, "data_format": data_format}
    return call(softmax_backward, (y, dy), options, out)
