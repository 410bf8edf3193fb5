"""Cuts a chain into tasks, by formula."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...._core.windows import Axis, ceil_div, round_up
from ...._primitives.product.costs import TASK_CYCLES, balanced
from ...._runtime.threads import CORES
from ...._simd import CACHE_LINE, TARGET, lanes
from .channelwise import LONG_TILE
from .links import COPY, DENSE, GATE, Link, panel_count
from .records import Split

_STRIP_BYTES = TARGET.cache_bytes * 2 // 3  # of the buffers; the weights and the arrays pass through the rest
_STRIP_PIXELS = 1024  # of the result, whose addresses are listed
_NARROWEST_BAND, _WIDEST_BAND = 32, 512
_CROWDED_LINES = 8  # pixels that are a multiple of so many cache lines apart fall in too few cache sets
_FEW_ROWS = 16  # for each core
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
    growth: int  # of its rows, for each further row of the result


class Part(NamedTuple):
    """Layers that are one step."""

    layers: Sequence[Layer]
    cycles: float
    split: Split


def first_blocked(layers: Sequence[Layer]) -> int:
    """The layers from this one on can each be cut into the same blocks of channels."""
    return max([number for number, layer in enumerate(layers) if layer.link.kind == DENSE], default=0)


def _pitch(link: Link, blocks: int, dtype: np.dtype, width: int) -> int:
    if link.filters < width and link.kind in (COPY, GATE):
        return link.filters
    vectors, line = ceil_div(link.filters, width), CACHE_LINE // dtype.itemsize
    if blocks > 1:
        panels = panel_count(link.filters, dtype)
        vectors = ceil_div(ceil_div(panels, blocks) * vectors, panels)
    return vectors * width + line * (vectors * width % (_CROWDED_LINES * line) == 0)


def buffers_for(layers: Sequence[Layer], rows: int, columns: int, blocks: int, dtype: np.dtype) -> list[Buffer]:
    """What each layer reads for so many rows and columns of the result. The first reads an array, not a buffer."""
    buffers, width, growth = [], lanes(dtype), 1
    for number in range(len(layers) - 1, -1, -1):
        link, down, across = layers[number]
        rows = max((min(rows, down.outputs) - 1) * down.stride + down.span, 0)
        columns = max((min(columns, across.outputs) - 1) * across.stride + across.span, 0)
        growth, blocks = growth * down.stride, 1 if link.kind == DENSE else blocks
        pitch = (
            _pitch(layers[number - 1].link, blocks, dtype, width) if number else link.channels * (link.kind == DENSE)
        )
        buffers.append(Buffer(rows, columns, pitch, growth))
    return buffers[::-1]


def _cells(layers: Sequence[Layer], columns: int, blocks: int, dtype: np.dtype) -> tuple[int, int]:
    """That a task keeps in the cache for one row of the result, and for each further one."""
    first = further = 1
    for rows, length, pitch, growth in buffers_for(layers, 1, columns, blocks, dtype):
        first, further = first + rows * length * pitch, further + growth * length * pitch
    return first, further


def _band_width(layers: Sequence[Layer], dtype: np.dtype) -> int:
    """Such that two rows fit the cache. It does not depend on the number of cores, since it orders a mean's sum."""
    width = layers[-1].columns.outputs
    if width <= _NARROWEST_BAND:
        return width
    fitting = _STRIP_BYTES // dtype.itemsize * width // sum(_cells(layers, width, 1, dtype))
    return min(balanced(width, min(max(fitting, _NARROWEST_BAND), _WIDEST_BAND), LONG_TILE), width)


def _row_cycles(layer: Layer, width: int) -> float:
    link = layer.link
    vectors = link.groups * ceil_div(link.filters // link.groups, width) * layer.columns.outputs
    return vectors * (link.depth / 2 + _VECTOR_CYCLES + (link.curve.cycles if link.curve else 0))


class _Tasks(NamedTuple):
    cycles: float  # of the busiest core
    blocks: int
    rows: int
    columns: int
    samples: int  # at most, if they fit the cache


def _tasks_of(layers: Sequence[Layer], batch: int, dtype: np.dtype) -> _Tasks:
    (last, down, across), width, blocked = layers[-1], lanes(dtype), first_blocked(layers)
    height, columns = down.outputs, _band_width(layers, dtype)
    column_bands = ceil_div(across.outputs, columns)

    # Of one image: the work that blocks share, that which each of them repeats, and that which two bands both do.
    shared = repeated = halo = weights = 0.0
    overlap = 0
    for number in range(len(layers) - 1, -1, -1):
        (link, axis, _), cycles = layers[number], _row_cycles(layers[number], width)
        whole = cycles * axis.outputs
        shared, repeated = (shared + whole, repeated) if number >= blocked else (shared, repeated + whole)
        halo, overlap = halo + overlap * cycles, max((overlap - 1) * axis.stride + axis.span, 0)
        weights += link.depth * link.filters * dtype.itemsize
    # In blocks, each core reads what all the others made.
    mixes = batch < CORES and layers[blocked].link.kind == DENSE
    sharing = mixes * axis.size * layers[0].columns.size * link.channels * dtype.itemsize * (1 - 1 / CORES)

    def in_blocks(blocks: int) -> _Tasks:
        units, work = batch * column_bands * blocks, batch * (shared + repeated * blocks)
        overhead = TASK_CYCLES * len(layers) + (halo / column_bands + weights / _WEIGHT_RATE) / blocks
        wanted = CORES * max(round(math.sqrt(_WAITING * work / CORES / overhead)), 1) if CORES > 1 else 1
        bands = ceil_div(wanted, units)
        rows = ceil_div(height, round_up(bands, CORES // math.gcd(units, CORES)) if units < 4 * CORES else bands)
        rounds = ceil_div(units * ceil_div(height, rows), CORES)
        cycles = rounds * (work / units * rows / height + overhead) + (blocks > 1) * sharing / _SHARING_RATE
        return _Tasks(cycles, blocks, rows, columns, max(units // wanted, 1))

    panels = last.groups * panel_count(last.filters // last.groups, dtype)
    return min(map(in_blocks, {1, min(CORES, panels) if blocked else panels}))


def _in_strips(layers: Sequence[Layer], tasks: _Tasks, batch: int, dtype: np.dtype) -> Part:
    (cycles, blocks, rows, columns, samples), room = tasks, _STRIP_BYTES // dtype.itemsize
    first, further = _cells(layers, columns, blocks, dtype)
    strip = min((room - first) // further + 1, _STRIP_PIXELS // columns)
    samples = min(samples, room // (first + further * (rows - 1)), _STRIP_PIXELS // (rows * columns))
    samples = balanced(batch, samples) if strip >= rows == layers[-1].rows.outputs else 1
    return Part(layers, cycles * CORES, Split(samples, rows, columns, blocks, balanced(rows, strip)))


def parts_of(layers: Sequence[Layer], batch: int, dtype: np.dtype) -> list[Part]:
    """Few rows are better shared out by channels, for which the chain is cut before its last dense layer."""
    parts, cut = [(layers, _tasks_of(layers, batch, dtype))], first_blocked(layers)
    if CORES > 1 and cut > 1 and batch * layers[-1].rows.outputs < _FEW_ROWS * CORES:
        halves, (link, down, across) = (
            [(x, _tasks_of(x, batch, dtype)) for x in (layers[:cut], layers[cut:])],
            layers[cut],
        )
        passing = batch * down.size * across.size * link.channels * dtype.itemsize / CORES / _SHARING_RATE
        parts = halves if sum(tasks.cycles for _, tasks in halves) + passing < parts[0][1].cycles else parts
    return [_in_strips(*part, batch, dtype) for part in parts]
