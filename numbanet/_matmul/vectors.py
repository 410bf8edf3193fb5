"""A vector times a matrix. It reads each weight once, so it streams the matrix as it lies and packs nothing."""

from typing import Any

from .._core.windows import ceil_div
from .._runtime.jit import In, Out, Written, kernel
from .._runtime.threads import CORES
from .._simd import (
    Pointer,
    Variable,
    broadcast,
    fma,
    lanes,
    load,
    loop,
    minimum,
    spans,
    splat,
    store,
    sum_lanes,
    traced,
)
from .blocks import Product
from .copies import Matrix, write_matrix, zero_matrix
from .costs import balanced
from .sinks import Sink, sink_at
from .tasks import block_at, parts, split_task

_STREAMS = 8  # rows that are read side by side


@traced
def _add_rows(vector: Pointer, matrix: Matrix, depth: int, columns: int, sums: Pointer) -> None:
    zero_matrix(1, columns, sums, 0)
    whole = depth - depth % _STREAMS
    for rows, starts in (_STREAMS, loop(0, whole, _STREAMS)), (1, loop(whole, depth)):
        for first in starts:
            factors = [broadcast(vector + first + row) for row in range(rows)]
            for column, live in spans(columns, lanes(sums)):
                total = splat(0, sums)
                for row, factor in enumerate(factors):
                    total = fma(load(matrix.data + (first + row) * matrix.row_step + column, live), factor, total)
                store(sums + column, load(sums + column) + total)


@traced
def _dot_columns(vector: Pointer, matrix: Matrix, depth: int, columns: int, sums: Pointer) -> None:
    for first in loop(0, columns, _STREAMS):
        starts = [matrix.data + minimum(first + index, columns - 1) * matrix.column_step for index in range(_STREAMS)]
        totals = [Variable(splat(0, sums)) for _ in starts]
        for k, live in spans(depth, lanes(sums)):
            x = load(vector + k, live)
            for start, total in zip(starts, totals):
                total.value = fma(load(start + k, live), x, total.value)
        for index, total in enumerate(totals):
            sums[first + index] = sum_lanes(total.value)


@kernel
def multiply_vector(task: int, a: In, b: Matrix, sink: Written[Sink], product: Product, block: int, sums: Out) -> None:
    item, index = split_task(task, parts(product.columns, block))
    (first, columns), depth = block_at(index, block, product.columns), product.depth
    vector, start = a + product.pairs[2 * item] * depth, b.data + product.pairs[2 * item + 1] * depth * product.columns
    matrix = Matrix(start + first * b.column_step, b.row_step, b.column_step)
    if b.row_step == 1:
        _dot_columns(vector, matrix, depth, columns, sums)
    else:
        _add_rows(vector, matrix, depth, columns, sums)
    write_matrix(Matrix(sums, 0, 1), 1, columns, sink_at(sink, item * product.columns + first, first), (0, 1))


def emit_vector(a: Any, b: Matrix, sink: Sink, product: Product) -> None:
    # Rows stream best in long pieces, so they are cut no more than the cores need.
    piece = 64 if b.row_step == 1 else min(max(product.columns * product.batch // CORES, 128), 2048)
    block = balanced(product.columns, piece, 2 * _STREAMS)
    tasks, sums = product.batch * ceil_div(product.columns, block), a.program.scratch(block, a.dtype)
    a.program.step(
        multiply_vector,
        tasks,
        a,
        b,
        sink,
        product,
        block,
        sums,
        cycles=product.batch * product.depth * product.columns / 4,
    )
