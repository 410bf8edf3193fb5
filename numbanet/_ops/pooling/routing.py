"""The gradient of a maximum: each output adds its gradient to the cell that its index names.

A first step checks the indices, and notes each batch's *reach*: its least and its greatest index. So a task knows which
batches touch its part of dx, and how much of that it must clear before each.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._core.casts import CHUNK, fill, task_cells
from ..._core.dispatch import offer_helpers
from ..._core.tensors import Tensor
from ..._core.windows import ceil_div, round_up
from ..._runtime.jit import In, Kernel, Out, kernel
from ..._runtime.threads import CORES
from ..._simd import (
    Pointer,
    Variable,
    address_of,
    either,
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
from ..._simd.runs import REGISTERS_AT_ONCE, fetch_ahead, filled, stream
from .geometry import Pooling

_UNROLL = 8  # gradients whose indices are read together
_BATCH_CELLS = 4096  # gradients that share a reach
_CLEARED_AT_ONCE = 4 * _UNROLL  # cells; that keeps up with a stride of 2 in two axes
_PART_CELLS, _PART_WINDOWS = 4 * CHUNK, 4  # the least that is worth a part of its own
# Rough costs, which only decide whether a step is worth several threads.
_CYCLES_PER_GRADIENT, _CLEARED_PER_CYCLE, _CHECKED_PER_CYCLE = 2, 8, 4


class Batches(NamedTuple):
    """Each plane's gradients, cut into pieces of whole pixels."""

    per_plane: Any
    size: Any
    plane_size: Any

    def span(self, plane: Any, batch: Any) -> tuple[Any, Any]:
        """Where a batch starts, and its size."""
        return plane * self.plane_size + batch * self.size, minimum(self.size, self.plane_size - batch * self.size)


class Routes(NamedTuple):
    planes: Any
    planes_per_task: Any
    parts: Any  # of each plane; a task takes the gradients that land in its part
    channels: Any  # None: a plane is one channel
    pixels: Any
    batches: Batches
    has_reaches: Any  # if not, a plane is one batch
    lead: Any  # the cells of dx for each batch


def _reach(indices: Pointer, count: Any, word: np.dtype) -> tuple[Any, Any, Any]:
    """The least and the greatest low word, and the greatest other word. Narrowing the indices would take longer."""
    words, each = reinterpret(indices, word), indices.dtype.itemsize // word.itemsize
    width = REGISTERS_AT_ONCE * lanes(words)
    least, most = Variable(filled(np.iinfo(word).max, words, width)), Variable(filled(0, words, width))
    for i, live in spans(count * each, width):
        least.value = minimum(least.value, load(words + i, live, np.iinfo(word).max, width))
        most.value = maximum(most.value, load(words + i, live, 0, width))

    def fold(pick: Any, vector: Any, first: int) -> Any:
        return fold_lanes(pick, shuffle(vector, vector, range(first, width, each)))

    return fold(minimum, least.value, 0), fold(maximum, most.value, 0), fold(maximum, most.value, 1) if each > 1 else 0


@traced
def _note_reaches(first: Any, stop: Any, indices: Pointer, reaches: Pointer, batches: Batches, pixels: Any) -> Any:
    is_bad = Variable(False)
    for number in loop(first, stop):
        start, count = batches.span(number // batches.per_plane, number % batches.per_plane)
        least, most, high_word = _reach(indices + start, count, reaches.dtype)
        reaches[2 * number], reaches[2 * number + 1] = least, most
        is_bad.value |= (most >= pixels) | (high_word != 0)
    return is_bad.value


@kernel
def find_reaches(
    task: int, indices: In, reaches: Out, batches: Batches, per_task: int, count: int, pixels: int
) -> bool:
    """Returns whether an index is out of range."""
    return _note_reaches(task * per_task, min((task + 1) * per_task, count), indices, reaches, batches, pixels)


offer_helpers("check", find_reaches)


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
            store(self._dx + self._done.value, filled(0, self._dx, _CLEARED_AT_ONCE))
            self._done.value += _CLEARED_AT_ONCE

    def prefetch(self) -> None:
        fetch_ahead(self._dx + self._done.value, _CLEARED_AT_ONCE, streams=2)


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
        clearing.prefetch()
        clearing.advance()
    for output in loop(whole, count):
        add(output, 1)


def _route_plane(arrays: tuple[Pointer, ...], plane: Any, low: Any, high: Any, clearing: _Clearing, r: Routes) -> None:
    """Add the gradients that land in a plane's pixels from `low` to `high`."""
    (dy, indices, reaches, dx), run = arrays, 1 if r.channels is None else r.channels
    dx, reaches = dx + plane * r.pixels * run, reaches + 2 * plane * r.batches.per_plane
    for batch in loop(r.batches.per_plane):
        least, most = Variable(0), Variable(r.pixels - 1)
        with when(r.has_reaches):
            least.value, most.value = reaches[2 * batch], reaches[2 * batch + 1]
        with when((least.value < high) & (most.value >= low)):
            clearing.up_to((plane * r.pixels + most.value + 1) * run)
            start, count = r.batches.span(plane, batch)
            piece = count if r.channels is None else run
            for source in loop(start, start + count, piece):
                for is_all_mine in either((least.value >= low) & (most.value < high)):
                    if is_all_mine:
                        _add_each(piece, dx, indices + source, dy + source, clearing, r)
                        continue
                    for output in loop(source, source + piece):
                        with when((indices[output] >= low) & (indices[output] < high)):
                            dx[indices[output] * run + (0 if r.channels is None else output - source)] += dy[output]


@traced
def _route(task: Any, dy: Pointer, indices: Pointer, reaches: Pointer, dx: Pointer, r: Routes) -> None:
    first, run = task // r.parts * r.planes_per_task, 1 if r.channels is None else r.channels
    last = minimum(first + r.planes_per_task, r.planes) - 1
    low, high = ((task % r.parts + side) * r.pixels // r.parts for side in (0, 1))
    start, stop = (first * r.pixels + low) * run, (last * r.pixels + high) * run
    clearing = _Clearing(dx, start, stop, r.lead)
    for plane in loop(first, last + 1):
        _route_plane((dy, indices, reaches, dx), plane, low, high, clearing, r)
    clearing.up_to(stop)


@kernel
def route_to_maxima(task: int, dy: In, indices: In, reaches: In, dx: Out, routes: Routes) -> None:
    _route(task, dy, indices, reaches, dx, routes)


def _plan_reaches(indices: Tensor, batches: Batches, pooling: Pooling) -> Tensor:
    program, pixels = indices.program, pooling.layout.pixels
    count = indices.size // batches.plane_size * batches.per_plane
    reaches = program.tensor((count, 2), f"u{pooling.position_dtype.itemsize}")
    per_task = ceil_div(task_cells(indices.size), batches.size)
    arguments = indices, reaches, batches, per_task, count, pixels
    error = f"indices must be positions in the flattened spatial axes of x, from 0 to {pixels - 1}"
    cycles = indices.size / _CHECKED_PER_CYCLE
    program.step(find_reaches, ceil_div(count, per_task), *arguments, cycles=cycles, error=error)
    return reaches


def _batches(plane_size: int, size: int) -> Batches:
    return Batches(ceil_div(plane_size, size), size, plane_size)


def _parts(pooling: Pooling) -> int:
    """Windows across the border of two parts are looked at twice, so a part is several windows long."""
    layout, window = pooling.layout, 0
    for axis in pooling.axes:
        window = window * axis.size + axis.span - 1
    most = min(ceil_div(layout.pixels * layout.run, _PART_CELLS), layout.pixels // (_PART_WINDOWS * window + 1))
    return max(min(ceil_div(CORES, layout.planes), most), 1)


def plan_routes(kernel: Kernel, dy: Tensor, indices: Tensor, pooling: Pooling) -> Tensor:
    planes, pixels, run = pooling.layout.planes, pooling.layout.pixels, pooling.layout.run
    dx, cells, gradients = dy.program.tensor((planes, pixels, run), dy.dtype), pixels * run, pooling.outputs * run
    if not dy.size:
        return fill(dx)
    has_reaches = cells > CHUNK
    batches = _batches(gradients, round_up(_BATCH_CELLS, run) if has_reaches else gradients)
    reaches = _plan_reaches(indices, batches if has_reaches else _batches(dy.size, CHUNK), pooling)
    parts = _parts(pooling)
    per_task = ceil_div(task_cells(dx.size), max(cells, 1)) if parts == 1 else 1
    lead = cells * batches.size // gradients
    routes = Routes(planes, per_task, parts, run if run > 1 else None, pixels, batches, has_reaches, lead)
    tasks = ceil_div(planes, per_task) * parts
    cycles = _CYCLES_PER_GRADIENT * dy.size + dx.size / _CLEARED_PER_CYCLE
    dx.program.step(kernel, tasks, dy, indices, reaches, dx, routes, cycles=cycles)
    return dx
