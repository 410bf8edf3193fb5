"""A batch of matrix products, cut into blocks of the result.

A task takes a band of rows at a time through all its panels. The first band packs each panel just before it is needed,
and every product prefetches the next panel and a share of the next band, so that nothing waits for memory.
"""

from functools import partial
from typing import NamedTuple

from ..._core.dispatch import Recipe, offer_helpers
from ..._core.windows import ceil_div
from ..._runtime.jit import Kernel, Out, Written, inline, kernel
from ..._runtime.threads import CORES
from ..._simd import Pointer
from ..map.stores import Finish, finish_rows
from .copies import Matrix, cache_lines, copy_matrix, corner, spread_out
from .costs import NOMINAL_CORES
from .problems import Multiplication, Product, offsets_of
from .sinks import Sink, SomeSink, partial_sink, sink_from
from .splits import Work, split_of
from .tasks import block_at, parts, split_task
from .tile import Left, Lines, Right, longest_pass, multiply_panel, panel_width

_PANEL_CHUNK = 256  # rows of a panel that one task packs in advance


class Blocks(NamedTuple):
    rows: int
    depth: int
    columns: int
    band: int
    copies_a: bool
    b_is_packed: bool
    panel_step: int  # if it is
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
    offsets: tuple[int, int]  # of its item, in a and in b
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
    return Block(item, offsets_of(product, item), row, rows, column, columns)


@inline
def _band(a: Matrix, block: Block, start: int, row: int) -> Matrix:
    return corner(a, block.offsets[0], block.row + row, start)


@inline
def _panel(b: Matrix, product: Product, blocks: Blocks, block: Block, start: int, column: int) -> Matrix:
    offset, width = block.offsets[1], panel_width(b.data)
    if blocks.b_is_packed:
        item = offset // (product.depth * product.columns)
        panel = item * parts(product.columns, width) + (block.column + column) // width
        return Matrix(b.data + panel * blocks.panel_step + start * width, width, 1)
    return corner(b, offset, start, block.column + column)


@kernel
def multiply_blocks(
    task: int,
    a: Matrix,
    b: Matrix,
    sink: Written[SomeSink],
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
            band, count = _band(a, block, start, row), min(blocks.band, block.rows - row)
            if blocks.copies_a:
                copy_matrix(band, count, depth, a_copy.data, a_copy.row_step)
                band = a_copy
            goes_on = row + count < block.rows
            next_band = _band(a, block, start, row + count) if goes_on else _band(a, later, later_start, 0)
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
                target = sink_from(sink, place, top, left)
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


def packed_panels(b: Matrix, product: Product) -> Matrix:
    program, width = b.data.program, panel_width(b.data.dtype)
    panels = b.data.size // (product.depth * product.columns) * ceil_div(product.columns, width)
    packed = program.tensor((panels, product.depth, width), b.data.dtype)
    tasks = panels * ceil_div(product.depth, _PANEL_CHUNK)
    program.step(pack_panels, tasks, b, product.depth, product.columns, packed, cycles=packed.size)
    return Matrix(packed, width, 1)


def _work(problem: Multiplication) -> Work:
    a, b, sink, product, is_packed, _ = problem
    sizes, copies_a = (product.batch, *product[-3:]), a.column_step != 1 and product.depth > 1
    layout = copies_a, is_packed, b.column_step != 1
    return Work(*sizes, a.data.dtype, a.data.nbytes, b.data.nbytes, *layout, longest_pass(sink))


def emit_blocks(problem: Multiplication, kernel: Kernel, panel_step: int = 0) -> None:
    """Given the step from one panel to the next, b is in panels already."""
    (a, b, sink, product, is_packed, _), work = problem, _work(problem)
    rows, depth, columns, band, tasks, cycles = split_of(work, CORES)
    program, width, pitch = a.data.program, panel_width(work.dtype), spread_out(depth, work.dtype)
    right = packed_panels(b, product) if is_packed and not panel_step else b
    lines = cache_lines(a, min(band, product.rows), depth), cache_lines(right, depth, width)
    blocks = Blocks(rows, depth, columns, band, work.copies_a, is_packed, panel_step or product.depth * width, *lines)
    a_copy = panels = sink.data  # unless they are needed
    if work.copies_a:
        a_copy = program.scratch((band, pitch), work.dtype)
    if not is_packed:
        panels = program.scratch(depth * (columns if rows > band else width), work.dtype)
    finish = problem.finish()
    if isinstance(sink, Sink) and sink.addend is sink.data:  # an addend is prefetched even if it is not read
        sink = sink._replace(addend=finish.arrays[0])
    arguments = a, right, sink, product, blocks, Matrix(a_copy, pitch, 1), panels, finish
    program.step(kernel, tasks, *arguments, cycles=cycles)


def plan_blocks(problem: Multiplication, kernel: Kernel) -> Recipe:
    """`emit_blocks`, with an estimate for comparing it with other algorithms."""
    return Recipe(split_of(_work(problem), NOMINAL_CORES).cycles, partial(emit_blocks, problem, kernel))
