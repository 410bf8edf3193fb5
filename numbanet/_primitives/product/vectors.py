"""A vector times a matrix. It reads each weight once, so it streams the matrix as it lies and packs nothing."""

from typing import Any

import numpy as np

from ..._core.windows import ceil_div, round_up
from ..._runtime.jit import In, Out, Written, kernel
from ..._runtime.threads import CORES
from ..._simd import (
    Pointer,
    Variable,
    Vector,
    fma,
    lanes,
    load,
    loop,
    minimum,
    opaque,
    shuffle,
    spans,
    splat,
    store,
    traced,
)
from ..._simd.runs import fetch_ahead
from ..map.walks import Loop
from .copies import Matrix, corner, write_matrix, zero_matrix
from .costs import balanced
from .problems import Product, offsets_of, product_over
from .sinks import Sink, plain_sink, sink_at
from .tasks import block_at, parts, split_task

DOTS, _STREAMS = 8, 4  # columns, and rows, that are read side by side
_MOST_PIECES, _PIECE_CELLS, _PIECE_ROWS = 16, 1 << 17, 64


@traced
def _add_rows(vector: Pointer, matrix: Matrix, depth: int, columns: int, sums: Pointer) -> None:
    """The streams lie far apart, so that each runs on from row to row and the CPU keeps track of it."""
    zero_matrix(1, columns, sums, 0)
    gap, width = depth // _STREAMS, 2 * lanes(sums)
    for streams, starts in (_STREAMS, loop(gap)), (1, loop(_STREAMS * gap, depth)):
        for first in starts:
            rows = [first + stream * gap for stream in range(streams)]
            terms = [(opaque(matrix.data + row * matrix.row_step), vector[row]) for row in rows]
            for column, live in spans(columns, width):
                total = load(sums + column, width=width)
                for cells, factor in terms:
                    total = fma(load(cells + column, live, 0, width), factor, total)
                store(sums + column, total)


def sum_each(vectors: list[Vector]) -> Vector:
    """The sum of each vector's lanes, as a vector of as many."""
    count = len(vectors)
    if count > vectors[0].lanes:
        return shuffle(sum_each(vectors[: count // 2]), sum_each(vectors[count // 2 :]), range(count))
    while len(vectors) > 1 or vectors[0].lanes > count:
        pairs, size = list(zip(vectors[::2], vectors[1::2] or vectors)), vectors[0].lanes * min(len(vectors), 2)
        vectors = [shuffle(*pair, range(0, size, 2)) + shuffle(*pair, range(1, size, 2)) for pair in pairs]
    return vectors[0]


@traced
def dot_products(
    a: Pointer, a_step: int | None, b: Pointer, b_step: int, count: int, depth: int, sums: Pointer
) -> None:
    """Of `count` pairs of rows; without `a_step`, all have the same row of a. Whole groups of DOTS are stored."""
    for first in loop(0, count, DOTS):
        numbers = [minimum(first + index, count - 1) for index in range(DOTS)]
        pairs = [(a if a_step is None else a + number * a_step, b + number * b_step) for number in numbers]
        totals = [Variable(splat(0, sums)) for _ in pairs]
        for k, live in spans(depth, lanes(sums)):
            for (left, right), total in zip(pairs, totals):
                for row in () if a_step is None else (left, right):  # the CPU does not follow many short rows
                    fetch_ahead(row + k, lanes(sums), 2)
                total.value = fma(load(left + k, live), load(right + k, live), total.value)
        store(sums + first, sum_each([total.value for total in totals]))


@kernel
def multiply_vector(
    task: int, a: In, b: Matrix, sink: Written[Sink], product: Product, piece: int, block: int, sums: Out
) -> None:
    """A task takes `piece` rows of `block` columns. Each piece has a row of its own in the result."""
    pieces = parts(product.depth, piece)
    item, number, index = split_task(task, pieces, parts(product.columns, block))
    (top, depth), (first, columns) = block_at(number, piece, product.depth), block_at(index, block, product.columns)
    in_a, in_b = offsets_of(product, item)
    vector, matrix = a + in_a + top, corner(b, in_b, top, first)
    if b.row_step == 1:
        dot_products(vector, None, matrix.data, matrix.column_step, columns, depth, sums)
    else:
        _add_rows(vector, matrix, depth, columns, sums)
    target = sink_at(sink, (item * pieces + number) * product.columns + first, first)
    write_matrix(Matrix(sums, 0, 1), 1, columns, target, (0, 1))


def _emit_pieces(a: Any, b: Matrix, sink: Sink, product: Product, piece: int) -> None:
    program, results = a.program, product.batch * ceil_div(product.depth, piece)
    # Rows stream best whole, so they are cut no more than the cores need.
    longest = 64 if b.row_step == 1 else min(max(product.columns * results // CORES, 128), 4096)
    block = balanced(product.columns, longest, 2 * DOTS)
    sums = program.scratch(round_up(block, 2 * lanes(a.dtype)), a.dtype)
    tasks, cycles = results * ceil_div(product.columns, block), product.batch * product.depth * product.columns / 4
    program.step(multiply_vector, tasks, a, b, sink, product, piece, block, sums, cycles=cycles)


def emit_vector(a: Any, b: Matrix, sink: Sink, product: Product) -> None:
    """Threads share out the rows of a large matrix, in pieces that follow from its shape alone."""
    program, batch, depth, columns = a.program, product.batch, product.depth, product.columns
    most = min(_MOST_PIECES // batch, depth * columns // _PIECE_CELLS, depth // _PIECE_ROWS)
    if b.row_step == 1 or most < 2:
        _emit_pieces(a, b, sink, product, depth)
        return
    piece = ceil_div(depth, 1 << most.bit_length() - 1)
    pieces = ceil_div(depth, piece)
    partial = program.tensor((batch, pieces, columns), a.dtype)
    _emit_pieces(a, b, plain_sink(partial), product, piece)
    sums = product_over(program, [Loop(batch, (0, pieces * columns))], 1, pieces, columns)
    _emit_pieces(program.constant(np.ones(pieces), a.dtype), Matrix(partial, columns, 1), sink, sums, pieces)
