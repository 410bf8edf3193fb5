"""Local response normalisation: y = x·s^-beta, where s = k + alpha/size·Σx² over neighbouring channels."""

import functools
import operator
from typing import Any, NamedTuple

from .._core.calls import call
from .._core.casts import as_float, cast
from .._core.dispatch import lookup, register
from .._core.enums import DataFormat, LrnMode
from .._core.layouts import read_layout
from .._core.options import read_enum, read_integer, read_number
from .._core.program import Program
from .._core.steps import Static
from .._core.tensors import Tensor
from .._simd import Vector, fma, splat, sqrt
from .._simd.elementary import exp, log
from .._tensor.promotion import summable
from .channel_windows import Operands, Window, plan_window_sums, sum_channels_first, sum_channels_last

_MOST_QUARTERS = 16

for _operation in ("lrn", "lrn_backward"):
    register(_operation, LrnMode.CROSS_CHANNEL_DIM1, sum_channels_first, data_formats=[DataFormat.NCHW])
    register(_operation, LrnMode.CROSS_CHANNEL_DIM1, sum_channels_last, data_formats=[DataFormat.NHWC])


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


def _gradient(through_sums: Vector, settings: Settings, x: Vector, direct: Vector) -> tuple[Vector, ...]:
    return (fma(x * through_sums, -2 * settings.weight * settings.beta, direct),)


def plan_lrn(
    program: Program, x: Tensor, dy: Tensor | None = None, *, size: Any, mode: Any, data_format: Any, **numbers: Any
) -> Tensor:
    """The forward pass, or given `dy` the gradient."""
    layout, mode = read_layout("x", x.shape, data_format, least_rank=0), read_enum("mode", mode, LrnMode)
    size, operation = read_integer("size", size, 1), "lrn" if dy is None else "lrn_backward"
    k, alpha, beta = (read_number(name, numbers[name]) for name in ("k", "alpha", "beta"))
    settings = Settings(k, alpha / size, beta, Static(int(4 * beta) if 4 * beta in range(_MOST_QUARTERS + 1) else None))
    program.describe(operation, mode)
    x, dtype = as_float("x", x)
    x = summable(x, min(size, layout.channels))
    # With one pixel the formats are the same, and only channels can fill a vector.
    kernel = lookup(operation, mode, layout.format if layout.pixels > 1 else DataFormat.NHWC).kernel
    sums, window = functools.partial(plan_window_sums, kernel, layout), Window((size - 1) // 2, size // 2)
    if dy is None:
        return cast(sums(window, _normalised, Operands(x, (x,), settings), 1, squares=True)[0], dtype)
    if dy.shape != x.shape:
        raise ValueError(f"dy has shape {dy.shape}, but x has shape {x.shape}")
    inputs = x, cast(dy, x.dtype, "dy")
    direct, shared = sums(window, _gradient_parts, Operands(x, inputs, settings), 2, squares=True)
    mirrored = Window(window.after, window.before)
    return cast(sums(mirrored, _gradient, Operands(shared, (x, direct), settings), 1, squares=False)[0], dtype)


def plan_lrn_backward(program: Program, x: Tensor, dy: Tensor, **options: Any) -> Tensor:
    return plan_lrn(program, x, dy, **options)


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
    """x·(k + alpha/size·Σx²)^-beta, over `size` neighbouring channels. An even window has its extra channel after."""
    options = {"size": size, "alpha": alpha, "beta": beta, "k": k, "mode": mode, "data_format": data_format}
    return call(plan_lrn, (x,), options, out)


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
    """The gradient of `lrn` with respect to `x`."""
    options = {"size": size, "alpha": alpha, "beta": beta, "k": k, "mode": mode, "data_format": data_format}
    return call(plan_lrn_backward, (x, dy), options, out)
