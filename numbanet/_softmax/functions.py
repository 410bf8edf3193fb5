"""`softmax`, `log_softmax` and `softmax_backward`."""

from typing import Any

import numpy as np

from .._core.calls import call
from .._core.casts import as_float, cast
from .._core.dispatch import lookup
from .._core.enums import SoftmaxAlg, SoftmaxMode
from .._core.layouts import read_data_format, read_layout
from .._core.options import read_axis, read_enum
from .._core.program import Program
from .._core.tensors import Tensor
from . import kernels  # noqa: F401 - enters them in the dispatch table
from .blocks import Lines
from .lines import add_line_step, lines_along


def read_lines(name: str, shape: tuple[int, ...], axis: Any, mode: Any = None, data_format: Any = "NCHW") -> Lines:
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


def read_upstream(dy: Tensor, shape: tuple[int, ...], dtype: np.dtype) -> Tensor:
    """`dy` in `dtype`, if it has the shape of the forward result."""
    if dy.shape != shape:
        raise ValueError(f"dy has shape {dy.shape}, but it must have the forward result's shape, {shape}")
    return cast(dy, dtype, "dy")


def add_softmax_step(operation: str, algorithm: SoftmaxAlg, lines: Lines, *inputs: Tensor, scale: float = 1) -> Tensor:
    """The result of "softmax" or "softmax_backward" for float tensors. `scale` multiplies an ACCURATE softmax."""
    x, (block_kernel, formula) = inputs[0], lookup(operation, algorithm)
    result = x.program.tensor(x.shape, x.dtype)
    if result.size:
        cycles = 10 if operation == "softmax" or algorithm is SoftmaxAlg.LOG else 4
        add_line_step(block_kernel, lines, *inputs, result, formula, x.dtype.type(scale), vector_cycles=cycles)
    return result


def plan_softmax(
    program: Program, x: Tensor, *, axis: Any = None, mode: Any = None, algorithm: Any, data_format: Any = "NCHW"
) -> Tensor:
    algorithm = read_enum("algorithm", algorithm, SoftmaxAlg)
    lines = read_lines("x", x.shape, axis, mode, data_format)
    x, dtype = as_float("x", x)
    program.describe("softmax", algorithm)
    return cast(add_softmax_step("softmax", algorithm, lines, x), dtype)


def plan_softmax_backward(
    program: Program, y: Tensor, dy: Tensor, *, axis: Any, mode: Any, algorithm: Any, data_format: Any
) -> Tensor:
    algorithm = read_enum("algorithm", algorithm, SoftmaxAlg)
    lines = read_lines("y", y.shape, axis, mode, data_format)
    y, dtype = as_float("y", y)
    program.describe("softmax_backward", algorithm)
    return cast(add_softmax_step("softmax_backward", algorithm, lines, y, read_upstream(dy, y.shape, y.dtype)), dtype)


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
    """
    return call(
        plan_softmax, (x,), {"axis": axis, "mode": mode, "algorithm": algorithm, "data_format": data_format}, out
    )


def log_softmax(
    x: Any, axis: int | None = None, *, mode: Any = None, data_format: Any = "NCHW", out: np.ndarray | None = None
) -> np.ndarray:
    """x - max - ln Σe^(x - max), over `axis` or by `mode` as in `softmax`."""
    return softmax(x, axis, mode=mode, algorithm="log", data_format=data_format, out=out)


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
    """The gradient of `softmax` with these options, from its result `y` and the gradient `dy` of that result."""
    options = {"axis": axis, "mode": mode, "algorithm": algorithm, "data_format": data_format}
    return call(plan_softmax_backward, (y, dy), options, out)
