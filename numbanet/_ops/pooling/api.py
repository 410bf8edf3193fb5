"""The public pooling functions."""

from typing import Any

from ..._core.calls import call
from ..._core.enums import PoolingMode
from ..._core.layouts import read_layout
from ..._core.operation import Arguments, Axes, declare, shortcut
from ..._core.options import read_flag
from ..._core.samples import Arrays, Sample
from .backward import plan_pool_backward, read_pool_backward
from .forward import plan_global_pool, plan_pool, read_global_pool, read_pool


def _gradient(dy: Any, y: Any, *, x: Any, return_indices: Any, **window: Any) -> Arguments:
    return {"x": pool_backward(x, dy, **window)}


def _global_gradient(dy: Any, y: Any, *, x: Any, mode: Any, data_format: Any, **_: object) -> Arguments:
    layout = read_layout("x", x.shape, data_format)
    dy = dy.reshape(layout._replace(spatial=(1,) * layout.rank).shape)
    return {"x": pool_backward(x, dy, layout.spatial, mode=mode, data_format=data_format)}


def _sample(a: Arrays) -> dict[str, object]:
    return {"x": a.x(), **a.window}


def _backward_sample(a: Arrays) -> dict[str, object]:
    """The gradient of an average of one cell would be a mere copy."""
    return {**_sample(a), "dy": a.x(strided=True), "kernel": max(a.problem.kernel, 2)}


@declare("x", read_pool, plan_pool, sample=Sample(_sample, "mode"), gradient=_gradient, axes=Axes("data_format"))
def pool(
    x: Any,
    kernel: Any,
    *,
    mode: Any = "max",
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    round_mode: Any = "floor",
    data_format: Any = "NCHW",
    propagate_nan: bool = True,
    return_indices: bool = False,
    out: Any = None,
) -> Any:
    """The maximum or the average of each window, over 1 to 3 spatial axes.

    `mode` is a `PoolingMode`, a `PoolMode` or "average", which leaves padding out of the count. `stride=None` means
    the kernel size. With `return_indices`, the result is `(y, indices)`: the position of each maximum in the flattened
    spatial axes of `x`, the first in row-major order if there are several. `propagate_nan=False` makes a maximum skip
    NaN unless its window holds nothing else.

    Shapes: `x` (N, C, I…) → (N, C, O…),
        with O = ⌊(I + before + after - dilation·(kernel - 1) - 1)/stride⌋ + 1, or rounded up by `round_mode`.
    Raises: ValueError if the dilated kernel is larger than the padded input, or a window holds no data.
    """
    options = _options(kernel, mode, stride, padding, dilation, round_mode, data_format, propagate_nan)
    options["return_indices"] = return_indices
    return call(pool, (x,), options, out)


@declare("x dy indices", read_pool_backward, plan_pool_backward, sample=Sample(_backward_sample, "mode"))
def pool_backward(
    x: Any,
    dy: Any,
    kernel: Any,
    *,
    mode: Any = "max",
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    round_mode: Any = "floor",
    data_format: Any = "NCHW",
    propagate_nan: bool = True,
    indices: Any = None,
    out: Any = None,
) -> Any:
    """The gradient of `pool` with respect to `x`. The `indices` that max pooling returned save finding them again.

    A window's `dy` goes to its first maximum, or in equal shares to the cells that its average counts.

    Shapes: `dy` and `indices` have the shape of the forward result, and the gradient has that of `x`.
    Raises: ValueError as `pool` does, if `dy` or `indices` has another shape, or if an average is given `indices`.
    """
    options = _options(kernel, mode, stride, padding, dilation, round_mode, data_format, propagate_nan)
    return call(pool_backward, (x, dy, indices), options, out)


@shortcut(pool, Sample(lambda a: {**_sample(a), "return_indices": True}))
def max_pool(
    x: Any,
    kernel: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    round_mode: Any = "floor",
    data_format: Any = "NCHW",
    propagate_nan: bool = True,
    return_indices: bool = False,
    out: Any = None,
) -> Any:
    """`pool` with `mode="max"`. Padding never wins, and integers keep their dtype.

    Shapes: `x` (N, C, I…) → (N, C, O…), as in `pool`.
    Raises: ValueError as `pool` does.
    """
    options = _options(kernel, "max", stride, padding, dilation, round_mode, data_format, propagate_nan)
    options["return_indices"] = return_indices
    return call(pool, (x,), options, out)


@shortcut(pool, Sample(_sample))
def avg_pool(
    x: Any,
    kernel: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    round_mode: Any = "floor",
    data_format: Any = "NCHW",
    count_include_pad: bool = False,
    out: Any = None,
) -> Any:
    """The average of each window. With `count_include_pad`, padding counts as zeros; CEIL's overhang never does.

    Shapes: `x` (N, C, I…) → (N, C, O…), as in `pool`.
    Raises: ValueError as `pool` does.
    """
    counts_padding = read_flag("count_include_pad", count_include_pad)
    mode = PoolingMode.AVERAGE_COUNT_INCLUDE_PADDING.name if counts_padding else "average"
    options = _options(kernel, mode, stride, padding, dilation, round_mode, data_format, True)
    options["return_indices"] = False
    return call(pool, (x,), options, out)


@declare(
    "x",
    read_global_pool,
    plan_global_pool,
    sample=Sample(mode="mode"),
    gradient=_global_gradient,
    axes=Axes("data_format"),
)
def global_pool(
    x: Any, *, mode: Any = "average", data_format: Any = "NCHW", keepdims: bool = True, out: Any = None
) -> Any:
    """The average or the maximum of each channel of each sample. `keepdims=False` drops the spatial axes.

    Shapes: `x` (N, C, I…) → (N, C, 1…), or (N, C).
    Raises: ValueError if the rank does not suit `data_format`.
    """
    return call(global_pool, (x,), {"mode": mode, "data_format": data_format, "keepdims": keepdims}, out)


_WINDOW = ("kernel", "mode", "stride", "padding", "dilation", "round_mode", "data_format", "propagate_nan")


def _options(*values: Any) -> dict[str, Any]:
    return dict(zip(_WINDOW, values))
