"""The data gradient of a long stride: its phases become the filters of one forward problem, and are then dealt out.

Along an axis, phase r has the taps r, r + period and so on. Its sum m goes to cell m·stride + r·dilation - before.
Phases with equally many taps are a bundle. Each axis has at most two, so no zeros are multiplied.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._core.casts import CHUNK
from ..._core.dispatch import Key, Recipe, offer_helpers, recipe_for
from ..._core.tensors import Buffer, Role, Tensor
from ..._core.windows import Axis, ceil_div
from ..._primitives.map.cells import move
from ..._primitives.map.walks import Loop, strides_of
from ..._primitives.product.sinks import Sink, plain_sink, sink_at
from ..._primitives.product.tasks import block_at, parts, split_task
from ..._runtime.jit import In, Written, kernel
from ..._simd import Pointer, loop, maximum, minimum, traced, when
from .problems import Correlation, Filters, Four, Strides
from .staging import dot, write_box

_DEALING_CYCLES, _MOVING_CYCLES = 1.0, 0.5  # for a sum, and for a weight


class Bundle(NamedTuple):
    """Sum m of its phase r goes to cell start + m·stride + r·dilation, if that is below `size` and not negative."""

    phases: int
    sums: int
    start: int
    stride: int
    dilation: int
    size: int


class _Part(NamedTuple):
    bundle: Bundle
    forward: Axis
    last_tap: int  # of its first phase
    period: int


def _period(axis: Axis) -> int:
    return axis.stride // math.gcd(axis.stride, axis.dilation)


def phase_count(axis: Axis) -> int:
    return min(_period(axis), axis.kernel)


def _parts(axis: Axis) -> list[_Part]:
    period, reach, found = _period(axis), axis.dilation // math.gcd(axis.stride, axis.dilation), []
    fewest, with_more = divmod(axis.kernel, period)
    for first, phases, taps in (0, with_more, fewest + 1), (with_more, period - with_more, fewest):
        offset, before = first * axis.dilation - axis.before, (taps - 1) * reach
        low = max(ceil_div(-offset - (phases - 1) * axis.dilation, axis.stride), 0)
        sums = min(ceil_div(axis.size - offset, axis.stride), axis.outputs + before) - low
        if phases and taps and sums > 0:
            bundle = Bundle(phases, sums, low * axis.stride + offset, axis.stride, axis.dilation, axis.size)
            forward = Axis(axis.outputs, sums, taps, 1, reach if taps > 1 else 1, before - low)
            found.append(_Part(bundle, forward, first + (taps - 1) * period, period))
    return found


class Dealing(NamedTuple):
    """A task is some pixels of the sums. Each pixel is a box of phases, for all the channels of dx."""

    bundles: tuple[Bundle, ...]
    pixels: int
    task_pixels: int
    pitch: int
    channels: int
    source: Strides
    target: Strides


@traced
def _deal(task: int, sums: Pointer, sink: Sink, dealing: Dealing) -> None:
    (first, count), bundles = block_at(task, dealing.task_pixels, dealing.pixels), dealing.bundles
    target = dealing.target
    between_phases = Strides(tuple(b.dilation * step for b, step in zip(bundles, target.pixel)), target.channel)
    for pixel in loop(first, first + count):
        indices = split_task(pixel, *[b.sums for b in bundles[1:]])
        starts = tuple(b.start + m * b.stride for b, m in zip(bundles, indices))
        lows = tuple(parts(maximum(-start, 0), b.dilation) for b, start in zip(bundles, starts))
        highs = (minimum(parts(b.size - start, b.dilation), b.phases) for b, start in zip(bundles, starts))
        size = tuple(high - low for low, high in zip(lows, highs))
        with when(minimum(minimum(size[1], size[2]), size[3]) > 0):
            source = sums + pixel * dealing.pitch + dot(lows, dealing.source.pixel)
            place = sink_at(sink, dot(starts, target.pixel) + dot(lows, between_phases.pixel), 0)
            write_box(source, dealing.source, size, dealing.channels, place, between_phases)


@kernel
def deal_phases(task: int, sums: In, sink: Written[Sink], dealing: Dealing) -> None:
    _deal(task, sums, sink, dealing)


offer_helpers("store", deal_phases)


def _tensor(problem: Correlation, size: int) -> Tensor:
    """Its memory is asked for only if the recipe is chosen."""
    return Tensor(problem.program, Buffer(Role.TEMPORARY, size * problem.dtype.itemsize), (size,), problem.dtype)


def _bundle_recipe(key: Key, problem: Correlation, along: tuple[_Part, ...]) -> Recipe:
    w, groups, channels, program = problem.w, problem.groups, problem.channels, problem.program
    bundles, axes = tuple(part.bundle for part in along), tuple(part.forward for part in along)
    counts, outputs, kernel_shape = [b.phases for b in bundles], [b.sums for b in bundles], [a.kernel for a in axes]
    phases, pixels, taps = math.prod(counts), math.prod(outputs), math.prod(kernel_shape)
    filters, tap_steps = problem.filters * phases, [step * w.tap_step for step in strides_of(problem.kernel)]

    # The new filters are in the order of dx: a phase's channels side by side, or else a channel's phases.
    is_last = problem.y_strides.channel == 1 and groups == 1
    source = Strides(
        tuple(step * (problem.filters if is_last else 1) for step in strides_of(counts)), 1 if is_last else phases
    )
    by_filter = [Loop(problem.filters, (w.filter_step, source.channel))]
    by_phase = [Loop(count, steps) for count, steps in zip(counts, zip(tap_steps, source.pixel))]
    by_tap = [
        Loop(part.forward.kernel, (-part.period * step, new_step * channels * filters))
        for part, step, new_step in zip(along, tap_steps, strides_of(kernel_shape))
    ]
    loops = [
        Loop(groups, (w.group_step, taps * channels * filters)),
        *by_tap,
        Loop(channels, (w.channel_step, filters)),
    ]
    loops += by_phase + by_filter if is_last else by_filter + by_phase

    weights, sums = _tensor(problem, groups * taps * channels * filters), _tensor(problem, pixels * groups * filters)
    forward = replace(
        problem,
        y_strides=Strides(tuple(step * groups * filters for step in strides_of(outputs)), 1),
        w=Filters(weights, taps * channels * filters, 1, filters, channels * filters, taps),
        axes=axes,
        filters=filters,
        sink=plain_sink(sums),
        order=np.arange(taps),
        packed={},
        take_finish=None,
    )
    recipe, task_pixels = recipe_for(key, forward), ceil_div(CHUNK, groups * filters)
    dealing = Dealing(
        bundles, pixels, task_pixels, groups * filters, groups * problem.filters, source, problem.y_strides
    )

    def emit() -> None:
        move(w.data.at(sum(part.last_tap * step for part, step in zip(along, tap_steps))), weights, loops)
        recipe.emit()
        program.step(deal_phases, ceil_div(pixels, task_pixels), sums, problem.sink, dealing, cycles=sums.size)

    moving = 0 if problem.prepared else _MOVING_CYCLES * weights.size
    return Recipe(recipe.cycles + moving + _DEALING_CYCLES * sums.size, emit)


def _leaves_no_gap(axis: Axis) -> bool:
    """Whether each cell is known to get a sum."""
    beyond = (axis.outputs - 1) * axis.stride + axis.span - axis.before
    return axis.dilation == 1 and axis.kernel >= axis.stride and axis.before >= 0 and beyond >= axis.size


def by_bundles(key: Key, problem: Correlation, emit_empty_sums: Callable[[Four, int], None]) -> Recipe:
    """Each bundle is a problem for `key`."""
    recipes = [_bundle_recipe(key, problem, along) for along in itertools.product(*map(_parts, problem.axes))]

    def emit() -> None:
        if not all(map(_leaves_no_gap, problem.axes)):
            emit_empty_sums(tuple(axis.size for axis in problem.axes), problem.groups * problem.filters)
        for recipe in recipes:
            recipe.emit()

    return Recipe(sum(recipe.cycles for recipe in recipes), emit)
