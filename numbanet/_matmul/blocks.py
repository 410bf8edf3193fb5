"""A batch of matrix products, cut into blocks of the result."""

from typing import Any, NamedTuple

from .._core.windows import ceil_div
from .._runtime.jit import Out, Written, inline, kernel
from .._runtime.threads import CORES
from .._simd import TARGET
from .copies import Matrix, copy_matrix, spread_out
from .costs import (
    NOMINAL_CORES,
    Recipe,
    balanced,
    best_split,
    copy_cycles,
    halvings,
    panel_blocks,
    product_cycles,
    stream_cycles,
)
from .sinks import Sink, partial_sink, sink_at
from .tasks import block_at, parts, split_task
from .tile import TILE_DEPTH, TILE_ROWS, Left, Right, multiply, panel_width

_ROWS_IN_CACHE = 16 * TILE_ROWS
_PANEL_CHUNK = 256  # rows of a panel that one task packs in advance


class Product(NamedTuple):
    """For each of `batch` items, rows × depth times depth × columns. `pairs` has the numbers of its two matrices."""

    batch: int
    pairs: Any
    rows: int
    depth: int
    columns: int


class Blocks(NamedTuple):
    rows: int
    depth: int
    columns: int
    copies_a: bool
    b_is_packed: bool


@kernel
def pack_panels(task: int, b: Matrix, depth: int, columns: int, packed: Out) -> None:
    width = panel_width(packed)
    item, panel, chunk = split_task(task, parts(columns, width), parts(depth, _PANEL_CHUNK))
    (column, count), (start, length) = block_at(panel, width, columns), block_at(chunk, _PANEL_CHUNK, depth)
    source = Matrix(
        b.data + item * depth * columns + start * b.row_step + column * b.column_step, b.row_step, b.column_step
    )
    copy_matrix(source, length, count, packed + ((item * parts(columns, width) + panel) * depth + start) * width, width)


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
) -> None:
    item, row_block, column_block = split_task(
        task, parts(product.rows, blocks.rows), parts(product.columns, blocks.columns)
    )
    (first, rows), (column, columns) = (
        block_at(row_block, blocks.rows, product.rows),
        block_at(column_block, blocks.columns, product.columns),
    )
    a_item, b_item, width = product.pairs[2 * item], product.pairs[2 * item + 1], panel_width(panels)
    for start in range(0, product.depth, blocks.depth):
        depth = min(blocks.depth, product.depth - start)
        if blocks.b_is_packed:
            panel = b_item * parts(product.columns, width) + column // width
            right = Right(b.data + (panel * product.depth + start) * width, columns, None, product.depth * width)
        else:
            right = Right(panels, columns, None, depth * width)
            corner = b.data + b_item * product.depth * product.columns + start * b.row_step + column * b.column_step
            _pack_block(Matrix(corner, b.row_step, b.column_step), depth, columns, panels)
        part = partial_sink(sink, start == 0, start + depth == product.depth)
        for row in range(first, first + rows, _ROWS_IN_CACHE):
            count = min(_ROWS_IN_CACHE, first + rows - row)
            source = a.data + a_item * product.rows * product.depth + row * a.row_step + start * a.column_step
            left = Left(source, a.row_step, count, 0, 1, depth, None)
            if blocks.copies_a:
                copy_matrix(Matrix(source, a.row_step, a.column_step), count, depth, a_copy.data, a_copy.row_step)
                left = Left(a_copy.data, a_copy.row_step, count, 0, 1, depth, None)
            multiply(
                left,
                right,
                sink_at(part, (item * product.rows + row) * product.columns + column, column),
                product.columns,
            )


@inline
def _pack_block(b: Matrix, depth: int, columns: int, panels: Out) -> None:
    width = panel_width(panels)
    band = 16 if b.column_step == 1 else depth  # a few whole rows at a time, so that memory is read in order
    for start in range(0, depth, band):
        for column in range(0, columns, width):
            source = Matrix(b.data + start * b.row_step + column * b.column_step, b.row_step, b.column_step)
            copy_matrix(
                source,
                min(band, depth - start),
                min(width, columns - column),
                panels + column * depth + start * width,
                width,
            )


def _packed(b: Matrix, product: Product) -> Matrix:
    program, width = b.data.program, panel_width(b.data.dtype)
    panels = b.data.size // (product.depth * product.columns) * ceil_div(product.columns, width)
    packed, tasks = (
        program.tensor((panels, product.depth, width), b.data.dtype),
        panels * ceil_div(product.depth, _PANEL_CHUNK),
    )
    program.step(pack_panels, tasks, b, product.depth, product.columns, packed, cycles=packed.size)
    return b._replace(data=packed)


def plan_blocks(kernel: Any, a: Matrix, b: Matrix, sink: Sink, product: Product, b_is_constant: bool) -> Recipe:
    program, dtype, copies_a = a.data.program, a.data.dtype, a.column_step != 1 and product.depth > 1
    depth = balanced(product.depth, TILE_DEPTH, 4)

    def cost(split: tuple[int, int]) -> tuple[int, float]:
        rows, columns = min(split[0], product.rows), min(split[1], product.columns)
        cycles = product_cycles(rows, product.depth, columns, dtype)
        cycles += stream_cycles(rows * product.depth * dtype.itemsize, a.data.nbytes) / 2
        cycles += stream_cycles(columns * product.depth * dtype.itemsize, b.data.nbytes) / 2
        cycles += copies_a * copy_cycles(rows, product.depth, dtype, transposing=True)
        cycles += (not b_is_constant) * copy_cycles(product.depth, columns, dtype, transposing=b.column_step != 1)
        return product.batch * ceil_div(product.rows, rows) * ceil_div(product.columns, columns), cycles

    # A block of b may outgrow the core's cache: its panels are prefetched, and a is then read fewer times.
    widest = max(TARGET.cache_bytes * 2 // (depth * dtype.itemsize), panel_width(dtype))
    splits = [
        (r, c) for r in halvings(product.rows, TILE_ROWS) for c in panel_blocks(product.columns, dtype) if c <= widest
    ]

    def emit() -> None:
        (rows, columns), cycles = best_split(splits, cost, CORES)
        blocks, pitch = Blocks(rows, depth, columns, copies_a, b_is_constant), spread_out(depth, dtype)
        a_copy = Matrix(program.scratch((_ROWS_IN_CACHE * copies_a, pitch), dtype), pitch, 1)
        scratch = program.scratch(depth * columns * (not b_is_constant), dtype)
        arguments = a, _packed(b, product) if b_is_constant else b, sink, product, blocks, a_copy, scratch
        program.step(kernel, cost((rows, columns))[0], *arguments, cycles=cycles)

    return Recipe(best_split(splits, cost, NOMINAL_CORES)[1], emit)
