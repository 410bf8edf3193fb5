"""A batch of matrix products, cut into blocks of the result.

A task takes a band of rows at a time through all its panels. The first band packs each panel just before it is needed,
and every product prefetches the next panel and a share of the next band, so that nothing waits for memory.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._core.dispatch import Recipe, offer_helpers
from ..._core.windows import ceil_div
from ..._runtime.jit import Kernel, Out, Written, inline, kernel
from ..._runtime.threads import CORES
from ..._simd import TARGET, Pointer
from ..map.stores import Finish, TakeFinish, finish_rows, no_finish
from .copies import Matrix, cache_lines, copy_matrix, corner, spread_out
from .costs import (
    NOMINAL_CORES,
    balanced,
    best_split,
    copy_cycles,
    halvings,
    overlapped,
    panel_blocks,
    product_cycles,
    stream_cycles,
)
from .sinks import BIAS_SHARED, Sink, partial_sink, sink_at
from .tasks import block_at, parts, split_task
from .tile import TILE_DEPTH, TILE_ROWS, Left, Lines, Right, multiply_panel, panel_width

_PANEL_CHUNK = 256  # rows of a panel that one task packs in advance
_PRODUCT_CYCLES = 120  # to start that of a band and a panel
_BAND_BYTES = TARGET.cache_bytes // 3  # the next band, and the panels, need room too


class Product(NamedTuple):
    """For each of `batch` items, rows × depth times depth × columns. `pairs` has the offsets of its two matrices."""

    batch: int
    pairs: Any
    rows: int
    depth: int
    columns: int


class Multiplication(NamedTuple):
    a: Matrix
    b: Matrix
    sink: Sink
    product: Product
    b_is_constant: bool = False  # then it is contiguous too, and is packed in advance
    take_finish: TakeFinish | None = None


class Blocks(NamedTuple):
    rows: int
    depth: int
    columns: int
    band: int
    copies_a: bool
    b_is_packed: bool
    # Where a band and a panel lie, from their corners.
    band_lines: Lines
    panel_lines: Lines


@kernel
def pack_panels(task: int, b: Matrix, depth: int, columns: int, packed: Out) -> None:
    width = panel_width(packed)
    item, panel, chunk = split_task(task, parts(columns, width), parts(depth, _PANEL_CHUNK))
    (column, count), (start, length) = block_at(panel, width, columns), block_at(chunk, _PANEL_CHUNK, depth)
    source = corner(b, item * depth * columns, start, column)
    copy_matrix(source, length, count, packed + ((item * parts(columns, width) + panel) * depth + start) * width, width)


offer_helpers("pack", pack_panels)


class Block(NamedTuple):
    item: int
    row: int
    rows: int
    column: int
    columns: int


@inline
def _block_at(task: int, product: Product, blocks: Blocks) -> Block:
    counts = parts(product.rows, blocks.rows), parts(product.columns, blocks.columns)
    item, row_block, column_block = split_task(task, counts[0], counts[1])
    row, rows = block_at(row_block, blocks.rows, product.rows)
    column, columns = block_at(column_block, blocks.columns, product.columns)
    return Block(min(item, product.batch - 1), row, rows, column, columns)


@inline
def _band(a: Matrix, product: Product, block: Block, start: int, row: int) -> Matrix:
    return corner(a, product.pairs[2 * block.item], block.row + row, start)


@inline
def _panel(b: Matrix, product: Product, blocks: Blocks, block: Block, start: int, column: int) -> Matrix:
    offset, width = product.pairs[2 * block.item + 1], panel_width(b.data)
    if blocks.b_is_packed:
        item = offset // (product.depth * product.columns)
        panel = item * parts(product.columns, width) + (block.column + column) // width
        return Matrix(b.data + (panel * product.depth + start) * width, width, 1)
    return corner(b, offset, start, block.column + column)


@kernel
def multiply_blocks(
    task: int,
    a: Matrix,
    b: Matrix,
    sink: Written[Sink],
    product: Product,
    blocks: Blocks,
    a_copy: Written[Matrix],
    panels: Out,
    finish: Finish[Pointer],
) -> None:
    block, width = _block_at(task, product, blocks), panel_width(panels)
    band_share = blocks.band_lines.total // parts(block.columns, width)
    for start in range(0, product.depth, blocks.depth):
        depth = min(blocks.depth, product.depth - start)
        is_last = start + depth == product.depth
        later, later_start = (_block_at(task + 1, product, blocks), 0) if is_last else (block, start + depth)
        for row in range(0, block.rows, blocks.band):
            band, count = _band(a, product, block, start, row), min(blocks.band, block.rows - row)
            if blocks.copies_a:
                copy_matrix(band, count, depth, a_copy.data, a_copy.row_step)
                band = a_copy
            goes_on = row + count < block.rows
            next_band = (
                _band(a, product, block, start, row + count) if goes_on else _band(a, product, later, later_start, 0)
            )
            for column in range(0, block.columns, width):
                columns, source = min(width, block.columns - column), _panel(b, product, blocks, block, start, column)
                # One band needs each panel once, so they can all take the same place in the nearest cache.
                panel = source.data if blocks.b_is_packed else panels + (block.rows > count) * column * depth
                if row == 0 and not blocks.b_is_packed:
                    copy_matrix(source, depth, columns, panel, width)
                next_panel = Lines(source.data, blocks.panel_lines.offsets, 0)
                if row == 0 and column + width < block.columns:
                    next_panel = _lines_at(_panel(b, product, blocks, block, start, column + width), blocks.panel_lines)
                elif not goes_on and column + width >= block.columns:
                    next_panel = _lines_at(_panel(b, product, blocks, later, later_start, 0), blocks.panel_lines)
                share = Lines(next_band.data, blocks.band_lines.offsets + column // width * band_share, band_share)
                top, left = block.row + row, block.column + column
                place = (block.item * product.rows + top) * product.columns + left
                target = sink_at(sink, place, top if sink.bias_kind == BIAS_SHARED else left)
                multiply_panel(
                    Left(band.data, band.row_step, count, 0, 1, depth, None),
                    Right(panel, columns, None, 0, (share, next_panel)),
                    partial_sink(target, start == 0, is_last),
                    product.columns,
                )
            if is_last:
                first = (block.item * product.rows + block.row + row) * product.columns + block.column
                finish_rows(finish, sink.data + first, count, product.columns, block.columns)


@inline
def _lines_at(matrix: Matrix, lines: Lines) -> Lines:
    return Lines(matrix.data, lines.offsets, lines.total)


def _packed(b: Matrix, product: Product) -> Matrix:
    program, width = b.data.program, panel_width(b.data.dtype)
    panels = b.data.size // (product.depth * product.columns) * ceil_div(product.columns, width)
    packed = program.tensor((panels, product.depth, width), b.data.dtype)
    tasks = panels * ceil_div(product.depth, _PANEL_CHUNK)
    program.step(pack_panels, tasks, b, product.depth, product.columns, packed, cycles=packed.size)
    return Matrix(packed, width, 1)


def _lines(matrix: Matrix, rows: int, columns: int) -> Lines:
    offsets = cache_lines(matrix, rows, columns)
    return Lines(None, matrix.data.program.constant(offsets, np.int64), len(offsets))


def plan_blocks(problem: Multiplication, kernel: Kernel) -> Recipe:
    a, b, sink, product, b_is_constant, take_finish = problem
    program, dtype, copies_a = a.data.program, a.data.dtype, a.column_step != 1 and product.depth > 1
    depth, width = balanced(product.depth, TILE_DEPTH, 4), panel_width(dtype)
    longest_band = max(_BAND_BYTES // (depth * dtype.itemsize), TILE_ROWS)

    def cost(split: tuple[int, int], charges_rereading: bool = False) -> tuple[int, float]:
        rows, columns = min(split[0], product.rows), min(split[1], product.columns)
        reading_a = stream_cycles(rows * product.depth * dtype.itemsize, a.data.nbytes)
        reading_b = stream_cycles(columns * product.depth * dtype.itemsize, b.data.nbytes)
        cycles = overlapped(product_cycles(rows, product.depth, columns, dtype), reading_a + reading_b)
        if charges_rereading:  # behind a slow L3, prefetching does not hide what other blocks read too
            cycles += (1 - rows / product.rows) * reading_b + (1 - columns / product.columns) * reading_a / 2
        products = ceil_div(rows, longest_band) * ceil_div(columns, width) * ceil_div(product.depth, depth)
        cycles += products * _PRODUCT_CYCLES
        cycles += copies_a * copy_cycles(rows, product.depth, dtype, transposing=True)
        cycles += (not b_is_constant) * copy_cycles(product.depth, columns, dtype, transposing=b.column_step != 1)
        return product.batch * ceil_div(product.rows, rows) * ceil_div(product.columns, columns), cycles

    # Panels that several bands share may outgrow the core's cache, since a is then read fewer times.
    widest = max(TARGET.cache_bytes * 2 // (depth * dtype.itemsize), width)
    splits = [
        (rows, columns)
        for rows in halvings(product.rows, TILE_ROWS)
        for columns in panel_blocks(product.columns, dtype)
        if columns <= widest or rows <= longest_band
    ]

    def emit() -> None:
        # Rereading only steers the split: the other algorithms, which this one is compared with, do not count it.
        (rows, columns), cycles = best_split(splits, lambda split: cost(split, not b_is_constant), CORES)
        band, pitch = balanced(rows, longest_band, TILE_ROWS), spread_out(depth, dtype)
        right = _packed(b, product) if b_is_constant else b
        lines = _lines(a, min(band, product.rows), depth), _lines(right, depth, width)
        blocks = Blocks(rows, depth, columns, band, copies_a, b_is_constant, *lines)
        a_copy = Matrix(program.scratch((band * copies_a, pitch), dtype), pitch, 1)
        panels = program.scratch(depth * (columns if rows > band else width) * (not b_is_constant), dtype)
        finish = take_finish() if take_finish else no_finish(sink.data)
        arguments = a, right, sink, product, blocks, a_copy, panels, finish
        program.step(kernel, cost((rows, columns))[0], *arguments, cycles=cycles)

    return Recipe(best_split(splits, cost, NOMINAL_CORES)[1], emit)
