"""The kernel: it works out which rows each stage must add for the next strip, and runs the stages in turn."""

from typing import Generic, NamedTuple

import numpy as np

from ...._core.tensors import Array
from ...._primitives.map.stores import Finish, finish_rows
from ...._primitives.product.copies import zero_matrix
from ...._primitives.product.tasks import parts, split_task
from ...._runtime.jit import In, Out, Written, kernel
from ...._simd import (
    Pointer,
    Variable,
    address_of,
    cases,
    convert,
    lanes,
    load,
    local_array,
    loop,
    maximum,
    minimum,
    pointer_at,
    store,
    traced,
    when,
    where,
)
from .channelwise import add_rows, run_channelwise, run_copy, run_gate, run_norm
from .dense import Lists, run_dense
from .links import COPY, DENSE, GATE, KINDS, MOST_ARRAYS, MOST_LINKS, NORM, PARAMETERS
from .records import NO_IMAGE, Image, Region, Span, Split, Stage, record_at

# The arrays that an image can lie in, after those that the chain reads.
BUFFERS, RESULT, ROW_SUMS = range(MOST_ARRAYS, MOST_ARRAYS + 3)

_MOST_STAGES = MOST_LINKS + 1
_MOST_IMAGES = MOST_ARRAYS + _MOST_STAGES + 1
_NO_ROW = -(1 << 62)


class Tables(NamedTuple, Generic[Array]):
    stages: Array
    stage_count: int
    images: Array
    image_count: int
    batch: int
    row_sums: int  # the number of an image, or NO_IMAGE
    weight_count: int


class _Spans:
    """One for each stage."""

    def __init__(self) -> None:
        self._words = local_array(np.int64, 2 * _MOST_STAGES)

    def __getitem__(self, stage: int) -> Span:
        return Span(self._words[2 * stage], self._words[2 * stage + 1])

    def __setitem__(self, stage: int, span: Span) -> None:
        self._words[2 * stage], self._words[2 * stage + 1] = span


def _band(index: int, size: int, total: int) -> Span:
    return Span(index * size, minimum((index + 1) * size, total))


def _inside(span: Span, size: int) -> Span:
    first = minimum(maximum(span.first, 0), size)
    return Span(first, maximum(minimum(span.stop, size), first))


def _read_by(outputs: Span, taps: int, stride: int, dilation: int, padding: int) -> Span:
    first = outputs.first * stride - padding
    return Span(
        first, where(outputs.size > 0, (outputs.stop - 1) * stride - padding + (taps - 1) * dilation + 1, first)
    )


class _Task:
    """Stages address their images by whole coordinates, so a buffer's origin moves as the rows that it holds do."""

    def __init__(self, task: int, arrays: tuple[Pointer, ...], tables: Tables[Pointer], split: Split) -> None:
        self.tables, self._dtype, self.last = tables, arrays[0].dtype, tables.stage_count - 1
        result = self.stage(self.last)
        counts = parts(result.height, split.rows), parts(result.width, split.columns), split.blocks
        samples, rows, self.column_band, self._block = split_task(task, *counts)
        self._samples, self.rows = _band(samples, split.samples, tables.batch), _band(rows, split.rows, result.height)
        # Of each stage, padding included: its columns, the rows in its buffer, and those that it is to have next.
        self._columns, self._held, self._wanted = _Spans(), _Spans(), _Spans()
        columns = [Variable(end) for end in _band(self.column_band, split.columns, result.width)]
        for back in loop(tables.stage_count):
            number, span = self.last - back, Span(*[end.value for end in columns])
            stage, self._columns[number], self._held[number] = self.stage(number), span, Span(_NO_ROW, _NO_ROW)
            window = stage.column_taps, stage.column_stride, stage.column_dilation, stage.left_padding
            columns[0].value, columns[1].value = _read_by(_inside(span, stage.width), *window)
        self._arrays, self._origins = local_array(np.int64, len(arrays)), local_array(np.int64, _MOST_IMAGES)
        for number, array in enumerate(arrays):
            self._arrays[number] = address_of(array)
        for number in loop(tables.image_count):
            self._origins[number] = address_of(self._start(number))

    def stage(self, number: int) -> Stage:
        return record_at(Stage, self.tables.stages, number)

    def image(self, number: int) -> Image:
        image = record_at(Image, self.tables.images, number)
        return image._replace(data=pointer_at(self._origins[number], self._dtype))

    def _start(self, number: int) -> Pointer:
        image = record_at(Image, self.tables.images, number)
        return pointer_at(self._arrays[image.data], self._dtype) + image.offset

    def want(self, rows: Span) -> None:
        """Work back from these rows of the result."""
        self._wanted[self.last] = rows
        for back in loop(self.last):
            number = self.last - back
            stage, outputs, held = self.stage(number), self._new_rows(number), self._held[number - 1]
            outputs = _inside(outputs, stage.height)
            inputs = _read_by(outputs, stage.row_taps, stage.row_stride, stage.row_dilation, stage.top_padding)
            self._wanted[number - 1] = Span(*[where(outputs.size > 0, *ends) for ends in zip(inputs, held)])

    def _new_rows(self, number: int) -> Span:
        return Span(maximum(self._wanted[number].first, self._held[number].stop), self._wanted[number].stop)

    def panels(self, stage: Stage) -> Span:
        block, count = self._block % stage.blocks, stage.groups * stage.panels
        return Span(block * count // stage.blocks, (block + 1) * count // stage.blocks)

    def advance(self, number: int, like: Pointer) -> Region:
        """Make a stage's buffer ready for the wanted rows, and give what is left to compute."""
        stage, rows, columns = self.stage(number), self._new_rows(number), self._columns[number]
        channels = Span(*[stage.first_filter(panel, like) for panel in self.panels(stage)])
        region = Region(self._samples, _inside(rows, stage.height), _inside(columns, stage.width), channels)
        with when(number < self.last):
            start, top, buffer = self._start(stage.target), self._wanted[number].first, self.image(stage.target)
            for cell in loop(0, (rows.first - top) * buffer.row_step, lanes(like)):
                store(start + cell, load(start + (top - self._held[number].first) * buffer.row_step + cell))
            corner = buffer._replace(data=start).at(-self._samples.first, -top, -columns.first)
            self._origins[stage.target] = address_of(corner - channels.first)
            _pad(self.image(stage.target), region._replace(rows=rows, columns=columns), region)
            self._held[number] = self._wanted[number]
        return region


def _pad(buffer: Image, whole: Region, data: Region) -> None:
    for sample, row in whole.lines():
        has_data = (row >= data.rows.first) & (row < data.rows.stop) & (data.columns.size > 0)
        left, right = (where(has_data, end, whole.columns.stop) for end in data.columns)
        for first, stop in (whole.columns.first, left), (right, whole.columns.stop):
            zero_matrix(1, (stop - first) * buffer.pixel_step, buffer.at(sample, row, first) + whole.channels.first, 0)


def _finish(finish: Finish[Pointer], image: Image, region: Region) -> None:
    with when(finish.entry != 0):
        for sample, row in region.lines():
            start = image.at(sample, row, region.columns.first) + region.channels.first
            finish_rows(finish, start, region.columns.size, image.pixel_step, region.channels.size)


def _run_stage(
    task: _Task, number: int, weights: Pointer, lists: Lists[Pointer], row_sums: int, last: Finish[Pointer]
) -> None:
    stage, region = task.stage(number), task.advance(number, weights)
    source, target, header = task.image(stage.source), task.image(stage.target), weights + stage.weights
    with when((region.rows.size > 0) & (region.columns.size > 0)):
        for kind in cases(stage.kind, KINDS):
            if kind == COPY:
                run_copy(source, target, region)
            elif kind == GATE:
                run_gate(source, task.image(stage.extra), target, region)
            elif kind == NORM:
                run_norm(stage, task.image, region, header)
            elif kind == DENSE:
                run_dense(
                    stage,
                    task.image,
                    region,
                    task.panels(stage),
                    header,
                    task.tables.weight_count - stage.weights,
                    lists,
                )
            else:
                run_channelwise(stage, source, target, region, header)
        _finish(last._replace(entry=stage.curve, numbers=header + PARAMETERS), target, region)
        with when(number == task.last):
            _finish(last, target, region)
            with when(row_sums != NO_IMAGE):
                factor = 1 / convert(stage.height * stage.width, weights)
                add_rows(target, task.image(row_sums), region, task.column_band, factor)


@traced
def _run_strips(
    task: int,
    arrays: tuple[Pointer, ...],
    written: tuple[Pointer, ...],
    weights: Pointer,
    tables: Tables[Pointer],
    split: Split,
    lists: Lists[Pointer],
    finish: Finish[Pointer],
) -> None:
    state = _Task(task, (*arrays, *written), tables, split)
    for first in loop(*state.rows, split.strip):
        state.want(Span(first, minimum(first + split.strip, state.rows.stop)))
        for number in loop(tables.stage_count):
            _run_stage(state, number, weights, lists, tables.row_sums, finish)


@kernel
def run_chain(
    task: int,
    arrays: tuple[In, ...],
    written: tuple[Out, ...],
    weights: In,
    tables: Tables[Pointer],
    split: Split,
    lists: Written[Lists[Pointer]],
    finish: Finish[Pointer],
) -> None:
    _run_strips(task, arrays, written, weights, tables, split, lists, finish)
