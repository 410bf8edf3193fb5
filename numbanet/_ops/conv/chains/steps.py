"""Lays a chain's layers out as the tables, buffers and tasks of its kernel."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...._core.sizes import Shape
from ...._core.tensors import Operand, Tensor, dense
from ...._core.windows import Axis, ceil_div, round_up
from ...._primitives.map.curves import Curve
from ...._primitives.map.stores import Finish, finish_entry, no_finish
from ...._primitives.map.views import View
from ...._simd import lanes
from .channelwise import OVERREACH
from .dense import TALLEST_TILE, Lists
from .links import CHANNELWISE, COPY, GATE, MOST_ARRAYS, Link, Source, panel_count
from .records import NO_IMAGE, Image, Stage
from .splits import Layer, Part, buffers_for, first_blocked, parts_of
from .strips import BUFFERS, RESULT, ROW_SUMS, Tables, run_chain


class Inputs(NamedTuple):
    weights: Tensor
    arrays: Sequence[Operand]
    sources: Sequence[Source]
    gate: Source | None = None


@functools.cache
def _entry_of(curve: Curve, dtype: np.dtype) -> int:
    return finish_entry(curve.value, "ynn" if curve.has_parameters else "y", dtype)


class _Images:
    """The table of a step's images, and the arrays that they lie in. Each method returns the new image's number."""

    def __init__(self, operands: Sequence[Operand]) -> None:
        self._operands = operands
        self.arrays: list[Tensor] = []
        self.records: list[Image] = []
        self.buffer_cells = 0

    def _add(self, image: Image) -> int:
        self.records.append(image)
        return len(self.records) - 1

    def add_whole(self, array: int, shape: Shape, shift: int = 0) -> int:
        _, height, width, channels = shape
        return self._add(Image(array, 0, channels, height * width * channels, width * channels, channels, shift))

    def add_source(self, source: Source, in_any_layout: bool = False) -> int:
        x, array = self._operands[source.array], len(self.arrays)
        if isinstance(x, View) and x.tensor is None and (in_any_layout or x.strides[3] == 1):
            self.arrays.append(x.start)
            by_sample, by_row, by_pixel, by_channel = x.strides
            return self._add(Image(array, 0, x.shape[3], by_sample, by_row, by_pixel, source.shift, by_channel))
        self.arrays.append(dense(x))
        return self.add_whole(array, x.shape, source.shift)

    def add_gate(self, gate: Source) -> int:
        self.arrays.append(x := dense(self._operands[gate.array]))
        return self._add(Image(len(self.arrays) - 1, 0, x.shape[3], x.shape[3] * (x.shape[0] > 1), 0, 0))

    def add_buffer(self, shape: Shape, channels: int, width: int) -> int:
        samples, rows, columns, pitch = shape
        offset, row_step = self.buffer_cells, round_up(columns * pitch, width)
        self.buffer_cells += samples * rows * row_step + round_up(OVERREACH * pitch, width) + width
        return self._add(Image(BUFFERS, offset, channels, rows * row_step, row_step, pitch))


def _stages(inputs: Inputs, part: Part, y: Tensor, images: _Images) -> tuple[list[Stage], int]:
    """With the most pixels of a sample that any of them computes at one time."""
    (layers, _, split), dtype, stages = part, y.dtype, []
    buffers, blocked = buffers_for(layers, split.strip, split.columns, split.blocks, dtype), first_blocked(layers)
    sources, pixels = [images.add_source(x, layers[0].link.kind == COPY) for x in inputs.sources], 0
    for number, (link, down, across) in enumerate(layers):
        extra = images.add_source(link.addend) if link.addend else NO_IMAGE
        if inputs.gate and link.kind == GATE:
            extra = images.add_gate(inputs.gate)
        if number == len(layers) - 1:
            rows, columns, target = split.strip, split.columns, images.add_whole(RESULT, y.shape)
        else:
            rows, columns, pitch, _ = buffers[number + 1]
            target = images.add_buffer((split.samples, rows, columns, pitch), link.filters, lanes(dtype))
        filters, blocks = link.filters // link.groups, split.blocks if number >= blocked else 1
        sizes = down.outputs, across.outputs, filters, link.groups, panel_count(filters, dtype), blocks
        terms = link.weights, link.depth, link.mixed, _entry_of(link.curve, dtype) if link.curve else 0
        stages.append(
            Stage(link.kind, sources[0], len(sources), extra, target, *sizes, *terms, *down[2:6], *across[2:6])
        )
        sources, pixels = [target], max(pixels, rows * columns)
    return stages, pixels


def _emit_part(inputs: Inputs, part: Part, y: Tensor, finish: Finish[Tensor], sums_rows: bool = False) -> Tensor:
    program, (batch, height, width, channels), split, images = y.program, y.shape, part.split, _Images(inputs.arrays)
    (stages, pixels), bands, sums, row_sums = (
        _stages(inputs, part, y, images),
        ceil_div(width, split.columns),
        y,
        NO_IMAGE,
    )
    if sums_rows:
        sums = program.tensor((batch, height, bands, channels), y.dtype)
        row_sums = images.add_whole(ROW_SUMS, sums.shape)
    table = program.constant(np.array([word for record in (*stages, *images.records) for word in record], np.int64))
    records = table, len(stages), table.at(len(stages) * len(Stage._fields)), len(images.records)
    pitch, terms = split.samples * pixels + 2 * TALLEST_TILE, max([stage.depth for stage in stages]) + lanes(y.dtype)
    words = program.scratch(terms + MOST_ARRAYS + (2 + len(inputs.sources)) * pitch, np.int64)
    program.step(
        run_chain,
        ceil_div(batch, split.samples) * ceil_div(height, split.rows) * bands * split.blocks,
        (*images.arrays, *[inputs.weights] * (MOST_ARRAYS - len(images.arrays))),
        (program.scratch(images.buffer_cells, y.dtype), y, sums),
        inputs.weights,
        Tables(*records, batch, row_sums, inputs.weights.size),
        split,
        Lists(words, words.at(terms), words.at(terms + MOST_ARRAYS), pitch),
        finish,
        cycles=part.cycles,
    )
    return sums


def _with_copy(layers: Sequence[Layer], is_gated: bool) -> Sequence[Layer]:
    """Only a buffer has padding."""
    link, rows, columns = layers[0]
    if not (is_gated or link.kind == CHANNELWISE or rows.before or rows.after or columns.before or columns.after):
        return layers
    copy = Link(GATE if is_gated else COPY, link.channels, link.channels)
    return Layer(copy, Axis(rows.size, rows.size), Axis(columns.size, columns.size)), *layers


def emit_chain(
    inputs: Inputs, layers: Sequence[Layer], y: Tensor, finish: Finish[Tensor], sums_rows: bool = False
) -> Tensor:
    """With `sums_rows`, it returns what adds up along its height and width to the mean of y."""
    *earlier, last = parts_of(_with_copy(layers, inputs.gate is not None), max(y.shape[0], 1), y.dtype)
    for part in earlier:
        link, down, across = part.layers[-1]
        between = y.program.tensor((y.shape[0], down.outputs, across.outputs, link.filters), y.dtype)
        _emit_part(inputs, part, between, no_finish(between))
        inputs = Inputs(inputs.weights, [*inputs.arrays, between], [Source(len(inputs.arrays))])
    return _emit_part(inputs, last, y, finish, sums_rows)
