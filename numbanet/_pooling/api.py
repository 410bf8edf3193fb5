"""The public pooling functions."""

from typing import Any

from .._core.calls import call
from .._core.enums import PoolingMode
from .._core.options import read_flag
from .backward import plan_pool_backward
from .forward import plan_global_pool, plan_pool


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
    """
    options = _options(kernel, mode, stride, padding, dilation, round_mode, data_format, propagate_nan)
    options["return_indices"] = return_indices
    return call(plan_pool, (x,), options, out)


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
    """The gradient of `pool` with respect to `x`. The `indices` that max pooling returned save finding them again."""
    options = _options(kernel, mode, stride, padding, dilation, round_mode, data_format, propagate_nan)
    return call(plan_pool_backward, (x, dy, indices), options, out)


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
    """`pool` with `mode="max"`. Padding never wins, and integers keep their dtype."""
    options = _options(kernel, "max", stride, padding, dilation, round_mode, data_format, propagate_nan)
    options["return_indices"] = return_indices
    return call(plan_pool, (x,), options, out)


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
    """The average of each window. With `count_include_pad`, padding counts as zeros; CEIL's overhang never does."""
    counts_padding = read_flag("count_include_pad", count_include_pad)
    mode = PoolingMode.AVERAGE_COUNT_INCLUDE_PADDING.name if counts_padding else "average"
    options = _options(kernel, mode, stride, padding, dilation, round_mode, data_format, True)
    options["return_indices"] = False
    return call(plan_pool, (x,), options, out)


def global_pool(
    x: Any, *, mode: Any = "average", data_format: Any = "NCHW", keepdims: bool = True, out: Any = None
) -> Any:
    """The average or the maximum of each channel of each sample. `keepdims=False` drops the spatial axes."""
    return call(plan_global_pool, (x,), {"mode": mode, "data_format": data_format, "keepdims": keepdims}, out)


_WINDOW = ("kernel", "mode", "stride", "padding", "dilation", "round_mode", "data_format", "propagate_nan")


def _options(*values: Any) -> dict[str, Any]:
    return dict(zip(_WINDOW, values))
