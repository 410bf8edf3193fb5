"""The micro-kernels for words. Their sums wrap around, so they are right whenever the end result fits in int32.

With zero points p and q:  Σ (a - p)·(b - q)  =  Σ a·b  -  p·Σ (b - q)  -  q·Σ a.  A panel's header holds Σ (b - q).
"""

import numpy as np

from ...._simd import (
    Pointer,
    Variable,
    Vector,
    convert,
    either,
    lanes,
    load,
    loop,
    minimum,
    reinterpret,
    spans,
    splat,
    store,
    sum_lanes,
    when,
)
from ...._simd.dots import BYTE_PRODUCTS, INT32, UINT8, add_short_products
from ..sinks import IntegerSink
from ..tile import (
    TILE_ROWS,
    TILE_VECTORS,
    Arithmetic,
    Left,
    Prefetcher,
    Right,
    offset_at,
    panel_width,
    row_tiles,
    sum_tile,
    tile_shapes,
)
from .stores import TileStore
from .words import FLAGS_ROW, HAS_LARGE_PAIRS, HAS_ZERO_POINTS, HEADER_ROWS, SUMS_ROW, WORD, ZEROS_ROW

_WIDTH, _LANES = panel_width(WORD), lanes(WORD)


def left_zero_point(sink: IntegerSink) -> Vector:
    return convert(convert(sink.zero_point[0] ^ sink.flip, BYTE_PRODUCTS.left), INT32)


def _header_row(right: Right, row: int) -> Pointer:
    return reinterpret(right.data, INT32) + (row - HEADER_ROWS) * _WIDTH


def _sum_of_row(left: Left, row: int) -> Vector:
    total, ones = Variable(splat(0, INT32)), splat(1, UINT8)
    for run in loop(left.run_count):
        start = left.data + offset_at(left.rows, row) + offset_at(left.runs, run)
        for word, live in spans(left.depth, _LANES):
            for multiply_add in BYTE_PRODUCTS.parts:
                total.value = multiply_add(load(start + word, live), ones, total.value)
    return sum_lanes(total.value)


def _without_blank_runs(left: Left, right: Right, sink: IntegerSink, first: int, rows: int) -> tuple[Left, Right]:
    if sink.blank_rows is None:
        return left, right
    leading, trailing = sink.blank_rows
    before, after = (
        convert(is_blank, np.int64) for is_blank in (first + rows <= leading, first + trailing >= left.row_count)
    )
    rest = left._replace(runs=left.runs + before, run_count=left.run_count - before - after)
    return rest, right._replace(data=right.data + before * left.depth * _WIDTH)


def multiply_words(left: Left, right: Right, sink: IntegerSink, sink_rows: Pointer | int) -> None:
    flags, zero_point = _header_row(right, FLAGS_ROW), left_zero_point(sink)
    ahead, out = Prefetcher(left, right), TileStore(sink, sink_rows, right.columns)
    initial = [load(_header_row(right, SUMS_ROW) + column) * -zero_point for column in range(0, _WIDTH, _LANES)]
    for first, count in row_tiles(left.row_count):
        runs, panel = _without_blank_runs(left, right, sink, first, count)
        is_whole = (count == TILE_ROWS) & (right.columns > _WIDTH - _LANES)
        for is_fast in either(bool(BYTE_PRODUCTS.for_small_pairs) and is_whole & (flags[HAS_LARGE_PAIRS] == 0)):
            arithmetic = Arithmetic(initial, BYTE_PRODUCTS.for_small_pairs if is_fast else BYTE_PRODUCTS.parts)
            for rows, vectors in [(TILE_ROWS, TILE_VECTORS)] if is_fast else tile_shapes(count, right):
                for row, sums in enumerate(sum_tile(runs, first, rows, panel, vectors, ahead, arithmetic)):
                    for vector, total in enumerate(sums):
                        store(out.sums + row * _WIDTH + vector * _LANES, total)
        with when(flags[HAS_ZERO_POINTS]):
            for row in loop(count):
                cells, total = out.sums + row * _WIDTH, _sum_of_row(left, first + row)
                for column in loop(0, right.columns, _LANES):
                    store(cells + column, load(cells + column) - load(_header_row(right, ZEROS_ROW) + column) * total)
        out.write(first, count)


def multiply_channels(left: Left, right: Right, sink: IntegerSink, sink_rows: Pointer | int) -> None:
    """For depthwise layers: a run is a tap, of which column c of the result sees only byte c."""
    out, data = TileStore(sink, sink_rows, right.columns), reinterpret(left.data, UINT8) + sink.column
    to_unsigned = 0x80 * (BYTE_PRODUCTS.left != UINT8)
    zero_point = left_zero_point(sink) + to_unsigned
    for first in loop(0, left.row_count, TILE_ROWS):
        rows = [minimum(first + row, left.row_count - 1) for row in range(TILE_ROWS)]
        starts = [data + offset_at(left.rows, row) * WORD.itemsize for row in rows]
        for column, live in spans(right.columns, _LANES):
            zeros = load(_header_row(right, ZEROS_ROW) + column)
            sums = [Variable(load(_header_row(right, SUMS_ROW) + column) * -zero_point) for _ in rows]
            for tap in loop(left.run_count):
                words = load(reinterpret(right.data, INT32) + tap * _WIDTH + column)
                weights, place = (words << 24 >> 24) - zeros, offset_at(left.runs, tap) * WORD.itemsize + column
                for start, total in zip(starts, sums):
                    cells = convert(load(start + place, live, 0, _LANES) ^ to_unsigned, INT32)
                    total.value = add_short_products(cells, weights, total.value)
            for row, total in enumerate(sums):
                store(out.sums + row * _WIDTH + column, total.value)
        out.write(first, minimum(left.row_count - first, TILE_ROWS))
