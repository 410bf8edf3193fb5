"""The data gradient as forward problems: the cells of dx in one phase of the stride all see the same taps, flipped."""

import itertools
import math
from dataclasses import replace
from enum import Enum
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._core.dispatch import Candidate, Key, Recipe, offer, offer_helpers, recipe_for
from ..._core.windows import Axis, ceil_div
from ..._primitives.product.copies import zero_matrix
from ..._primitives.product.sinks import Sink
from ..._primitives.product.tasks import block_at, parts, split_task
from ..._runtime.jit import Kernel, Out, Written, kernel
from .bundles import by_bundles, phase_count
from .choice import offer_algorithm
from .problems import Correlation, Four, Strides
from .staging import box_at, place_of, write_box
from .windows import Boxes, box_choices

_CHANNEL_BLOCK, _EMPTY_PIXELS = 256, 1024  # of one task that writes empty sums
_MOST_PHASES = 3  # along an axis, that get steps of their own


class _Phase(NamedTuple):
    first: int  # cell of dx
    taps: list[int]
    axis: Axis


def _phases(axis: Axis) -> list[_Phase]:
    """Those that some tap reaches. Cell i takes dy[o] through tap t wherever i + before = o·stride + t·dilation."""
    unit = math.gcd(axis.stride, axis.dilation)
    period, phases = axis.stride // unit, []
    for tap in range(min(period, axis.kernel)):
        taps, first = list(range(tap, axis.kernel, period))[::-1], (tap * axis.dilation - axis.before) % axis.stride
        before = (taps[0] * axis.dilation - axis.before - first) // axis.stride
        if first < axis.size:
            cells = ceil_div(axis.size - first, axis.stride)
            phases.append(_Phase(first, taps, Axis(axis.outputs, cells, len(taps), 1, axis.dilation // unit, before)))
    return phases


@kernel
def write_empty_sums(task: int, sink: Written[Sink], strides: Strides, boxes: Boxes, channels: int, zeros: Out) -> None:
    """What a sink makes of 0, for outputs that no input reaches."""
    index, block = split_task(task, parts(channels, _CHANNEL_BLOCK))
    box, (first, count) = box_at(boxes, index), block_at(block, _CHANNEL_BLOCK, channels)
    zero_matrix(1, max(boxes.size[2] * boxes.size[3], count), zeros, 0)
    along_channels = 1 if strides.channel == 1 and count > 1 else 0
    source = Strides((0, 0, box.size[3] * (1 - along_channels), 1 - along_channels), along_channels)
    write_box(zeros, source, box.size, count, place_of(sink, strides, box, first), strides)


offer_helpers("store", write_empty_sums)


def emit_empty_sums(sink: Sink, strides: Strides, outputs: Four, channels: int) -> None:
    boxes, program = next(box_choices(outputs, _EMPTY_PIXELS)), sink.data.program
    zeros = program.scratch(boxes.pixels + 2 * _CHANNEL_BLOCK, sink.data.dtype)
    tasks = boxes.total * ceil_div(channels, _CHANNEL_BLOCK)
    program.step(
        write_empty_sums, tasks, sink, strides, boxes, channels, zeros, cycles=math.prod(outputs) * channels / 4
    )


def _by_phases(key: Key, problem: Correlation, kernel: Kernel) -> list[Recipe]:
    """Each phase takes the candidate of `key` that suits it, unless there are many."""
    counts = list(map(phase_count, problem.axes))
    if max(counts) > _MOST_PHASES or math.prod(counts) > _MOST_PHASES**2:
        empty_sums = partial(emit_empty_sums, problem.sink, problem.y_strides)
        return [by_bundles(key._replace(operation="conv_bundle"), problem, empty_sums)]
    sink, steps, sizes = problem.sink, problem.y_strides.pixel, tuple(axis.size for axis in problem.axes)
    combinations = list(itertools.product(*map(_phases, problem.axes)))
    numbers = np.arange(problem.taps).reshape(problem.kernel)
    taps = [numbers[np.ix_(*[phase.taps for phase in phases])].ravel() for phases in combinations]
    used = [tap for some in taps for tap in some.tolist()]
    order = np.array([*used, *sorted(set(range(problem.taps)) - set(used))])
    strides = problem.y_strides._replace(
        pixel=tuple(step * min(a.stride, a.size) for step, a in zip(steps, problem.axes))
    )
    take_finish = problem.take_finish if all(axis.stride == 1 for axis in problem.axes) else None
    common = replace(problem, order=order, packed={}, y_strides=strides, take_finish=take_finish)
    recipes, first_tap, covered = [], 0, 0
    for phases, some in zip(combinations, taps):
        start = sum(phase.first * step for phase, step in zip(phases, steps))
        place = sink._replace(data=sink.data.at(start), addend=sink.addend.at(start))
        part = replace(common, axes=tuple(phase.axis for phase in phases), sink=place, first_tap=first_tap)
        recipes.append(recipe_for(key, part))
        first_tap, covered = first_tap + len(some), covered + math.prod(part.outputs)

    def emit() -> None:
        if covered < math.prod(sizes):
            emit_empty_sums(sink, problem.y_strides, sizes, problem.groups * problem.filters)
        for recipe in recipes:
            recipe.emit()

    return [Recipe(sum(r.cycles for r in recipes), emit, max((r.workspace_bytes for r in recipes), default=0))]


def offer_by_phases(algorithm: Enum, general: Candidate[Correlation], *others: Candidate[Correlation]) -> None:
    """Make an algorithm for the data gradient out of forward candidates, which compete for each phase."""
    key = Key("conv_phase", algorithm)
    offer(key.operation, general, *others, modes=[algorithm])
    offer("conv_bundle", general, modes=[algorithm])  # its sums have their channels last, whatever the input has
    # The algorithm's own keys list them all, and the first stands for the whole recipe.
    reason = "it takes one phase at a time"
    listed = [replace(other, refusal=lambda problem: general.refusal(problem) or reason) for other in others]
    offer_algorithm(algorithm, replace(general, recipes=partial(_by_phases, key)), *listed)
