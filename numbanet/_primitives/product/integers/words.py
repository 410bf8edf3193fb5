"""Turns bytes into words: the left operand as it lies, and the right one into panels.

The micro-kernel takes one signedness on each side. Flipping the top bit of the bytes and of their zero point changes
theirs, and keeps the differences. Spare bytes of the right operand's last word hold its zero point, so those of the
left one may hold anything.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

import numpy as np

from ...._core.arrays import FLOAT32
from ...._core.dispatch import offer_helpers
from ...._core.tensors import Array, Tensor
from ...._core.windows import ceil_div
from ...._runtime.jit import Out, kernel
from ...._simd import (
    Pointer,
    Variable,
    Vector,
    any_lane,
    convert,
    either,
    load,
    loop,
    maximum,
    minimum,
    store,
    traced,
    where,
)
from ...._simd.dots import BYTE_PRODUCTS, INT8, INT32, SMALL_PAIR, UINT8
from ...._simd.runs import filled
from ...map.cells import Map, map_loops
from ...map.walks import Loop
from ..tasks import block_at, parts, split_task
from ..tile import panel_width

WORD, WORD_BYTES = FLOAT32, 4

# The rows of int32 that come before a panel: each column's sum less its zero points, those zero points, and flags.
SUMS_ROW, ZEROS_ROW, FLAGS_ROW = range(3)
HEADER_ROWS = 3
HAS_ZERO_POINTS, HAS_LARGE_PAIRS = range(2)


def flip_for(dtype: np.dtype, wanted: np.dtype = BYTE_PRODUCTS.left) -> int:
    return 0 if dtype == wanted else 0x80


def _word_of(cells: Sequence[Vector]) -> Vector:
    first, *rest = (convert(convert(cell, UINT8), np.uint32) for cell in cells)
    for place, cell in enumerate(rest, 1):
        first |= cell << 8 * place
    return first


@dataclass(frozen=True)
class _Joined:
    """One byte as itself, and four as a word."""

    flip: int

    def __call__(self, *cells: Vector) -> Vector:
        flipped = [cell ^ self.flip for cell in cells]
        return _word_of(flipped) if cells[1:] else flipped[0]


def words_of_rows(x: Tensor, depth: int) -> Tensor:
    """[row, word] of [row, depth]."""
    rows, words, flip = x.size // depth, ceil_div(depth, WORD_BYTES), flip_for(x.dtype)
    if depth % WORD_BYTES or flip:
        source, x = x.view(UINT8), x.program.tensor((rows, words * WORD_BYTES), UINT8)
        map_loops(Map(_Joined(flip), [source], x, [Loop(rows, (depth, words * WORD_BYTES)), Loop(depth, (1, 1))]))
    return x.view(WORD).at(0, (rows, words))


def words_of_planes(x: Tensor, depth: int, cells: int) -> Tensor:
    """[item, word, cell] of [item, depth, cell]."""
    items, words, (whole, rest) = x.size // (depth * cells), ceil_div(depth, WORD_BYTES), divmod(depth, WORD_BYTES)
    y = x.program.tensor((items, words, cells), np.uint32)
    for first, count in (0, whole), (whole, min(rest, 1)):
        planes = [min(first * WORD_BYTES + place, depth - 1) for place in range(WORD_BYTES)]
        axes = (items, depth * cells, words * cells), (count, WORD_BYTES * cells, cells), (cells, 1, 1)
        loops = [Loop(size, (*[source] * WORD_BYTES, target)) for size, source, target in axes]
        if count:
            sources = [x.view(UINT8).at(plane * cells, (items, count, cells)) for plane in planes]
            map_loops(Map(_Joined(flip_for(x.dtype)), sources, y.at(first * cells, (items, count, cells)), loops))
    return y.view(WORD)


class Weights(NamedTuple, Generic[Array]):
    """Cell [item, run, row, column] is at data[item·item_step + (run·depth + row)·row_step + column]."""

    data: Array
    zero_points: Array  # [item, column], or one
    items: int
    item_step: int
    runs: int
    depth: int
    row_step: int
    columns: int


@traced
def _pack_words(task: int, b: Weights[Pointer], flip: int, shares_zero_point: bool, panels: Pointer) -> None:
    width, words = panel_width(panels), parts(b.depth, WORD_BYTES)
    item, panel = split_task(task, parts(b.columns, width))
    (column, columns), header = (
        block_at(panel, width, b.columns),
        panels + task * (HEADER_ROWS + b.runs * words) * width,
    )
    flip, target = convert(flip, UINT8), Variable(header + HEADER_ROWS * width)

    def signed(cells: Vector) -> Vector:
        return convert(convert(cells ^ flip, INT8), INT32)

    zeros, sums, largest = (Variable(filled(0, panels, width)) for _ in range(3))
    for is_shared in either(shares_zero_point):
        own = b.zero_points + item * b.columns + column
        zeros.value = signed(filled(b.zero_points[0], own, width) if is_shared else load(own, columns, flip, width))
    for is_whole in either(columns == width):
        for run in loop(b.runs):
            for row in loop(0, b.depth, WORD_BYTES):
                cells = []
                for place in range(WORD_BYTES):
                    start = item * b.item_step + (run * b.depth + minimum(row + place, b.depth - 1)) * b.row_step
                    found = signed(load(b.data + start + column, None if is_whole else columns, flip, width))
                    cells.append(where(row + place < b.depth, found, zeros.value))
                store(target.value, _word_of(cells))
                target.value += width
                sums.value += sum(cells)
                if BYTE_PRODUCTS.for_small_pairs:
                    pairs = abs(cells[0]) + abs(cells[1]), abs(cells[2]) + abs(cells[3])
                    largest.value = maximum(largest.value, maximum(*pairs))
    store(header + SUMS_ROW * width, sums.value - zeros.value * (b.runs * words * WORD_BYTES))
    store(header + ZEROS_ROW * width, zeros.value)
    header[FLAGS_ROW * width + HAS_ZERO_POINTS] = any_lane(zeros.value != 0)
    header[FLAGS_ROW * width + HAS_LARGE_PAIRS] = any_lane(largest.value > SMALL_PAIR)


@kernel
def pack_words(task: int, b: Weights[Pointer], flip: int, shares_zero_point: bool, panels: Out) -> None:
    _pack_words(task, b, flip, shares_zero_point, panels)


offer_helpers("pack", pack_words)


def panels_of(b: Weights[Tensor]) -> Tensor:
    """[panel, the step to the next], from the first row of words on."""
    program, width, flip = b.data.program, panel_width(WORD), flip_for(b.data.dtype, INT8)
    rows = HEADER_ROWS + b.runs * ceil_div(b.depth, WORD_BYTES)
    panels = program.tensor((b.items * ceil_div(b.columns, width), rows * width), INT32)
    unsigned = b._replace(data=b.data.view(UINT8), zero_points=b.zero_points.view(UINT8))
    program.step(pack_words, panels.shape[0], unsigned, flip, b.zero_points.size == 1, panels, cycles=panels.size)
    return panels.view(WORD).at(HEADER_ROWS * width, panels.shape)
