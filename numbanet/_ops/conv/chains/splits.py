"""Cuts a chain into tasks, by formula."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...._core.windows import Axis, ceil_div, round_up
from ...._primitives.product.costs import TASK_CYCLES, balanced
from ...._runtime.threads import CORES
from ...._simd import CACHE_LINE, TARGET, lanes
from .links import COPY, DENSE, Link, panel_count
from .records import Split

_STRIP_BYTES = TARGET.cache_bytes * 2 // 3  # of the buffers; the weights and the arrays pass through the rest
_STRIP_PIXELS = 1024  # of the result, whose addresses are listed
_NARROWEST_BAND, _WIDEST_BAND = 32, 512
_CROWDED_LINES = 8  # pixels that are a multiple of so many cache lines apart fall in too few cache sets
_VECTOR_CYCLES = 2  # to finish and store a vector
_WAITING = 0.02  # the share of a task by which one core ends after the others
_WEIGHT_RATE, _SHARING_RATE = 28, 14  # bytes a cycle: of prefetched weights, and of another core's results


class Layer(NamedTuple):
    """A link on images of known sizes."""

    link: Link
    rows: Axis
    columns: Axis


class Buffer(NamedTuple):
    rows: int
    columns: int
    pitch: int


def first_blocked(layers: Sequence[Layer]) -> int:
    """The layers from this one on can each be cut into the same blocks of channels."""
    return max([number for number, layer in enumerate(layers) if layer.link.kind == DENSE], default=0)


def _pitch(link: Link, blocks: int, dtype: np.dtype) -> int:
    width, line = lanes(dtype), CACHE_LINE // dtype.itemsize
    if link.filters < width and link.kind == COPY:
        return link.filters
    vectors = ceil_div(link.filters, width)
    if blocks > 1:
        panels = panel_count(link.filters, dtype)
        vectors = ceil_div(ceil_div(panels, blocks) * vectors, panels)
    return vectors * width + line * (vectors * width % (_CROWDED_LINES * line) == 0)


def buffers_for(layers: Sequence[Layer], rows: int, columns: int, blocks: int, dtype: np.dtype) -> list[Buffer]:
    """What each layer reads for so many rows and columns of the result. The first reads an array, not a buffer."""
    buffers, blocked = [], first_blocked(layers)
    for number in range(len(layers) - 1, -1, -1):
        link, down, across = layers[number]
        rows = (min(rows, down.outputs) - 1) * down.stride + down.span
        columns = (min(columns, across.outputs) - 1) * across.stride + across.span
        if number:
            pitch = _pitch(layers[number - 1].link, blocks if number > blocked else 1, dtype)
        else:
            pitch = link.channels * (link.kind == DENSE)
        buffers.append(Buffer(max(rows, 0), max(columns, 0), pitch))
    return buffers[::-1]


def _cells(layers: Sequence[Layer], rows: int, columns: int, blocks: int, dtype: np.dtype) -> int:
    return sum(map(math.prod, buffers_for(layers, rows, columns, blocks, dtype)))


def _row_cycles(layer: Layer, width: int) -> float:
    link = layer.link
    vectors = link.groups * ceil_div(link.filters // link.groups, width) * layer.columns.outputs
    return vectors * (link.depth / 2 + _VECTOR_CYCLES + (link.curve.cycles if link.curve else 0))


def split_of(layers: Sequence[Layer], batch: int, dtype: np.dtype) -> tuple[float, Split]:
    """The cycles of the busiest core, and the tasks. The bands of columns do not depend on the number of cores."""
    (last, down, across), width, room = layers[-1], lanes(dtype), _STRIP_BYTES // dtype.itemsize
    height, blocked = down.outputs, first_blocked(layers)
    fitting = room * across.outputs // max(_cells(layers, 2, across.outputs, 1, dtype), 1)
    columns = min(balanced(across.outputs, min(max(fitting, _NARROWEST_BAND), _WIDEST_BAND), 8), across.outputs)
    column_bands = ceil_div(across.outputs, columns)

    # Of one image: the work that blocks share, that which each of them repeats, and that which two bands both do.
    shared = repeated = halo = weights = 0.0
    overlap = 0
    for number in range(len(layers) - 1, -1, -1):
        layer, cycles = layers[number], _row_cycles(layers[number], width)
        whole = cycles * layer.rows.outputs
        shared, repeated = (shared + whole, repeated) if number >= blocked else (shared, repeated + whole)
        halo, overlap = halo + overlap * cycles, max((overlap - 1) * layer.rows.stride + layer.rows.span, 0)
        weights += layer.link.depth * layer.link.filters * dtype.itemsize
    first = layers[0]
    inputs = first.rows.size * first.columns.size * first.link.channels * dtype.itemsize

    def cost(blocks: int) -> tuple[float, Split]:
        units, work = batch * column_bands * blocks, batch * (shared + repeated * blocks)
        overhead = TASK_CYCLES * len(layers) + halo / blocks / column_bands + weights / blocks / _WEIGHT_RATE
        per_core = max(round(math.sqrt(_WAITING * work / CORES / overhead)), 1) if CORES > 1 else 1
        bands = ceil_div(per_core * CORES, units)
        if units < 4 * CORES:
            bands = round_up(bands, CORES // math.gcd(units, CORES))
        rows, samples = ceil_div(height, bands), 1
        one, two = (_cells(layers, count, columns, blocks, dtype) for count in (1, 2))
        strip = min((room - one) // max(two - one, 1) + 1, _STRIP_PIXELS // columns)
        if strip >= rows == height and batch > 1:
            most = min(room // (one + (two - one) * (rows - 1) + 1), _STRIP_PIXELS // (rows * columns))
            samples = balanced(batch, min(most, units // (per_core * CORES)))
        tasks = ceil_div(batch, samples) * ceil_div(height, rows) * column_bands * blocks
        cycles = ceil_div(tasks, CORES) * (work / units * samples * rows / height + overhead)
        if blocks > 1 and batch < CORES:  # each core then reads what all the others made
            cycles += inputs * (first.link.kind == DENSE or blocked > 0) * (1 - 1 / CORES) / _SHARING_RATE
        return cycles, Split(samples, rows, columns, blocks, balanced(rows, strip))

    panels = last.groups * panel_count(last.filters // last.groups, dtype)
    counts = {1, min(CORES, panels) if blocked else panels}
    return min(map(cost, counts))


def parts_of(layers: Sequence[Layer], batch: int, dtype: np.dtype) -> list[tuple[Sequence[Layer], float, Split]]:
    """Few rows are better shared out by channels, for which the chain is cut before its last dense layer."""
    whole, cut = (layers, *split_of(layers, batch, dtype)), first_blocked(layers)
    if CORES == 1 or cut < 2 or batch * layers[-1].rows.outputs >= 16 * CORES:
        return [whole]
    parts = [(part, *split_of(part, batch, dtype)) for part in (layers[:cut], layers[cut:])]
    link, down, across = layers[cut]
    passing = batch * down.size * across.size * link.channels * dtype.itemsize / CORES / _SHARING_RATE
    return parts if parts[0][1] + parts[1][1] + passing < whole[1] else [whole]
