"""Local response normalisation: y = x·s^-beta, where s = k + alpha/size·Σx² over neighbouring channels."""

import functools
import operator
from typing import Any, NamedTuple

from ..._core.calls import call
from ..._core.casts import as_float, cast, float_dtypes
from ..._core.dispatch import Key, offer
from ..._core.enums import DataFormat, LrnMode
from ..._core.layouts import Layout, read_layout
from ..._core.operation import Arguments, Axes, Reading, declare
from ..._core.options import read_enum, read_integer, read_number
from ..._core.samples import Sample
from ..._core.steps import Static
from ..._core.tensors import Form, Tensor
from ..._primitives.map.promotion import summable
from ..._simd import Vector, fma, splat, sqrt
from ..._simd.elementary import exp, log
from .channel_windows import ACROSS_PLANES, ALONG_LINES, Operands, Window, window_sums
from .checks import require_like_x

_MOST_QUARTERS = 16  # each count is a compiled variant

for _name in ("lrn", "lrn_backward"):
    offer(_name, ALONG_LINES, modes=[LrnMode.CROSS_CHANNEL_DIM1], data_formats=DataFormat)
    offer(_name, ACROSS_PLANES, modes=[LrnMode.CROSS_CHANNEL_DIM1], data_formats=[DataFormat.NCHW])


class Settings(NamedTuple):
    k: Any
    weight: Any  # alpha/size
    beta: Any
    quarters: Static  # 4·beta if that is a small whole number, for which roots are cheaper than exp and log


def _inverse_power(s: Vector, settings: Settings) -> Vector:
    quarters = settings.quarters.value
    if quarters is None:
        return exp(log(s) * -settings.beta)
    factors = [s] * (quarters // 4) + [sqrt(s)] * (quarters >> 1 & 1) + [sqrt(sqrt(s))] * (quarters & 1)
    return 1 / functools.reduce(operator.mul, factors, splat(1, s))


def _normalised(squares: Vector, settings: Settings, x: Vector) -> tuple[Vector, ...]:
    return (x * _inverse_power(fma(squares, settings.weight, settings.k), settings),)


def _gradient_parts(squares: Vector, settings: Settings, x: Vector, dy: Vector) -> tuple[Vector, ...]:
    """What reaches x directly, and dy·y/s, which reaches every x in the window through s."""
    s = fma(squares, settings.weight, settings.k)
    direct = dy * _inverse_power(s, settings)
    return direct, direct * (x / s)


def _input_gradient(through_sums: Vector, settings: Settings, x: Vector, direct: Vector) -> tuple[Vector, ...]:
    return (fma(x * through_sums, -2 * settings.weight * settings.beta, direct),)


def _read_lrn(x: Form, dy: Form | None = None, *, size: Any, mode: Any, data_format: Any, **numbers: Any) -> Reading:
    layout, mode = read_layout("x", x.shape, data_format, least_rank=0), read_enum("mode", mode, LrnMode)
    size = read_integer("size", size, 1)
    k, alpha, beta = (read_number(name, numbers[name]) for name in ("k", "alpha", "beta"))
    y = Form(x.shape, float_dtypes("x", x.dtype)[1])
    if dy is not None:
        require_like_x(dy, x)
    return Reading(y, mode, layout.format, layout=layout, size=size, k=k, alpha=alpha, beta=beta)


def _plan_lrn(
    key: Key, x: Tensor, dy: Tensor | None = None, *, layout: Layout, size: int, k: float, alpha: float, beta: float
) -> Tensor:
    """The forward pass, or given `dy` the gradient."""
    settings = Settings(k, alpha / size, beta, Static(int(4 * beta) if 4 * beta in range(_MOST_QUARTERS + 1) else None))
    x, dtype = as_float("x", x)
    x = summable(x, min(size, layout.channels))
    sums, window = functools.partial(window_sums, key, layout), Window((size - 1) // 2, size // 2)
    if dy is None:
        return cast(sums(window, _normalised, Operands(x, (x,), settings), 1, squares=True)[0], dtype)
    inputs = x, cast(dy, x.dtype)
    direct, shared = sums(window, _gradient_parts, Operands(x, inputs, settings), 2, squares=True)
    mirrored = Window(window.after, window.before)
    return cast(sums(mirrored, _input_gradient, Operands(shared, (x, direct), settings), 1, squares=False)[0], dtype)


def _gradient(dy: Any, y: Any, *, x: Any, **options: Any) -> Arguments:
    return {"x": lrn_backward(x, dy, **options)}


@declare("x", _read_lrn, _plan_lrn, sample=Sample(mode="mode"), gradient=_gradient, axes=Axes("data_format"))
def lrn(
    x: Any,
    size: int = 5,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    mode: Any = "cross_channel_dim1",
    data_format: Any = "NCHW",
    out: Any = None,
) -> Any:
    """x·(k + alpha/size·Σx²)^-beta, over `size` neighbouring channels. An even window has its extra channel after.

    Shapes: `x` (N, C, …) → (N, C, …).
    Raises: ValueError if `size` is below 1, or the rank does not suit `data_format`.
    """
    options = {"size": size, "alpha": alpha, "beta": beta, "k": k, "mode": mode, "data_format": data_format}
    return call(lrn, (x,), options, out)


@declare("x dy", _read_lrn, _plan_lrn, sample=Sample(lambda a: {"x": a.x(), "dy": a.x()}, "mode"))
def lrn_backward(
    x: Any,
    dy: Any,
    size: int = 5,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    mode: Any = "cross_channel_dim1",
    data_format: Any = "NCHW",
    out: Any = None,
) -> Any:
    """The gradient of `lrn` with respect to `x`.

    With s = k + alpha/size·Σx², it is dy·s^-beta - 2·alpha·beta/size·x·Σdy·x·s^(-beta - 1),
    where the last sum is over the windows that hold the channel.

    Shapes: `x` and `dy` (N, C, …) → (N, C, …).
    Raises: ValueError as `lrn` does, or if `dy` has another shape.
    """
    options = {"size": size, "alpha": alpha, "beta": beta, "k": k, "mode": mode, "data_format": data_format}
    return call(lrn_backward, (x, dy), options, out)
