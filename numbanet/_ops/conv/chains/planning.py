"""The operation that stands for a chain. Only lowering makes one, so no stored graph holds it."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...._core.calls import call
from ...._core.dispatch import Key, offer, perform
from ...._core.enums import ReduceMode
from ...._core.operation import Reading, declare
from ...._core.program import Work, one_step
from ...._core.sizes import Shape
from ...._core.tensors import Form, Operand, Tensor, dense
from ...._core.windows import Axis, ceil_div, read_axes, round_up
from ...._primitives.folds.modes import reduced
from ...._primitives.map.curves import Curve
from ...._primitives.map.stores import Finish, Stored, TakeFinish, finish_entry, no_finish
from ...._primitives.map.views import View
from ...._simd import lanes
from .channelwise import OVERREACH
from .dense import TALLEST_TILE, Lists
from .links import COPY, DEPTHWISE, GATE, MOST_ARRAYS, POINTWISE, Chain, Link, Source, Window, panel_count
from .records import NO_IMAGE, Image, Split, Stage
from .splits import Layer, buffers_for, first_blocked, parts_of
from .strips import BUFFERS, RESULT, ROW_SUMS, Tables, run_chain

offer("conv_chain", one_step(run_chain))


@functools.lru_cache(256)
def _axes(height: int, width: int, window: Window) -> tuple[Axis, ...]:
    if window == POINTWISE and height and width:
        return Axis(height, height), Axis(width, width)
    return read_axes((height, width), *window)


def _require_pixels(name: str, x: Form, source: Source, pixels: Shape) -> None:
    batch, height, width, _ = x.shape
    if (found := (batch, height << source.shift, width << source.shift)) != pixels:
        raise ValueError(f"{name} has a batch, height and width of {found}, but must have {pixels}")


def _read_chain(weights: Form, *arrays: Form, chain: Chain) -> Reading:
    """Sizes are known by now. The graph's rules have checked all but those that were open."""
    first = chain.sources[0]
    batch, height, width, _ = arrays[first.array].shape
    height, width, layers, flops = height << first.shift, width << first.shift, [], 0
    for source in chain.sources[1:]:
        _require_pixels("an array that is concatenated", arrays[source.array], source, (batch, height, width))
    for link in chain.links:
        layers.append(Layer(link, *_axes(height, width, link.window)))
        height, width = layers[-1].rows.outputs, layers[-1].columns.outputs
        flops += 2 * batch * height * width * link.filters * link.depth
        if link.addend:
            _require_pixels("residual", arrays[link.addend.array], link.addend, (batch, height, width))
    y = Form((batch, height, width, link.filters), weights.dtype)
    mean = Form((batch, *(1,) * (chain.mean_rank - 2), link.filters), y.dtype)
    title = "+".join(["conv"] * len(layers) + ["mean"] * bool(chain.mean_rank))
    return Reading((y, mean) if chain.mean_rank else y, flops=flops, title=title, chain=chain, layers=layers, y=y)


@functools.cache
def _entry_of(curve: Curve, dtype: np.dtype) -> int:
    return finish_entry(curve.value, "ynn" if curve.has_parameters else "y", dtype)


def _dense_image(array: int, shape: Shape, shift: int = 0) -> Image:
    _, height, width, channels = shape
    return Image(array, 0, channels, height * width * channels, width * channels, channels, shift)


def _with_copy(layers: Sequence[Layer], is_gated: bool) -> Sequence[Layer]:
    """Only a buffer has padding."""
    link, rows, columns = layers[0]
    if not (is_gated or link.kind == DEPTHWISE or rows.before or rows.after or columns.before or columns.after):
        return layers
    copy = Link(GATE if is_gated else COPY, link.channels, link.channels)
    return Layer(copy, Axis(rows.size, rows.size), Axis(columns.size, columns.size)), *layers


class _Step:
    """Collects the arrays and the tables of one step."""

    def __init__(self, key: Key, weights: Tensor, operands: Sequence[Operand]) -> None:
        self._key, self._weights, self._operands = key, weights, operands
        self._arrays: list[Tensor] = []
        self._images: list[Image] = []

    def _add(self, image: Image) -> int:
        self._images.append(image)
        return len(self._images) - 1

    def _read(self, source: Source | None, in_any_layout: bool = False) -> int:
        if source is None:
            return NO_IMAGE
        x, number = self._operands[source.array], len(self._arrays)
        if isinstance(x, View) and x.tensor is None and (in_any_layout or x.strides[3] == 1):
            self._arrays.append(x.start)
            by_sample, by_row, by_pixel, by_channel = x.strides
            return self._add(Image(number, 0, x.shape[3], by_sample, by_row, by_pixel, source.shift, by_channel))
        self._arrays.append(dense(x))
        return self._add(_dense_image(number, x.shape, source.shift))

    def _read_gate(self, gate: Source | None) -> int:
        if gate is None:
            return NO_IMAGE
        self._arrays.append(x := dense(self._operands[gate.array]))
        return self._add(Image(len(self._arrays) - 1, 0, x.shape[3], x.shape[3] * (x.shape[0] > 1), 0, 0))

    def emit(
        self, chain: Chain, layers: Sequence[Layer], cycles: float, split: Split, y: Tensor, finish: Finish[Tensor]
    ) -> Tensor:
        """Returns the sums of the rows, if the chain has a mean."""
        program, dtype, width, (batch, height, length, _) = y.program, y.dtype, lanes(y.dtype), y.shape
        buffers, blocked = buffers_for(layers, split.strip, split.columns, split.blocks, dtype), first_blocked(layers)
        source = min([self._read(each, in_any_layout=layers[0].link.kind == COPY) for each in chain.sources])
        sources = len(chain.sources)
        stages, cells, pixels, depth = list[Stage](), 0, split.strip * split.columns, 0
        for number, (link, down, across) in enumerate(layers):
            extra = self._read_gate(chain.gate) if link.kind == GATE else self._read(link.addend)
            if number == len(layers) - 1:
                target = self._add(_dense_image(RESULT, y.shape))
            else:
                rows, columns, pitch, _ = buffers[number + 1]
                row_step, pixels = round_up(columns * pitch, width), max(pixels, rows * columns)
                target = self._add(Image(BUFFERS, cells, link.filters, rows * row_step, row_step, pitch))
                cells += split.samples * rows * row_step + round_up(OVERREACH * pitch, width) + width
            filters, curve = link.filters // link.groups, _entry_of(link.curve, dtype) if link.curve else 0
            images, sizes = (source, sources, extra, target), (down.outputs, across.outputs, filters, link.groups)
            blocks = panel_count(filters, dtype), split.blocks if number >= blocked else 1
            stages.append(
                Stage(link.kind, *images, *sizes, *blocks, link.weights, link.depth, curve, *down[2:6], *across[2:6])
            )
            source, sources, depth = target, 1, max(depth, link.depth)
        bands, sums, row_sums = ceil_div(length, split.columns), y, NO_IMAGE
        if chain.mean_rank:
            sums = program.tensor((batch, height, bands, y.shape[3]), dtype)
            row_sums = self._add(_dense_image(ROW_SUMS, sums.shape))
        table = program.constant(np.array([word for record in (*stages, *self._images) for word in record], np.int64))
        tables = Tables(
            table,
            len(stages),
            table.at(len(stages) * len(Stage._fields)),
            len(self._images),
            batch,
            row_sums,
            self._weights.size,
        )
        pitch, terms = split.samples * pixels + 2 * TALLEST_TILE, depth + width
        words = program.scratch(terms + MOST_ARRAYS + (2 + len(chain.sources)) * pitch, np.int64)
        lists = Lists(words, words.at(terms), words.at(terms + MOST_ARRAYS), pitch)
        arrays = (*self._arrays, *[self._weights] * (MOST_ARRAYS - len(self._arrays)))
        arguments = arrays, (program.scratch(cells, dtype), y, sums), self._weights, tables, split, lists, finish
        tasks = ceil_div(batch, split.samples) * ceil_div(height, split.rows) * bands * split.blocks
        perform(self._key, Work(program, tasks, arguments, cycles))
        return sums


def _plan_chain(
    key: Key, weights: Tensor, *operands: Operand, chain: Chain, layers: Sequence[Layer], y: Form
) -> Operand | tuple[Operand, ...]:
    program, batch = weights.program, y.shape[0]
    *earlier, last = parts_of(_with_copy(layers, chain.gate is not None), max(batch, 1), y.dtype)
    result, rank = program.tensor(y.shape, y.dtype), chain.mean_rank
    for part in earlier:
        link, down, across = part[0][-1]
        between = program.tensor((batch, down.outputs, across.outputs, link.filters), y.dtype)
        _Step(key, weights, operands).emit(replace(chain, mean_rank=0), *part, between, no_finish(between))
        chain, operands = replace(chain, sources=(Source(len(operands)),), gate=None), (*operands, between)

    def emit(take_finish: TakeFinish) -> Tensor:
        return _Step(key, weights, operands).emit(chain, *last, result, take_finish())

    if not rank:
        return Stored(result, emit)
    mean = reduced(emit(lambda: no_finish(result)), ReduceMode.SUM, (1, 2))
    return result, mean.at(0, (batch, *(1,) * (rank - 2), y.shape[3]))


@declare("*arrays", _read_chain, _plan_chain, takes_deferred=True)
def conv_chain(arrays: Sequence[Any], *, chain: Chain) -> Any:
    """`arrays` are the packed weights, and then the images, with their channels last."""
    return call(conv_chain, arrays, {"chain": chain})
