"""Few rows times constant weights, each of which comes from memory and is used only briefly.

The packed panels are read as one stream, with a prefetch at a fixed distance. All rows take a piece of a panel while it
is in a near cache, and their sums wait in scratch memory.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..._core.windows import ceil_div, round_up
from ..._runtime.jit import In, Kernel, Out, Written, kernel
from ..._runtime.threads import CORES
from ..._simd import (
    CACHE_LINE,
    TARGET,
    Pointer,
    Variable,
    cases,
    either,
    fetch,
    lanes,
    load,
    loop,
    minimum,
    prefetch,
    store,
    traced,
    when,
)
from ..._simd.runs import specialised, times
from ..map.stores import Finish, finish_rows
from .blocks import packed_panels
from .copies import Matrix, write_matrix
from .costs import MOST_ADDITIONS, balanced, overlapped, product_cycles, stream_cycles
from .problems import Multiplication, Product, offsets_of
from .sinks import Sink, sink_at
from .tasks import block_at, parts, split_task
from .tile import (
    TILE_DEPTH,
    TILE_ROWS,
    TILE_VECTORS,
    UNROLL,
    Left,
    Prefetcher,
    Right,
    panel_width,
    row_tiles,
    sum_tile,
)

_MOST_ROWS = 16 * TILE_ROWS
_LEAST_BYTES = 128 << 10  # of weights; fewer wait in a cache
_LEAST_PANELS = 4  # for one row, which can otherwise be shared out by its depth
_ROW_BYTES = TILE_VECTORS * TARGET.vector_bytes  # of a panel
_SHORTEST_PIECE = (16 << 10) // _ROW_BYTES  # it and the next fit the nearest cache
_PIECE_PER_ROW = 3  # the more rows, the less often their sums should be stored
_LEAD = 4096 // _ROW_BYTES  # rows of a panel by which the prefetch is ahead, beyond the piece that several tiles share
_BURST = 2  # prefetches
_LEAST_TASKS, _USUAL_TASKS = 2, 6  # for each core


class Shares(NamedTuple):
    """The rows and columns of a task, and how much of the depth it takes at a time."""

    rows: int
    columns: int
    piece: int


class _EvenPrefetcher(Prefetcher):
    """The tiles that read a piece share out its successor among all their turns, so that memory is never idle."""

    def __init__(self, start: Pointer, tiles: int) -> None:
        self._bursts, self._cursor = parts(UNROLL * _ROW_BYTES, _BURST * CACHE_LINE * tiles), Variable(start)
        self._step = parts(UNROLL * panel_width(start), _BURST * self._bursts * tiles)

    def turns(self, count: int) -> Iterator[None]:
        for _ in loop(count):
            for _ in times(self._bursts):
                for index in range(_BURST):
                    prefetch(self._cursor.value + index * self._step, 1)
                self._cursor.value += _BURST * self._step
            yield


@traced
def _sum_panel(a: Matrix, count: int, depth: int, panel: Pointer, piece: int, sums: Pointer, y: Matrix) -> None:
    """Meanwhile, the rows of `y` are fetched."""
    width, size = panel_width(sums), lanes(sums)
    for tiles in specialised(parts(count, TILE_ROWS), (1,)):
        is_alone = isinstance(tiles, int)  # then it can use each line as soon as that arrives
        for start in loop(0, depth, piece):
            ahead = _EvenPrefetcher(panel + (start + (0 if is_alone else piece) + _LEAD) * width, tiles)
            left = Left(a.data + start, a.row_step, count, 0, 1, minimum(depth - start, piece), None)
            right = Right(panel + start * width, width, None, 0, ahead)
            for first, height in row_tiles(count):
                with when(start + piece >= depth):
                    for row in loop(first, first + height):
                        fetch(y.data + row * y.row_step, width)
                for rows in cases(height, range(1 if is_alone else (TILE_ROWS + 1) // 2, TILE_ROWS + 1)):
                    tile = sum_tile(left, first, rows, right, TILE_VECTORS, ahead)
                    for is_first in either(start == 0):
                        for index, total in enumerate(total for totals in tile for total in totals):
                            cells = sums + first * width + index * size
                            store(cells, total if is_first else load(cells) + total)


@traced
def _multiply_share(
    task: int,
    a: Matrix,
    b: Pointer,
    sink: Sink,
    product: Product,
    shares: Shares,
    sums: Pointer,
    finish: Finish[Pointer],
) -> None:
    width, step = panel_width(sums), product.columns
    item, down, across = split_task(task, parts(product.rows, shares.rows), parts(step, shares.columns))
    (top, rows), (left, columns) = block_at(down, shares.rows, product.rows), block_at(across, shares.columns, step)
    in_a, in_b = offsets_of(product, item)
    band, panels = a._replace(data=a.data + in_a + top * a.row_step), b + in_b // step * parts(step, width) * width
    for column in loop(left, left + columns, width):
        target = sink_at(sink, (item * product.rows + top) * step + column, column)
        panel, count = panels + column * product.depth, minimum(step - column, width)
        _sum_panel(band, rows, product.depth, panel, shares.piece, sums, Matrix(target.data, step, 1))
        write_matrix(Matrix(sums, width, 1), rows, count, target, (step, 1))
        finish_rows(finish, target.data, rows, step, count)


@kernel
def multiply_few_rows(
    task: int,
    a: Matrix,
    b: In,
    sink: Written[Sink],
    product: Product,
    shares: Shares,
    sums: Out,
    finish: Finish[Pointer],
) -> None:
    _multiply_share(task, a, b, sink, product, shares, sums, finish)


def has_no_few_rows(problem: Multiplication) -> str | None:
    a, b, _, (*_, rows, depth, columns), is_constant, _ = problem
    width = panel_width(a.data.dtype)
    if not is_constant or b.data.nbytes < _LEAST_BYTES or columns < width or depth > _SHORTEST_PIECE * MOST_ADDITIONS:
        return "it takes large constant weights, at least a panel wide and not extremely deep"
    if rows == 1 and (columns < _LEAST_PANELS * width or _ROW_BYTES < 2 * CACHE_LINE):
        return "one row would have too few tasks, or too few sums in flight"
    return None if rows <= _MOST_ROWS and a.column_step == 1 else "it takes few rows, which are contiguous"


def _shares(product: Product, width: int) -> Shares:
    """Rows are cut only if the cores lack panels, since the weights are then read again. The piece orders the sums."""
    batch, *_, rows, depth, columns = product
    panels = batch * ceil_div(columns, width)
    piece = balanced(depth, min(max(_PIECE_PER_ROW * rows, _SHORTEST_PIECE), TILE_DEPTH), UNROLL)
    height = round_up(ceil_div(rows, ceil_div(_LEAST_TASKS * CORES, panels)), TILE_ROWS)
    return Shares(height, balanced(columns, width * max(panels // (_USUAL_TASKS * CORES), 1), width), piece)


def emit_few_rows(problem: Multiplication, kernel: Kernel) -> None:
    a, b, sink, product, *_ = problem
    program, dtype, (batch, *_, rows, depth, columns) = a.data.program, a.data.dtype, product
    shares, finish = _shares(product, panel_width(dtype)), problem.finish()
    sums = program.scratch((shares.rows, panel_width(dtype)), dtype)
    reading = stream_cycles(depth * columns * dtype.itemsize, b.data.nbytes)
    cycles = batch * overlapped(product_cycles(rows, depth, columns, dtype), reading)
    tasks = batch * ceil_div(rows, shares.rows) * ceil_div(columns, shares.columns)
    program.step(kernel, tasks, a, packed_panels(b, product).data, sink, product, shares, sums, finish, cycles=cycles)
