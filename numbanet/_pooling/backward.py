"""The gradient of pooling: a maximum's goes to the cell that won, and an average's is a separable linear map."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._core.casts import CHUNK, cast, fill_span, float_dtypes
from .._core.dispatch import lookup, register
from .._core.enums import DataFormat
from .._core.program import Program
from .._core.tensors import Tensor
from .._core.windows import Axis, ceil_div
from .._runtime.jit import In, Out, kernel
from .._runtime.memory import require_memory
from .._runtime.threads import CORES
from .._separable import Taps, apply_taps, mix_axes
from .._simd import Pointer, Variable, any_lane, lanes, load, loop, minimum, reinterpret, spans, splat, traced
from .folds import Cells, Fold
from .forward import comparable, fold_windows, position_dtype
from .geometry import MAX_MODES, MODES, Pooling, Windows, read_pooling

_CHANNEL_BLOCK = 16  # threads split channels by whole cache lines


class Routes(NamedTuple):
    planes: Any
    planes_per_task: Any
    blocks: Any
    block: Any
    channels: Any  # None: a plane is one channel
    pixels: Any
    outputs: Any


@traced
def _route(task: Any, dy: Pointer, indices: Pointer, dx: Pointer, r: Routes) -> None:
    first_plane = task // r.blocks * r.planes_per_task
    for plane in loop(first_plane, minimum(first_plane + r.planes_per_task, r.planes)):
        outputs = plane * r.outputs, (plane + 1) * r.outputs
        if r.channels is None:
            target = dx + plane * r.pixels
            fill_span(target, r.pixels, 0)
            for output in loop(*outputs):
                target[indices[output]] += dy[output]
            continue
        first = task % r.blocks * r.block
        count, target = minimum(r.block, r.channels - first), dx + plane * r.pixels * r.channels + first
        for pixel in loop(r.pixels):
            fill_span(target + pixel * r.channels, count, 0)
        for output in loop(*outputs):
            source = output * r.channels + first
            for channel in loop(count):
                target[indices[source + channel] * r.channels + channel] += dy[source + channel]


@kernel
def route_to_maxima(task: int, dy: In, indices: In, dx: Out, routes: Routes) -> None:
    _route(task, dy, indices, dx, routes)


@traced
def _any_outside(indices: Pointer, count: Any, pixels: Any) -> Any:
    unsigned = reinterpret(indices, np.uint64)  # makes a negative index a huge one
    found = Variable(splat(0, unsigned) != 0)
    for i, live in spans(count, lanes(unsigned)):
        found.value |= load(unsigned + i, live) >= pixels
    return any_lane(found.value)


@kernel
def find_bad_indices(task: int, indices: In, size: int, pixels: int) -> bool:
    return _any_outside(indices + task * CHUNK, min(CHUNK, size - task * CHUNK), pixels)


for _mode in MODES:
    register("pool_backward", _mode, route_to_maxima if _mode in MAX_MODES else mix_axes, data_formats=DataFormat)


def _checked(indices: Tensor, pooling: Pooling) -> Tensor:
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices has dtype {indices.dtype}, but it must hold integers")
    indices, size, pixels = cast(indices, np.int64), indices.size, pooling.layout.pixels
    error = f"indices must be positions in the flattened spatial axes of x, from 0 to {pixels - 1}"
    indices.program.step(find_bad_indices, ceil_div(size, CHUNK), indices, size, pixels, cycles=size / 4, error=error)
    return indices


def _max_gradient(kernel: Any, x: Tensor, dy: Tensor, indices: Tensor | None, pooling: Pooling) -> Tensor:
    program, layout = x.program, pooling.layout
    if indices is None:
        indices = program.tensor(dy.shape, position_dtype(pooling))
        fold_windows(comparable(x)[0], Cells(None, indices), pooling)
    else:
        indices = _checked(indices, pooling)
    dx = program.tensor(x.shape, dy.dtype)
    if dx.size:
        block = ceil_div(layout.run, ceil_div(CORES, layout.planes) * _CHANNEL_BLOCK) * _CHANNEL_BLOCK
        blocks, per_task = ceil_div(layout.run, block), ceil_div(CHUNK, layout.pixels * layout.run)
        channels = layout.run if layout.run > 1 else None
        routes = Routes(layout.planes, per_task, blocks, block, channels, layout.pixels, pooling.outputs)
        tasks = ceil_div(layout.planes, per_task) * blocks
        program.step(kernel, tasks, dy, indices, dx, routes, cycles=2 * dy.size + dx.size / 8)
    return dx


def _windows_over_each_cell(axis: Axis, windows: Windows) -> Taps:
    """The outputs o with o·stride + t·dilation = cell + before for some tap t. They are evenly spaced."""
    require_memory(64 * axis.size, f"a table of {axis.size:,} cells")
    padded, common = np.arange(axis.size) + axis.before, math.gcd(axis.stride, axis.dilation)
    low, high = np.maximum(-((axis.span - 1 - padded) // axis.stride), 0), padded // axis.stride
    step = axis.dilation // common
    if step > 1:
        residue = (padded // common).astype(object) * pow(axis.stride // common, -1, step) % step
        low += (residue.astype(np.int64) - low) % step
    count = np.maximum((np.minimum(high, axis.outputs - 1) - low) // step + 1, 0) * (padded % common == 0)
    first = np.minimum(low, axis.outputs - 1)
    return Taps(axis.outputs, first, count, step, 1 / windows.divisor, first)


def _average_gradient(kernel: Any, x: Tensor, dy: Tensor, pooling: Pooling) -> Tensor:
    if pooling.is_global:  # one long axis fills vectors better than several short ones
        pixels = pooling.layout.pixels
        axes = [_windows_over_each_cell(Axis(pixels, 1, pixels), Windows(*np.array([[0], [pixels], [pixels]])))]
    else:
        axes = list(map(_windows_over_each_cell, pooling.axes, pooling.windows))
    return apply_taps(kernel, dy, pooling.layout, axes).reshape(x.shape)


def plan_pool_backward(program: Program, x: Tensor, dy: Tensor, indices: Tensor | None, **window: Any) -> Tensor:
    pooling = read_pooling(x.shape, **window)
    for name, array in (("dy", dy), ("indices", indices)):
        if array is not None and array.shape != pooling.out_shape:
            raise ValueError(f"{name} has shape {array.shape}, but pooling x gives shape {pooling.out_shape}")
    if pooling.fold is Fold.SUM and indices is not None:
        raise ValueError(f"indices are for max pooling, but mode is {pooling.mode.name.lower()}")
    program.describe("pool_backward", pooling.mode)
    computed, returned = float_dtypes("x", x.dtype)
    kernel, dy = lookup("pool_backward", pooling.mode, pooling.layout.format).kernel, cast(dy, computed, "dy")
    if pooling.fold is Fold.SUM:
        return cast(_average_gradient(kernel, x, dy, pooling), returned)
    return cast(_max_gradient(kernel, x, dy, indices, pooling), returned)
