"""The gradient of pooling: a maximum's goes to the cell that won, and an average's is a separable linear map."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._core.casts import cast, float_dtypes
from ..._core.dispatch import Candidate, Key, offer, perform, unrivalled
from ..._core.enums import DataFormat, PoolingMode
from ..._core.operation import Reading
from ..._core.sizes import differ
from ..._core.tensors import Form, Tensor
from ..._core.windows import ceil_div
from ..._primitives.map.cells import MAP, map_broadcast
from ..._primitives.map.operators import product
from ..._primitives.map.promotion import summable
from ..._primitives.taps import MIXERS, apply_taps
from ..._runtime.jit import Kernel
from .folds import Fold
from .forward import fold_windows
from .geometry import MAX_MODES, MODES, Pooling, read_pooling
from .routing import plan_routes, route_to_maxima
from .shares import windows_over_cells


class _Gradient(NamedTuple):
    """A candidate's steps return the cells of dx, in any shape."""

    x: Tensor
    dy: Tensor
    indices: Tensor | None
    pooling: Pooling


def _route(gradient: _Gradient, kernel: Kernel) -> Tensor:
    x, dy, given, pooling = gradient
    indices = (
        fold_windows(x, pooling, False, pooling.position_dtype).indices if given is None else cast(given, np.int64)
    )
    overlapping = math.prod(min(axis.outputs, axis.kernel, ceil_div(axis.span, axis.stride)) for axis in pooling.axes)
    return plan_routes(kernel, summable(dy, overlapping), indices, pooling)


def _spread(gradient: _Gradient, kernel: Kernel) -> Tensor:
    dy, layout = gradient.dy, gradient.pooling.layout
    factors = dy.reshape(layout.planes, 1, layout.run), dy.program.constant(1 / layout.pixels, dy.dtype)
    return map_broadcast(product, factors, dy.dtype, (layout.planes, layout.pixels, layout.run))


def _unless_global(gradient: _Gradient) -> str | None:
    return None if gradient.pooling.is_global else "it takes one window that is exactly the data"


def _mix(gradient: _Gradient, kernel: Kernel) -> Tensor:
    pooling = gradient.pooling
    counts_padding = pooling.mode is PoolingMode.AVERAGE_COUNT_INCLUDE_PADDING
    return apply_taps(gradient.dy, pooling.layout, [windows_over_cells(axis, counts_padding) for axis in pooling.axes])


offer("pool_backward", Candidate(route_to_maxima, unrivalled(_route)), modes=MAX_MODES, data_formats=DataFormat)
offer(
    "pool_backward",
    Candidate(MAP.kernel, unrivalled(_spread), _unless_global),
    # The primitive chooses among its kernels for each pass. Its most general is its last.
    *[Candidate(mixer.kernel, unrivalled(_mix)) for mixer in reversed(MIXERS)],
    modes=[mode for mode in MODES if mode not in MAX_MODES],
    data_formats=DataFormat,
)


def read_pool_backward(x: Form, dy: Form, indices: Form | None, **window: Any) -> Reading:
    pooling = read_pooling(x.shape, **window)
    for name, array in (("dy", dy), ("indices", indices)):
        if array is not None and differ(array.shape, pooling.out_shape):
            raise ValueError(f"{name} has shape {array.shape}, but pooling x gives shape {pooling.out_shape}")
    if pooling.fold is Fold.SUM and indices is not None:
        raise ValueError(f"indices are for max pooling, but mode is {pooling.mode.name.lower()}")
    computed, returned = float_dtypes("x", x.dtype)
    if dy.dtype.kind == "c":
        raise TypeError(f"dy has dtype {dy.dtype}, and cannot be cast to {computed}")
    if indices is not None and indices.dtype.kind not in "iu":
        raise TypeError(f"indices has dtype {indices.dtype}, but it must hold integers")
    return Reading(Form(x.shape, returned), pooling.mode, pooling.layout.format, pooling=pooling)


def plan_pool_backward(key: Key, x: Tensor, dy: Tensor, indices: Tensor | None, *, pooling: Pooling) -> Tensor:
    pooling.require_data()
    computed, returned = float_dtypes("x", x.dtype)
    return cast(perform(key, _Gradient(x, cast(dy, computed), indices, pooling)).at(0, x.shape), returned)
