"""Times every algorithm on one problem."""

import math
import time
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import read_dtype
from .._core.enums import BwdDataConvAlg, BwdFilterConvAlg, FwdConvAlg
from .._core.errors import UnsupportedError
from .._core.options import read_shape
from .._ops.conv.choice import reason_of
from .._ops.conv.functions import conv, conv_backward_data, conv_backward_filter, geometry_options
from .._ops.conv.geometry import read_geometry
from .._runtime.memory import require_memory
from .inputs import Input
from .plans import Plan, plan

_DIRECTIONS = {"forward": FwdConvAlg, "backward_data": BwdDataConvAlg, "backward_filter": BwdFilterConvAlg}
_TIMING_SECONDS = 0.05


class AlgorithmTiming(NamedTuple):
    algorithm: Enum
    seconds: float | None
    workspace_bytes: int | None
    reason: str | None  # why it cannot do the problem


def _fastest_call(prepared: Plan, inputs: list[np.ndarray]) -> float:
    out, times = prepared(*inputs), list[float]()
    while len(times) < 2 or (sum(times) < _TIMING_SECONDS and len(times) < 100):
        start = time.perf_counter()
        prepared(*inputs, out=out)
        times.append(time.perf_counter() - start)
    return min(times)


def find_conv_algorithms(
    x_shape: Any,
    w_shape: Any,
    *,
    direction: str = "forward",
    dtype: Any = "float32",
    stride: Any = 1,
    padding: Any = 0,
    padding_mode: Any = "constant",
    dilation: Any = 1,
    groups: int = 1,
    data_format: Any = "NCHW",
    filter_format: Any = "OIHW",
) -> list[AlgorithmTiming]:
    """Time a plan of every algorithm of a direction on random data. The fastest comes first, and refusals last.

    Each record has `algorithm`, `seconds`, `workspace_bytes` and, for a refusal, `reason`.

    Shapes: `x_shape` and `w_shape` are those of `conv`'s arrays, in every direction.
    Raises: ValueError as `conv` does, or unless `direction` is "forward", "backward_data" or "backward_filter".
    """
    if not isinstance(direction, str) or direction.lower() not in _DIRECTIONS:
        raise ValueError(f"direction must be one of {', '.join(_DIRECTIONS)}, not {direction!r}")
    options = geometry_options(stride, padding, padding_mode, dilation, groups, data_format, filter_format)
    x_shape, w_shape, dtype = read_shape("x_shape", x_shape), read_shape("w_shape", w_shape), read_dtype("dtype", dtype)
    geometry, family = (
        read_geometry(("x_shape", "w_shape"), x_shape, w_shape, **options),
        _DIRECTIONS[direction.lower()],
    )
    shapes, random = (x_shape, w_shape, geometry.y.shape), np.random.default_rng(0)
    require_memory(sum(map(math.prod, shapes)) * (4 + 2 * dtype.itemsize), "timing this convolution")
    x, w, dy = (random.standard_normal(shape, np.float32).astype(dtype) for shape in shapes)
    calls: dict[Any, Any] = {
        FwdConvAlg: (conv, [x], [w]),
        BwdDataConvAlg: (conv_backward_data, [dy], [w, x_shape]),
        BwdFilterConvAlg: (conv_backward_filter, [x, dy], [w_shape]),
    }
    operation, inputs, fixed = calls[family]

    def timing(algorithm: Enum) -> AlgorithmTiming:
        try:
            prepared = plan(operation, *[Input(a.shape, dtype) for a in inputs], *fixed, algorithm=algorithm, **options)
        except UnsupportedError as error:
            return AlgorithmTiming(algorithm, None, None, reason_of(error))
        except ValueError as error:  # the geometry was checked, so its workspace is too large
            return AlgorithmTiming(algorithm, None, None, str(error))
        return AlgorithmTiming(algorithm, _fastest_call(prepared, inputs), prepared.workspace_bytes, None)

    return sorted(map(timing, family), key=lambda record: math.inf if record.seconds is None else record.seconds)
