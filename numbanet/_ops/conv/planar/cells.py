"""Reads runs of a padded array of any real dtype as float64, with no padded copy."""

from collections.abc import Sequence
from typing import Generic, NamedTuple

import numpy as np

from ...._core.casts import Decode, fill_span
from ...._core.enums import PaddingMode
from ...._core.tensors import Array, Tensor
from ...._core.windows import Axis
from ...._primitives.padding.modes import NO_SOURCE, border_indices
from ...._runtime.jit import routine
from ...._simd import (
    Pointer,
    Variable,
    convert,
    either,
    gather,
    lane_numbers,
    lanes,
    load,
    loop,
    maximum,
    minimum,
    prefetch,
    spans,
    store,
    traced,
    when,
    where,
)
from ..problems import Four

Three = tuple[int, ...]  # depth, height and width


class PaddedAxis(NamedTuple):
    """Positions count from the start of the padding. From `reach` on, which no output sees, there are zeros."""

    size: int
    before: int
    reach: int
    step: int
    first_border: int


class Source(NamedTuple, Generic[Array]):
    axes: tuple[PaddedAxis, ...]
    channel_step: int
    has_borders: bool  # or else the padding is zeros
    borders: Array  # the cell that each position of the padding repeats
    dtype: str


def new_source(
    x: Tensor, axes: Sequence[Axis], steps: Four, channel_step: int, mode: PaddingMode | str
) -> Source[Tensor]:
    has_borders, padded, borders = mode is not PaddingMode.CONSTANT, [], [np.empty(0, np.int64)]
    for axis, step in zip(axes, steps):
        padded.append(PaddedAxis(axis.size, axis.before, axis.outputs + axis.kernel - 1, step, sum(map(len, borders))))
        if has_borders:
            borders.append(border_indices(axis.size, axis.before, axis.after, mode))
    return Source(tuple(padded), channel_step, has_borders, x.program.constant(np.concatenate(borders)), x.dtype.name)


def _border(source: Source[Pointer], axis: PaddedAxis, position: int) -> int:
    return source.borders[axis.first_border + where(position < axis.before, position, position - axis.size)]


def _cell(source: Source[Pointer], axis: PaddedAxis, position: int) -> int:
    index = position - axis.before
    is_inside = (index >= 0) & (index < axis.size)
    cell = Variable(where(is_inside & (position < axis.reach), index, NO_SOURCE))
    with when(~is_inside & source.has_borders & (position < axis.reach)):
        cell.value = _border(source, axis, position)
    return cell.value


@traced
def _read_run(source: Source[Pointer], x: Pointer, first: Three, count: int, ahead: int, run: Pointer) -> None:
    (depth, height, axis), width, decode = source.axes, lanes(run), Decode(source.dtype)
    plane, row = _cell(source, depth, first[0]), _cell(source, height, first[1])
    line = x + plane * depth.step + row * height.step
    end = where((plane == NO_SOURCE) | (row == NO_SOURCE), 0, minimum(maximum(axis.reach - first[2], 0), count))
    low, high = (minimum(maximum(axis.before + cell - first[2], 0), end) for cell in (0, axis.size))
    with when(high - low < count):
        fill_span(run, count, 0)
    inside = line + (first[2] + low - axis.before) * axis.step
    for is_dense in either(axis.step == 1):
        for i, live in spans(high - low, width):
            start = inside + (i if is_dense else i * axis.step)
            cells = load(start, live, 0, width) if is_dense else gather(start, lane_numbers(run) * axis.step, live)
            store(run + low + i, convert(decode(cells), run), live)
            prefetch(start + ahead)
    with when(source.has_borders):
        for bounds in (0, low), (high, end):
            for i in loop(*bounds):
                run[i] = decode(line[_border(source, axis, first[2] + i) * axis.step])


@routine
def read_run(source: Source[Pointer], x: Pointer, first: Three, count: int, ahead: int, run: Pointer) -> None:
    """`count` cells along the width. What lies `ahead` elements further is prefetched."""
    _read_run(source, x, first, count, ahead, run)
