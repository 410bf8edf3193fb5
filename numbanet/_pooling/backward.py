"""The gradient of pooling: a maximum's goes to the cell that won, and an average's is a separable linear map."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._core.casts import CHUNK, cast, float_dtypes, task_cells
from .._core.dispatch import lookup, register
from .._core.enums import DataFormat
from .._core.program import Program
from .._core.tensors import Tensor
from .._core.windows import Axis, ceil_div
from .._runtime.jit import In, Out, kernel
from .._runtime.memory import require_memory
from .._runtime.threads import CORES
from .._separable import Taps, apply_taps, mix_axes
from .._simd import (
    Pointer,
    Variable,
    address_of,
    any_lane,
    convert,
    either,
    fetch,
    fold_lanes,
    lanes,
    load,
    loop,
    maximum,
    minimum,
    pointer_at,
    reinterpret,
    shuffle,
    spans,
    store,
    traced,
    when,
)
from .._simd.runs import REGISTERS_AT_ONCE, fetch_ahead, filled, stream
from .._tensor.arithmetic import product
from .._tensor.maps import map_broadcast
from .folds import Cells, Fold
from .forward import comparable, fold_windows, position_dtype
from .geometry import MAX_MODES, MODES, Pooling, Windows, read_pooling

_UNROLL, _BATCH_CELLS = 8, 4096
_CLEARED_AT_ONCE, _FETCH_AHEAD = 4 * _UNROLL, 2048  # cells; that keeps up with a stride of 2 in two axes
_MOST_PARTS = 4  # each part has to look at all the indices of its plane


class Routes(NamedTuple):
    planes: Any
    planes_per_task: Any
    parts: Any  # of each plane; a task takes the gradients that land in its part
    channels: Any  # None: a plane is one channel
    pixels: Any
    outputs: Any
    batch: Any  # outputs between two clearings
    word: Any  # a dtype that holds every index
    lead: Any  # the cells of dx for each batch


class _Clearing:
    """Clears a task's cells just before the gradients reach them, and between additions, which hides the stores."""

    def __init__(self, dx: Pointer, start: Any, stop: Any, lead: Any) -> None:
        self._dx, self._stop, self._lead = dx, stop, lead
        self._done, self._goal = Variable(start), Variable(start)

    def up_to(self, end: Any) -> None:
        dx, start = self._dx, self._done.value
        self._done.value = maximum(start, minimum(end + -end % _CLEARED_AT_ONCE, self._stop))
        for place in stream(self._done.value - start, dx):
            place.store(dx + start, filled(0, dx, place.width))
        self._goal.value = minimum(end + self._lead, self._stop - _CLEARED_AT_ONCE)

    def advance(self) -> None:
        """Clear a little of what the next batch is likely to need."""
        with when(self._done.value < self._goal.value):
            cells = self._dx + self._done.value
            store(cells, filled(0, cells, _CLEARED_AT_ONCE))
            fetch(cells + _FETCH_AHEAD, _CLEARED_AT_ONCE)
            self._done.value += _CLEARED_AT_ONCE


def _extreme(pick: Any, indices: Pointer, count: Any, r: Routes) -> Any:
    """Indices are read as words, since narrowing them takes longer. Only their low words count in the end."""
    words, each = reinterpret(indices, r.word), indices.dtype.itemsize // r.word.itemsize
    best = Variable(filled(words[0], words, REGISTERS_AT_ONCE * lanes(words)))
    for i, live in spans(count * each, best.value.lanes):
        best.value = pick(best.value, load(words + i, live, words[0], best.value.lanes))
    return convert(fold_lanes(pick, shuffle(best.value, best.value, range(0, best.value.lanes, each))), np.int64)


def _add_each(count: Any, dx: Pointer, indices: Pointer, dy: Pointer, clearing: _Clearing, r: Routes) -> None:
    whole, channels = count - count % _UNROLL, r.channels

    def add(first: Any, number: int) -> None:
        if channels is None:
            cells = [dx + indices[first + i] for i in range(number)]
        else:  # by the address, which LLVM then leaves to the store's addressing mode
            lane, pitch = address_of(dx + first), channels * dx.dtype.itemsize
            cells = [pointer_at(lane + indices[first + i] * pitch, dx.dtype) + i for i in range(number)]
        for i, cell in enumerate(cells):  # after all the indices, or each could have to wait for the last store
            cell[0] += dy[first + i]

    for first in loop(0, whole, _UNROLL):
        add(first, _UNROLL)
        fetch_ahead(indices + first, _UNROLL)
        fetch_ahead(dy + first, _UNROLL)
        clearing.advance()
    for output in loop(whole, count):
        add(output, 1)


def _route_plane(arrays: tuple[Pointer, ...], plane: Any, low: Any, high: Any, clearing: _Clearing, r: Routes) -> None:
    """Add the gradients that land in a plane's pixels from `low` to `high`."""
    run = 1 if r.channels is None else r.channels
    dy, indices, dx = (array + plane * size * run for array, size in zip(arrays, (r.outputs, r.outputs, r.pixels)))
    for start in loop(0, r.outputs * run, r.batch * run):
        count, first, last = minimum(r.batch * run, r.outputs * run - start), Variable(0), Variable(r.pixels - 1)
        with when(r.batch < r.outputs):
            last.value = _extreme(maximum, indices + start, count, r)
        with when((r.parts > 1) & (last.value >= low)):
            first.value = _extreme(minimum, indices + start, count, r)
        with when((first.value < high) & (last.value >= low)):
            clearing.up_to((plane * r.pixels + last.value + 1) * run)
            piece = count if r.channels is None else run
            for source in loop(start, start + count, piece):
                for is_all_mine in either((first.value >= low) & (last.value < high)):
                    if is_all_mine:
                        _add_each(piece, dx, indices + source, dy + source, clearing, r)
                        continue
                    for output in loop(source, source + piece):
                        with when((indices[output] >= low) & (indices[output] < high)):
                            dx[indices[output] * run + (0 if r.channels is None else output - source)] += dy[output]


@traced
def _route(task: Any, dy: Pointer, indices: Pointer, dx: Pointer, r: Routes) -> None:
    first, run = task // r.parts * r.planes_per_task, 1 if r.channels is None else r.channels
    last = minimum(first + r.planes_per_task, r.planes) - 1
    low, high = ((task % r.parts + side) * r.pixels // r.parts for side in (0, 1))
    start, stop = (first * r.pixels + low) * run, (last * r.pixels + high) * run
    clearing = _Clearing(dx, start, stop, r.lead)
    for plane in loop(first, last + 1):
        _route_plane((dy, indices, dx), plane, low, high, clearing, r)
    clearing.up_to(stop)


@kernel
def route_to_maxima(task: int, dy: In, indices: In, dx: Out, routes: Routes) -> None:
    _route(task, dy, indices, dx, routes)


@traced
def _any_outside(indices: Pointer, count: Any, pixels: Any) -> Any:
    signs = Variable(filled(0, indices, 4 * lanes(indices)))
    for i, live in spans(count, signs.value.lanes):
        index = load(indices + i, live, 0, signs.value.lanes)
        signs.value |= index | pixels - 1 - index
    return any_lane(signs.value < 0)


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
        cells = layout.pixels * layout.run
        parts = min(ceil_div(CORES, layout.planes), ceil_div(cells, 4 * CHUNK), _MOST_PARTS)
        per_task = ceil_div(task_cells(dx.size), cells) if parts == 1 else 1
        channels = layout.run if layout.run > 1 else None
        batch = pooling.outputs if cells <= CHUNK else ceil_div(_BATCH_CELLS, layout.run)
        sizes = layout.pixels, pooling.outputs, batch, position_dtype(pooling)
        routes = Routes(layout.planes, per_task, parts, channels, *sizes, cells * batch // max(pooling.outputs, 1))
        tasks = ceil_div(layout.planes, per_task) * parts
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
    layout = pooling.layout
    if pooling.is_global:
        factors = dy.reshape(layout.planes, 1, layout.run), x.program.constant(1 / layout.pixels, dy.dtype)
        return map_broadcast(product, factors, dy.dtype, (layout.planes, layout.pixels, layout.run)).reshape(x.shape)
    axes = list(map(_windows_over_each_cell, pooling.axes, pooling.windows))
    return apply_taps(kernel, dy, layout, axes).reshape(x.shape)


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
