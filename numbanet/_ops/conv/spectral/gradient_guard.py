"""Keeps `auto`'s promises for a filter gradient in a basis, where all of an input channel is one tile.

dy plays the weights, and a tap's window is every cell that the tap sees. The windows all hold the *core* of x, so a
channel is summed again, directly, if its core lies far below its peak or one of its results is under the floor.
"""

import math
from typing import Generic, NamedTuple

from ...._core.dispatch import Key, Recipe, offer, offer_helpers, perform
from ...._core.tensors import Array, Tensor
from ...._core.windows import ceil_div
from ...._primitives.product.costs import product_cycles, stream_cycles
from ...._primitives.product.tasks import block_at, parts, split_task
from ...._runtime.jit import In, Out, kernel, routine
from ...._simd import (
    Pointer,
    Variable,
    either,
    fetch,
    fold_lanes,
    lanes,
    lanes_inside,
    load,
    loop,
    maximum,
    splat,
    store,
    sum_lanes,
    traced,
    where,
)
from ..filter_gradient.dots import REDO_BY_DOTS
from ..filter_gradient.products import REDO_BY_TILES
from ..marks import MarkedChannels, new_marks
from ..problems import FilterGradient, Filters, Four, Strides
from ..staging import Box, box_at, dot, grid
from ..windows import Boxes, box_choices
from .bases import Basis
from .noise import Promise, promise, redone_share

_BOX_CELLS = 8192  # so that the cache holds a box while one vector of its channels after another is read
_MOST_RUNS = 16  # tasks of a survey, whose findings the judge goes through for each channel
_JUDGED_CHANNELS = 128  # by one task

# What a run of boxes finds in each channel: findings[run, which, channel]. They are the total, the peak, and the
# peak and the depth of the core alone.
_TOTAL, _FINDINGS = 0, 4


class Survey(NamedTuple):
    """A task is a run of the boxes."""

    boxes: Boxes
    box_count: int
    runs: int
    strides: Strides
    channels: int
    pitch: int  # of the findings
    core: Box


def _survey_box(start: Pointer, survey: Survey, box: Box, channels: int | None) -> list[Variable]:
    """The lanes run over so many `channels` from `start` on, or else along one channel's lines."""
    total, peak, core_peak, depth = found = [Variable(splat(0, start)) for _ in range(_FINDINGS)]
    offsets, width = [at - first for at, first in zip(box.first, survey.core.first)], lanes(start)
    for line in grid(box.size[:3]):
        inside = [(at + i >= 0) & (at + i < size) for at, i, size in zip(offsets, line, survey.core.size)]
        length = where(inside[0] & inside[1] & inside[2], survey.core.size[3], 0)
        for cell in loop(0, box.size[3], width if channels is None else 1):
            live, at = box.size[3] - cell if channels is None else channels, offsets[3] + cell
            value = load(cells := start + dot((*line, cell), survey.strides.pixel), live)
            fetch(cells + _BOX_CELLS, width)  # the next box, since the CPU loses track of these passes
            in_core = lanes_inside(at, length, start, width) if channels is None else (at >= 0) & (at < length)
            core = where(in_core, value, 0)
            total.value, peak.value = total.value + abs(value), maximum(peak.value, abs(value))
            core_peak.value, depth.value = maximum(core_peak.value, abs(core)), maximum(depth.value, -core)
    return found


@traced
def _survey(task: int, data: Pointer, survey: Survey, findings: Pointer) -> None:
    findings += task * _FINDINGS * survey.pitch
    for cell in loop(0, _FINDINGS * survey.pitch, lanes(data)):
        store(findings + cell, 0)
    for index in loop(survey.box_count * task // survey.runs, survey.box_count * (task + 1) // survey.runs):
        box = box_at(survey.boxes, index)
        for is_planar in either(survey.strides.pixel[3] == 1):
            for channel in loop(0, survey.channels, 1 if is_planar else lanes(data)):
                start = data + dot(box.first, survey.strides.pixel) + channel * survey.strides.channel
                found = _survey_box(start, survey, box, None if is_planar else survey.channels - channel)
                for which, finding in enumerate(variable.value for variable in found):
                    place = findings + which * survey.pitch + channel
                    if is_planar and which == _TOTAL:
                        place[0] += sum_lanes(finding)
                    elif is_planar:
                        place[0] = maximum(place[0], fold_lanes(maximum, finding))
                    else:
                        store(place, load(place) + finding if which == _TOTAL else maximum(load(place), finding))


@kernel
def survey_channels(task: int, data: In, survey: Survey, findings: Out) -> None:
    _survey(task, data, survey, findings)


class Findings(NamedTuple, Generic[Array]):
    data: Array
    runs: int
    pitch: int


@traced
def _found(findings: Findings[Pointer], channel: int) -> tuple[float, ...]:
    """What all the runs found in a channel. The total is NaN if any value is."""
    found = [Variable(0.0) for _ in range(_FINDINGS)]
    for run in loop(findings.runs):
        for which, total in enumerate(found):
            finding = findings.data[(run * _FINDINGS + which) * findings.pitch + channel]
            total.value = total.value + finding if which == _TOTAL else maximum(total.value, finding)
    return tuple(total.value for total in found)


@routine
def _has_smaller(values: Pointer, step: int, count: int, floor: float) -> bool:
    for index in range(count):  # noqa: SIM110, since Numba has no generator expressions
        if abs(values[index * step]) < floor:
            return True
    return False


class Trial(NamedTuple):
    promise: Promise
    noise: float
    scale: float
    channels: int
    filters: int


@kernel
def judge_channels(
    task: int, x: Findings[Pointer], dy: Findings[Pointer], dw: Filters, trial: Trial, peaks: Out, marks: Out
) -> bool:
    group, block = split_task(task, parts(trial.channels, _JUDGED_CHANNELS))
    (first, count), weight, found = block_at(block, _JUDGED_CHANNELS, trial.channels), 0.0, False
    marks += group * trial.channels + first
    for channel in range(count):
        total, peak, core_peak, depth = _found(x, group * trial.channels + first + channel)
        is_sound = core_peak * trial.promise.of_window >= peak * trial.noise and total < trial.promise.ceiling
        marks[channel], peaks[channel], peaks[count + channel] = not is_sound, peak, peak if depth == 0 else 0
    for filter in range(trial.filters):
        total, _, _, depth = _found(dy, group * trial.filters + filter)
        weight, floor = weight + total, trial.noise / trial.promise.of_output * total * trial.scale
        for channel in range(count if depth == 0 and total > 0 else 0):
            taps = dw.data + group * dw.group_step + filter * dw.filter_step + (first + channel) * dw.channel_step
            marks[channel] |= _has_smaller(taps, dw.tap_step, dw.taps, floor * peaks[count + channel])
    for channel in range(count):
        marks[channel] |= not (peaks[channel] + 1) * (weight + 1) < trial.promise.ceiling
        found |= marks[channel] != 0
    return found


offer_helpers("check", survey_channels, judge_channels)
offer("conv_redo_channels", REDO_BY_TILES, REDO_BY_DOTS)


def _core(problem: FilterGradient) -> Box:
    """The cells that every tap sees."""
    first = tuple(max(axis.span - 1 - axis.before, 0) for axis in problem.axes)
    stops = (min(axis.outputs - axis.before, axis.size) for axis in problem.axes)
    return Box(first, tuple(max(stop - start, 0) for start, stop in zip(first, stops)))


def _emit_survey(data: Tensor, size: Four, strides: Strides, channels: int, core: Box) -> Findings[Tensor]:
    boxes = next(box_choices(size, _BOX_CELLS if strides.pixel[3] == 1 else max(_BOX_CELLS // channels, 16)))
    runs, pitch = min(boxes.total, _MOST_RUNS), channels + -channels % lanes(data.dtype)
    findings = data.program.tensor((runs, _FINDINGS, pitch), data.dtype)
    survey = Survey(boxes, boxes.total, runs, strides, channels, pitch, core)
    data.program.step(survey_channels, runs, data, survey, findings, cycles=data.size / 4)
    return Findings(findings, runs, pitch)


def guarded(problem: FilterGradient, basis: Basis, recipe: Recipe) -> Recipe:
    if not problem.is_guarded:
        return recipe
    program, groups, core = problem.program, problem.groups, _core(problem)
    read = problem.x.nbytes + problem.dy.nbytes
    direct = groups * product_cycles(
        problem.channels * problem.taps, math.prod(problem.outputs), problem.filters, problem.dtype
    )
    redone = redone_share(basis, problem.dtype, 1) if all(core.size) else 1

    def emit() -> None:
        recipe.emit()
        sizes, whole = tuple(axis.size for axis in problem.axes), Box((0, 0, 0, 0), problem.outputs)
        x = _emit_survey(problem.x, sizes, problem.x_strides, groups * problem.channels, core)
        dy = _emit_survey(problem.dy, problem.outputs, problem.y_strides, groups * problem.filters, whole)
        numbers = basis.gain + basis.flat_gain, abs(problem.sink.scale)
        trial = Trial(promise(problem.dtype), *numbers, problem.channels, problem.filters)
        marks, flag = new_marks(program, groups * problem.channels), program.new_flag()
        arguments = x, dy, problem.w, trial, program.scratch(2 * _JUDGED_CHANNELS, "float64"), marks.data
        tasks = groups * ceil_div(problem.channels, _JUDGED_CHANNELS)
        program.step(judge_channels, tasks, *arguments, cycles=x.data.size + dy.data.size, flag=flag)
        with program.only_if(flag):
            perform(Key("conv_redo_channels"), MarkedChannels(problem, marks))

    return Recipe(recipe.cycles + stream_cycles(read, read) + redone * direct, emit, recipe.workspace_bytes)
