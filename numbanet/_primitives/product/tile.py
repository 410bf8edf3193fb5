"""The micro-kernel: a block of a matrix product, summed in registers.

Row r of the left matrix is `runs` runs of `depth` values; value k of run j is at data[rows(r) + runs(j) + k·step].
`rows` and `runs` are each a stride or a table of offsets, so a convolution's stride, dilation and kernel shape never
reach the inner loop. The right matrix is a panel: for each of those values, up to `panel_width` consecutive columns,
readable to the end of their last vector.

The sink says what the values are. A `Sink` takes sums of the values' own dtype. An `IntegerSink` brings a micro-kernel
for which each value is a word of four bytes.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..._runtime.jit import routine
from ..._simd import (
    CACHE_LINE,
    TARGET,
    Pointer,
    Variable,
    Vector,
    broadcast,
    cases,
    either,
    fetch,
    fma,
    lanes,
    load,
    local_array,
    loop,
    maximum,
    minimum,
    opaque,
    prefetch,
    splat,
    store,
    traced,
    where,
)
from ..._simd.dots import MultiplyAdd
from .sinks import BIAS_SHARED, AnySink, Sink, SomeSink, bias_vector, is_plain, partial_sink, sink_from, writers

TILE_ROWS, TILE_VECTORS, TILE_DEPTH = TARGET.tile_rows, TARGET.tile_vectors, TARGET.tile_depth
UNROLL = 4
_STEPS_AHEAD = 8
_LEAST_BURST = 2  # cache lines that are prefetched in a turn
# With fewer rows than this, a tile has too few sums in flight to hide the latency of a multiply-add.
_BUSY_ROWS = min(4, TILE_ROWS - 1)


class Left(NamedTuple):
    data: Any
    rows: Any
    row_count: int
    runs: Any
    run_count: int
    depth: int
    step: int | None  # None: 1


class Right(NamedTuple):
    data: Any
    columns: int
    step: int | None  # from one row of a panel to the next; None: the panel's width
    panel_step: int
    # Two `Lines` to prefetch during the product with one panel. None: what follows the panel, if its step is None.
    upcoming: Any = None


class Lines(NamedTuple):
    """The cache lines at data + offsets[i], for i < total."""

    data: Any
    offsets: Any
    total: int


@traced
def panel_width(like: Any) -> int:
    return TILE_VECTORS * lanes(like)


def offset_at(offsets: Any, index: Any) -> Any:
    return offsets[index] if isinstance(offsets, Pointer) else offsets * index


def _steps(left: Left, right: Right) -> tuple[Any, Any]:
    return 1 if left.step is None else left.step, panel_width(right.data) if right.step is None else right.step


class Prefetcher:
    """Fetches what the next product needs, a share in the first turns of each run of each tile.

    The other turns are left bare: a core whose second thread is busy has no instructions to spare.
    """

    def __init__(self, left: Left, right: Right) -> None:
        self._lists, width = right.upcoming, panel_width(right.data)
        self._line, size = CACHE_LINE // right.data.dtype.itemsize, left.run_count * left.depth * width
        self._next_panel = Variable(right.data + size)
        runs = left.run_count * ((left.row_count + TILE_ROWS - 1) // TILE_ROWS)
        wanted = sum(lines.total for lines in self._lists) if self._lists else size // self._line
        # A product of few rows has few turns, and waits for memory: it must fetch evenly, in all of them.
        self._burst = maximum(wanted // (runs * (left.depth // UNROLL + 1)) + 1, _LEAST_BURST)
        self._burst = minimum(self._burst, UNROLL * TILE_VECTORS)
        if self._lists:
            self._shares = [lines.total // (runs * self._burst) for lines in self._lists]
            self._cursors = [Variable(lines.offsets) for lines in self._lists]
        else:
            self._shares = [wanted // (runs * self._burst) + 1] if right.step is None else []

    def turns(self, count: Any) -> Iterator[None]:
        """Loop `count` times. The body is traced once with each kind of prefetch, and once with none."""
        for index, share in enumerate(self._shares):
            for _ in loop(minimum(share, count)):
                if self._lists:
                    for line in loop(self._burst):
                        prefetch(self._lists[index].data + self._cursors[index].value[line])
                    self._cursors[index].value += self._burst
                else:
                    for _ in loop(self._burst):
                        prefetch(self._next_panel.value)
                        self._next_panel.value += self._line
                yield
            count -= minimum(share, count)
        for _ in loop(count):
            yield


class _SinkPrefetcher:
    """Fetches the next tile's rows of a sink, one in a turn: all at once, they would hold up the panel's loads."""

    def __init__(self, sink: Sink, sink_rows: Any, then: Prefetcher) -> None:
        self._sink, self._sink_rows, self._then, self._row = sink, sink_rows, then, Variable(0)
        self.end: Any = 0

    def _fetch_rows(self, count: Any) -> Iterator[None]:
        width = panel_width(self._sink.data)
        for _ in loop(count):
            # By a row's last cell: an unaligned row shares its first line with the previous panel.
            offset = (
                offset_at(self._sink_rows, self._row.value)
                + min(width, CACHE_LINE // self._sink.data.dtype.itemsize)
                - 1
            )
            for cells in self._sink.data, self._sink.addend:
                fetch(cells + offset, width, 1)
            self._row.value += 1
            yield

    def catch_up(self, end: Any) -> None:
        for _ in self._fetch_rows(end - self._row.value):
            pass

    def turns(self, count: Any) -> Iterator[None]:
        own = minimum(self.end - self._row.value, count)
        yield from self._fetch_rows(own)
        yield from self._then.turns(count - own)


class Arithmetic(NamedTuple):
    """What a tile's sums start from, vector by vector, and the multiply-adds that make one step of them."""

    initial: Sequence[Vector]
    parts: Sequence[MultiplyAdd]


def sum_tile(
    left: Left,
    first: Any,
    rows: int,
    right: Right,
    vectors: int,
    ahead: Prefetcher | _SinkPrefetcher,
    arithmetic: Arithmetic | None = None,
) -> list[list[Vector]]:
    step, panel_step = _steps(left, right)
    initial, parts = arithmetic or Arithmetic([splat(0, left.data)] * vectors, [fma])
    sums = [[Variable(start) for start in initial[:vectors]] for _ in range(rows)]
    starts = [opaque(left.data + offset_at(left.rows, first + row)) for row in range(rows)]
    panel, position, further = Variable(right.data), Variable(0), starts[-1] + _STEPS_AHEAD * step

    def add_products() -> None:
        weights = [load(panel.value + vector * lanes(left.data)) for vector in range(vectors)]
        if left.step is not None:  # each value is on another cache line, too far on for the CPU to guess
            prefetch(further + position.value, 1)
        for multiply_add in parts:
            for start, row_sums in zip(starts, sums):
                value = broadcast(start + position.value)
                for weight, total in zip(weights, row_sums):
                    total.value = multiply_add(value, weight, total.value)
        panel.value += panel_step
        position.value = position.value + step if left.step is None else opaque(position.value + step)

    is_unrolled = vectors == TILE_VECTORS and (rows >= _BUSY_ROWS or bool(right.upcoming))
    for run in loop(left.run_count):
        position.value = opaque(offset_at(left.runs, run))
        for _ in ahead.turns(left.depth // UNROLL) if is_unrolled else ():
            for _ in range(UNROLL):
                add_products()
            position.value = opaque(position.value)
        for _ in loop(left.depth % UNROLL if is_unrolled else left.depth):
            add_products()
    return [[total.value for total in row_sums] for row_sums in sums]


def row_tiles(count: Any) -> Iterator[tuple[Any, Any]]:
    """(first row, rows) of each tile. The last few share their rows out, so that none is left with too few."""
    first, tiles = Variable(0), (count + TILE_ROWS - 1) // TILE_ROWS
    for index in loop(tiles):
        spare = count - first.value - _BUSY_ROWS * (tiles - index - 1)
        rows = where(index == tiles - 1, spare, minimum(where(spare > _BUSY_ROWS, spare, _BUSY_ROWS), TILE_ROWS))
        yield first.value, rows
        first.value += rows


def tile_shapes(rows: Any, right: Right) -> Iterator[tuple[int, int]]:
    vectors = (right.columns + lanes(right.data) - 1) // lanes(right.data)
    for shape in cases((rows - 1) * TILE_VECTORS + vectors - 1, range(TILE_ROWS * TILE_VECTORS)):
        yield shape // TILE_VECTORS + 1, shape % TILE_VECTORS + 1


@traced
def multiply_into(left: Left, right: Right, product: Pointer, row_step: int, kept: Pointer | None = None) -> None:
    """The product with one panel, stored in whole vectors. Each column's old cells are added, times its `kept`."""
    ahead, size = Prefetcher(left, right), lanes(product)
    for first, count in row_tiles(left.row_count):
        for rows, vectors in tile_shapes(count, right):
            tile, columns = sum_tile(left, first, rows, right, vectors, ahead), range(0, vectors * size, size)
            factors = {column: load(kept + column) for column in columns} if kept else {}
            for row, sums in enumerate(tile):
                cells = product + (first + row) * row_step
                for column, total in zip(columns, sums):
                    store(cells + column, fma(load(cells + column), factors[column], total) if kept else total)


@traced
def _multiply_panel(left: Left, right: Right, sink: AnySink, sink_rows: Any) -> None:
    if not isinstance(sink, Sink):
        sink.micro_kernel(left, right, sink, sink_rows)
        return
    width, size, ahead = panel_width(sink.data), lanes(sink.data), Prefetcher(left, right)
    spilled, plain = local_array(sink.data.dtype, TILE_ROWS * width), is_plain(sink)
    sink_ahead = _SinkPrefetcher(sink, sink_rows, ahead)
    for first, count in row_tiles(left.row_count):
        sink_ahead.end = minimum(first + count + TILE_ROWS, left.row_count)
        for is_whole in either((count == TILE_ROWS) & (right.columns == width)):
            sink_ahead.catch_up(first + count if is_whole else sink_ahead.end)
            if is_whole:
                tile = sum_tile(left, first, TILE_ROWS, right, TILE_VECTORS, sink_ahead)
                _write_whole_tile(tile, sink, [offset_at(sink_rows, first + r) for r in range(TILE_ROWS)], first, plain)
                continue
            for rows, vectors in tile_shapes(count, right):
                for row, sums in enumerate(sum_tile(left, first, rows, right, vectors, ahead)):
                    for vector, total in enumerate(sums):
                        store(spilled + row * width + vector * size, total)
            for write in writers(sink):
                for column in loop(0, right.columns, size):
                    for is_full in either(right.columns - column >= size):
                        live = None if is_full else right.columns - column
                        for row in loop(count):
                            bias = bias_vector(sink, column, first + row, live)
                            write(
                                offset_at(sink_rows, first + row) + column,
                                load(spilled + row * width + column),
                                bias,
                                live,
                            )


def _write_whole_tile(tile: list[list[Vector]], sink: Sink, offsets: list[Any], first: Any, plain: Any) -> None:
    columns = range(0, panel_width(sink.data), lanes(sink.data))
    for is_bare in either(plain):
        if is_bare:
            for offset, sums in zip(offsets, tile):
                for column, total in zip(columns, sums):
                    store(sink.data + offset + column, total)
            continue
        for by_row in either(sink.bias_kind == BIAS_SHARED):
            biases = [] if by_row else [bias_vector(sink, column, 0) for column in columns]
            for write in writers(sink):
                for row, (offset, sums) in enumerate(zip(offsets, tile)):
                    for vector, (column, total) in enumerate(zip(columns, sums)):
                        write(offset + column, total, broadcast(sink.bias + first + row) if by_row else biases[vector])


@routine
def multiply_panel(left: Left, right: Right, sink: AnySink, sink_rows: Any) -> None:
    _multiply_panel(left, right, sink, sink_rows)


def longest_pass(sink: AnySink) -> int:
    """The depth that is summed before a store. Integers are stored once, since they may then have only 8 bits."""
    return TILE_DEPTH if isinstance(sink, Sink) else 1 << 30


@traced
def multiply(left: Left, right: Right, sink: SomeSink, sink_rows: Any) -> None:
    """The whole product, a panel at a time and in passes over the depth that keep the panel in cache.

    Row r goes to `sink` at sink_rows(r), a stride or a table. No dimension may be empty.
    """
    width, (step, panel_step), longest = panel_width(sink.data), _steps(left, right), longest_pass(sink)
    pieces = (left.depth + longest - 1) // longest
    piece = ((left.depth + pieces - 1) // pieces + UNROLL - 1) // UNROLL * UNROLL
    together = where(pieces > 1, 1, longest // left.depth)
    for panel in loop((right.columns + width - 1) // width):
        column = panel * width
        target = sink_from(sink, column, 0, column)
        for run in loop(0, left.run_count, together):
            runs = minimum(left.run_count - run, together)
            if isinstance(left.runs, Pointer):
                part = left._replace(runs=left.runs + run, run_count=runs)
            else:
                part = left._replace(data=left.data + run * left.runs, run_count=runs)
            for start in loop(0, left.depth, piece):
                depth = minimum(left.depth - start, piece)
                rows = right.data + panel * right.panel_step + (run * left.depth + start) * panel_step
                is_last = (run + runs == left.run_count) & (start + depth == left.depth)
                multiply_panel(
                    part._replace(data=part.data + start * step, depth=depth),
                    right._replace(data=rows, columns=minimum(right.columns - column, width)),
                    partial_sink(target, (run == 0) & (start == 0), is_last),
                    sink_rows,
                )
