"""A strip is a matrix in scratch memory with a column for each of up to 64 queries.

With the queries in the lanes, a softmax needs no sums across a vector, and k and v are the left sides of the products,
which are read where they lie. Only the queries and the results are transposed, once.
"""

from collections.abc import Iterator

import numpy as np

from ..._core.tensors import Tensor
from ..._core.windows import round_up
from ..._primitives.product.copies import Matrix, cache_lines, copy_matrix, spread_out
from ..._primitives.product.tasks import parts
from ..._primitives.product.tile import TILE_VECTORS, Left, Lines, Right, multiply_into, panel_width
from ..._runtime.jit import routine
from ..._simd import (
    Pointer,
    Variable,
    any_lane,
    broadcast,
    cases,
    either,
    fma,
    isnan,
    lanes,
    load,
    local_array,
    loop,
    minimum,
    prefetch,
    spans,
    splat,
    store,
    traced,
    transpose,
    when,
    where,
)

STRIP = 64


def pitch_of(like: Pointer | np.dtype) -> int:
    """From a row of a strip to the next. A panel that is only a part of each row must not crowd a few cache sets."""
    return STRIP if panel_width(like) == STRIP else spread_out(STRIP, getattr(like, "dtype", like))


def new_strip(like: Tensor, rows: int) -> Tensor:
    return like.program.scratch((round_up(rows, lanes(like.dtype)), pitch_of(like.dtype)), like.dtype)


def per_query(like: Pointer, value: float) -> Pointer:
    row = local_array(like.dtype, STRIP)
    for column in range(0, STRIP, lanes(like)):
        store(row + column, value)
    return row


def panels(queries: int, like: Pointer) -> Iterator[list[int]]:
    """The columns of each panel's vectors, which are worked on side by side."""
    width, size = panel_width(like), lanes(like)
    for first in loop(0, queries, width):
        for count in cases(parts(minimum(queries - first, width), size), range(1, TILE_VECTORS + 1)):
            yield [first + vector * size for vector in range(count)]


def lines_of(like: Tensor, rows: int, row_step: int, columns: int) -> Lines:
    return cache_lines(Matrix(like, row_step, 1), rows, columns)


def lines_at(start: Pointer, lines: Lines, is_wanted: bool = True) -> Lines:
    return Lines(start, lines.offsets, where(is_wanted, lines.total, 0))


def left_rows(data: Pointer, row_step: int, rows: int, depth: int) -> Left:
    return Left(data, row_step, rows, 0, 1, depth, None)


def left_columns(data: Pointer, row_step: int, rows: int, depth: int) -> Left:
    """The transpose of such rows."""
    return Left(data, 1, depth, 0, 1, rows, row_step)


@traced
def _multiply_strip(
    left: Left, strip: Pointer, columns: int, product: Pointer, kept: Pointer | None, upcoming: tuple[Lines, Lines]
) -> None:
    width, pitch = panel_width(strip), pitch_of(strip)
    shares = [lines.total // parts(columns, width) for lines in upcoming]
    for first in loop(0, where(left.row_count > 0, columns, 0), width):
        ahead = [Lines(x.data, x.offsets + first // width * share, share) for x, share in zip(upcoming, shares)]
        with when(columns - first <= width - lanes(strip)):  # a narrower tile prefetches nothing itself
            for lines in ahead:
                for line in loop(lines.total):
                    prefetch(lines.data + lines.offsets[line], 1)
        right = Right(strip + first, minimum(columns - first, width), pitch, 0, ahead)
        multiply_into(left, right, product + first, pitch, kept and kept + first)


@routine
def multiply_strip(
    left: Left, strip: Pointer, columns: int, product: Pointer, kept: Pointer | None, upcoming: tuple[Lines, Lines]
) -> None:
    """product = left @ strip, plus its old cells times each column's `kept`."""
    _multiply_strip(left, strip, columns, product, kept, upcoming)


def has_nonfinite(rows: Pointer, row_step: int, count: int, depth: int, matters: bool) -> bool:
    """Whether some cell is NaN or infinite. Unless that `matters`, none is read."""
    zeros = [Variable(splat(0, rows)) for _ in range(4)]
    for first in loop(0, where(matters, count, 0), len(zeros)):
        for column, live in spans(depth, lanes(rows)):
            for index, zero in enumerate(zeros):
                zero.value = fma(
                    load(rows + minimum(first + index, count - 1) * row_step + column, live), 0, zero.value
                )
    return any_lane(isnan(sum(zero.value for zero in zeros)))


def multiply_weights(
    left: Left,
    strip: Pointer,
    columns: int,
    product: Pointer,
    kept: Pointer,
    upcoming: tuple[Lines, Lines],
    is_wary: bool,
) -> None:
    """`multiply_strip`, with weights in the strip if `left` is transposed, and else in `left`.

    If `is_wary`, a weight of 0 adds nothing even to NaN or infinity, so that a hidden key may hold anything.
    """
    pitch = pitch_of(strip)
    for wary in either(is_wary):
        if not wary:
            multiply_strip(left, strip, columns, product, kept, upcoming)
            continue
        for row in loop(left.row_count):
            for column in loop(0, columns, lanes(strip)):
                cells, total = product + row * pitch + column, Variable(splat(0, strip))
                for index in loop(left.depth):
                    a = broadcast(left.data + row * left.rows + index * (1 if left.step is None else left.step))
                    b = load(strip + index * pitch + column)
                    total.value = where((a if left.step is None else b) == 0, total.value, fma(a, b, total.value))
                store(cells, fma(load(cells), load(kept + column), total.value))


def pack_strip(rows: Pointer, row_step: int, queries: int, depth: int, strip: Pointer, scale: float | None) -> None:
    pitch = pitch_of(strip)
    copy_matrix(Matrix(rows, 1, row_step), depth, queries, strip, pitch)
    if scale is not None:
        for row in loop(depth):
            for column in loop(0, queries, lanes(strip)):
                store(strip + row * pitch + column, load(strip + row * pitch + column) * scale)


@traced
def _unpack_strip(strip: Pointer, factors: Pointer, queries: int, depth: int, rows: Pointer, row_step: int) -> None:
    size, pitch = lanes(strip), pitch_of(strip)
    for first in loop(0, queries, size):
        factor = load(factors + first)
        for column, live in spans(depth, size):
            square = [load(strip + (column + index) * pitch + first) * factor for index in range(size)]
            for index, vector in enumerate(transpose(square)):
                with when(first + index < queries):
                    store(rows + (first + index) * row_step + column, vector, live)


@routine
def unpack_strip(strip: Pointer, factors: Pointer, queries: int, depth: int, rows: Pointer, row_step: int) -> None:
    """Write each query's column, times its factor, as a row."""
    _unpack_strip(strip, factors, queries, depth, rows, row_step)
