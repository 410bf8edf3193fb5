"""The kernel of every filter: one pass over memory, with nothing padded but the lines that are in the cache.

The array is [samples, planes, rows, columns], and a tile is swept along its planes. (An image's rows are planes of
one row.) Each plane's part of the tile, a *slab*, is converted and padded as it is read into a ring in scratch memory.
*Stages* then make an output plane of the ring. Each folds a list of taps, which are offsets into scratch memory, into a
slab of its own, and the last into the result. A stencil is one stage, and a separable filter has one for each axis.
A long window along the planes is folded before the stages: abreast if it has weights, and otherwise running.
"""

from typing import Any, NamedTuple

from ..._core.casts import fill_span
from ..._runtime.jit import In, Out, Written, kernel
from ..._simd import (
    CACHE_LINE,
    Pointer,
    Variable,
    address_of,
    either,
    fetch,
    loop,
    minimum,
    result_of,
    store,
    traced,
    when,
    where,
)
from ..product.tasks import block_at, split_task
from .cells import Cells
from .slabs import (
    ABREAST,
    HEADER,
    REACH,
    TAPS,
    TARGET_SLAB,
    Extent,
    Taps,
    fold_abreast,
    fold_running,
    folded,
    read_line,
)


class Sweep(NamedTuple):
    planes: Extent
    rows: Extent
    columns: Extent
    tiles: Any
    per_task: Any
    lead: Any  # cells of a line before the tile's first column: its padding, and more to align it
    pitch: Any
    slab: Any
    scratch_cells: Any
    steps: tuple[Any, Any]  # in x and in y, to what is worked on next
    skips_cache: Any


class Stages(NamedTuple):
    count: Any
    taps: Taps
    abreast: Taps | None = None
    is_running: Any = None  # None where it never is


class Scratch(NamedTuple):
    slabs: Any
    taps: Any  # of the first loop over the ring, where they stand now


class Tile(NamedTuple):
    sample: Any
    front: Any
    depth: Any
    top: Any
    height: Any
    left: Any
    width: Any

    def span(self, s: Sweep) -> Any:
        """The cells of a slab from its first output to its last."""
        return (self.height - 1) * s.pitch + self.width

    def row_of_x(self, x: Pointer, plane: Any, row: Any, s: Sweep) -> Pointer:
        return x + ((self.sample * s.planes.size + plane) * s.rows.size + row) * s.columns.size

    def start_in_y(self, y: Pointer, plane: Any, s: Sweep) -> Pointer:
        row = (self.sample * s.planes.outputs + self.front + plane) * s.rows.outputs + self.top
        return y + (row * s.columns.outputs + self.left)


def _read_slab(x: Pointer, slab: Pointer, plane: Any, tile: Tile, s: Sweep, cells: Cells) -> None:
    for number in loop(tile.height + s.rows.halo):
        row, line = s.rows.source(tile.top + number - s.rows.before), slab + number * s.pitch
        for is_data in either(plane | row >= 0):
            if is_data:
                read_line(tile.row_of_x(x, plane, row, s), line, tile.left, tile.width, s.lead, s.columns, cells)
            else:
                fill_span(line, s.pitch, cells.padding(line))


def _write_line(origin: Pointer, line: Pointer, count: Any, taps: Taps, fetches: Any, s: Sweep, cells: Cells) -> None:
    """The last stage. Only whole cache lines can go past the cache, so then the first part ends where one begins."""
    head = where(s.skips_cache, minimum(-address_of(line) % CACHE_LINE // line.dtype.itemsize, count), 0)
    for part in loop(head == 0, 2):
        start, end = where(part == 0, 0, head), where(part == 0, head, count)
        target = result_of(line + start, s.skips_cache, in_registers=True, fetches=False)
        for place, total in folded(origin + start, end - start, taps, cells):
            place.store(target, cells.encode(total, line))
            for is_wanted, pointer in fetches:
                with when(is_wanted):
                    fetch(pointer + place.start, place.width)


def _run_stages(
    ring: Pointer,
    first: tuple[Pointer, Pointer],
    y: Pointer,
    x: Pointer,
    tile: Tile,
    s: Sweep,
    stages: Stages,
    cells: Cells,
) -> None:
    """`first` has the first stage's origin and table. To keep memory busy, the first loop over a plane fetches `x`."""
    (origin, table), word = map(Variable, first), Variable(0)
    is_first = Variable(stages.abreast is None and (stages.is_running is None or ~stages.is_running))
    for _ in loop(stages.count - 1):
        taps = stages.taps.at(word.value)._replace(table=table.value)
        target, count = ring + taps.table[TARGET_SLAB], tile.span(s) + taps.table[REACH]
        for place, total in folded(origin.value, count, taps, cells):
            store(target + place.start, total)
            with when(is_first.value):
                fetch(x + place.start, place.width)
        word.value += HEADER + taps.table[TAPS]
        origin.value, table.value, is_first.value = ring, stages.taps.table + word.value, False
    taps = stages.taps.at(word.value)._replace(table=table.value)
    for row in loop(tile.height):
        line = y + row * s.columns.outputs
        fetches = (is_first.value, x + row * s.columns.size), (~s.skips_cache, line + s.steps[1])
        _write_line(origin.value + row * s.pitch, line, tile.width, taps, fetches, s, cells)


def _sweep_tile(tile: Tile, x: Pointer, y: Pointer, scratch: Scratch, s: Sweep, stages: Stages, cells: Cells) -> None:
    ring, planes, at_once = scratch.slabs, s.planes, 1 if stages.abreast is None else ABREAST
    slots, read, slot, oldest = planes.halo + at_once, Variable(0), Variable(0), Variable(0)
    is_running = False if stages.is_running is None else stages.is_running
    last_read = Variable(x)
    for first in loop(0, tile.depth, at_once):
        count = minimum(tile.depth - first, at_once)
        for number in loop(read.value, first + count + planes.halo):
            plane = planes.source(tile.front + number - planes.before)
            _read_slab(x, ring + slot.value * s.slab, plane, tile, s, cells)
            last_read.value = tile.row_of_x(x, plane, tile.top, s) + tile.left
            if stages.is_running is not None:
                with when(is_running):
                    reach = s.rows.halo * s.pitch + s.lead - s.columns.before + s.columns.halo
                    fold_running(
                        ring, s.slab, tile.span(s) + reach, slot.value, slots, cells, last_read.value + s.steps[0]
                    )
            read.value, slot.value = number + 1, where(slot.value + 1 == slots, 0, slot.value + 1)
        coming, turn = last_read.value + s.steps[0], where(is_running, 0, oldest.value * s.slab)
        if stages.abreast is None:
            table = stages.taps.turned(scratch.taps, turn, where(is_running, s.scratch_cells, slots * s.slab)).table
        else:
            table, taps = stages.taps.table, stages.abreast.turned(scratch.taps, turn, slots * s.slab)
            targets = [ring + (slots + plane) * s.slab for plane in range(ABREAST)]
            fetched = [coming + plane * s.steps[0] for plane in range(ABREAST)]
            fold_abreast(ring, targets, tile.span(s) + taps.table[REACH], taps, cells, fetched)
        for plane in loop(count):
            results = tile.start_in_y(y, first + plane, s)
            _run_stages(ring, (ring + plane * s.slab, table), results, coming, tile, s, stages, cells)
        oldest.value = where(oldest.value + at_once < slots, oldest.value + at_once, oldest.value + at_once - slots)


@traced
def _sweep_tiles(task: Any, x: Pointer, y: Pointer, scratch: Scratch, s: Sweep, stages: Stages, cells: Cells) -> None:
    # Whole vectors read beyond their lines, and stale bits would be slow if they were subnormal floats.
    fill_span(scratch.slabs, s.scratch_cells, 0)
    axes = s.planes, s.rows, s.columns
    for number in loop(task * s.per_task, minimum((task + 1) * s.per_task, s.tiles)):
        sample, *indices = split_task(number, *[axis.tiles for axis in axes])
        tile = Tile(sample, *[part for i, axis in zip(indices, axes) for part in block_at(i, axis.tile, axis.outputs)])
        _sweep_tile(tile, x, y, scratch, s, stages, cells)


@kernel
def sweep_filter(
    task: int, x: In, y: Out, scratch: Written[Scratch], sweep: Sweep, stages: Stages, cells: Cells
) -> None:
    _sweep_tiles(task, x, y, scratch, sweep, stages, cells)
