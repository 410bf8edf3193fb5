"""The kernel of every filter: one pass over memory, with nothing padded but the lines that are in the cache.

The array is [samples, planes, rows, columns], and a tile is swept along its planes. (An image's rows are planes of
one row.) Each plane's part of the tile, a *slab*, is converted and padded as it is read into a ring in scratch memory.
*Stages* then make an output plane of the ring. Each folds a list of taps, which are offsets into scratch memory, into a
slab of its own, and the last into the result. A stencil is one stage, and a separable filter has one for each axis.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._core.casts import fill_span
from ..._runtime.jit import In, Out, kernel
from ..._simd import (
    Pointer,
    Variable,
    Vector,
    either,
    fetch,
    fma,
    lanes,
    load,
    loop,
    maximum,
    minimum,
    store,
    traced,
    when,
    where,
)
from ..._simd.runs import Place, filled, stream
from ..product.tasks import block_at, parts, split_task
from .cells import Cells

# The words of a stage in its table. Its taps follow, and their weights stand at the same places in a second table.
TAPS, TARGET, REACH, HEADER = range(4)
_REGISTERS = 8, 4  # of sums at once: enough to hide the latency of a multiply-add, then for what is left


class Extent(NamedTuple):
    """One axis. Along the columns it counts elements, of which a pixel may have several."""

    size: Any
    outputs: Any
    before: Any
    halo: Any  # how many more cells than outputs a tile reads
    tile: Any
    border: Any  # for each cell of padding, the cell that it repeats, or -1

    def source(self, position: Any) -> Any:
        is_inside = (position >= 0) & (position < self.size)
        in_border = where(position < 0, position, position - self.size) + self.before
        return where(is_inside, position, self.border[where(is_inside, 0, in_border)])

    @property
    def tiles(self) -> Any:
        return parts(self.outputs, self.tile)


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
    ahead: tuple[Any, Any]  # how far on in x and in y the next step works


class Stages(NamedTuple):
    count: Any
    table: Any
    weights: Any
    # Whether the planes are folded by `_run_along_planes` and not by the first stage. None where they never are.
    is_running: Any


def _read_line(row: Pointer, line: Pointer, left: Any, count: Any, s: Sweep, cells: Cells) -> None:
    """`line` stands at column `left`, and gets all that `count` outputs from there read."""
    columns, line = s.columns, line - left
    start, end = left - columns.before, left - columns.before + count + columns.halo
    first = maximum(left - s.lead, 0)
    for place in stream(minimum(end, columns.size) - first, line):
        store(line + first + place.start, cells.decode(place.load(row + first), line))
    for side in loop(2):
        border = columns.border + (columns.before - side * columns.size)
        for column in loop(where(side == 0, start, columns.size), where(side == 0, 0, end)):
            source = border[column]
            line[column] = where(source < 0, cells.padding(line), cells.decode(row[maximum(source, 0)], line))


def _run_along_planes(ring: Pointer, slot: Any, count: Any, s: Sweep, cells: Cells) -> None:
    """Fold the newest planes, at a cost that their number does not change, into the third slab after the ring.

    Planes come in blocks as long as the window, which is thus a suffix of one block and a prefix of the next. Nothing
    is ever taken out of a sum, so no error or NaN outlives its window. The slab after the ring holds zeros.
    """
    newest, zeros = ring + slot * s.slab, ring + (s.planes.halo + 1) * s.slab
    prefix, window = zeros + s.slab, zeros + 2 * s.slab
    earlier = where(slot == 0, zeros, prefix)
    for i in loop(0, count, lanes(ring)):
        total = cells.combine(load(earlier + i), load(newest + i))
        store(prefix + i, total)
        store(window + i, cells.combine(load(newest + s.slab + i), total))
    with when(slot == s.planes.halo):
        for back in loop(1, slot):
            suffix = newest - back * s.slab
            for i in loop(0, count, lanes(ring)):
                store(suffix + i, cells.combine(load(suffix + i), load(suffix + s.slab + i)))


def _folded(
    origin: Pointer, count: Any, stage: Any, turn: Any, s: Sweep, stages: Stages, cells: Cells
) -> Iterator[tuple[Place, Vector]]:
    """Yields `count` results of the stage at word `stage`. Its taps are moved on round the ring by `turn`."""
    ring_cells = where(turn == 0, s.scratch_cells, (s.planes.halo + 1) * s.slab)
    first, end, done = stage + HEADER, stage + HEADER + stages.table[stage + TAPS], 0
    for registers in (*_REGISTERS, 1):
        width = registers * lanes(origin)
        stop = count if registers == 1 else count - count % width
        for i in loop(done, stop, width):
            total = Variable(filled(0, origin, width))
            for tap in loop(first, end):
                offset = stages.table[tap] + turn
                values = load(origin + i + where(offset < ring_cells, offset, offset - ring_cells), width=width)
                if stages.weights is None:
                    total.value = cells.combine(total.value, values)
                else:
                    total.value = fma(values, stages.weights[tap], total.value)
            yield Place(i, width, count - i if registers == 1 else None), total.value
        done = stop


def _sweep_tile(number: Any, x: Pointer, y: Pointer, ring: Pointer, s: Sweep, stages: Stages, cells: Cells) -> None:
    axes = planes, rows, columns = s.planes, s.rows, s.columns
    sample, *indices = split_task(number, *[axis.tiles for axis in axes])
    (front, depth), (top, height), (left, width) = [block_at(i, a.tile, a.outputs) for i, a in zip(indices, axes)]
    flat, slot = (height - 1) * s.pitch + width, Variable(0)
    for step in loop(depth + planes.halo):
        plane = planes.source(front + step - planes.before)
        inputs = x + (sample * planes.size + plane) * rows.size * columns.size
        for number in loop(height + rows.halo):
            row, line = rows.source(top + number - rows.before), ring + (slot.value * s.slab + number * s.pitch)
            for is_data in either(plane | row >= 0):
                if is_data:
                    _read_line(inputs + row * columns.size, line + s.lead, left, width, s, cells)
                else:
                    fill_span(line, s.pitch, cells.padding(line))
        following = where(slot.value == planes.halo, 0, slot.value + 1)
        stage, turn = Variable(0), Variable(following * s.slab)
        if stages.is_running is not None:
            with when(stages.is_running):
                reach = rows.halo * s.pitch + s.lead - columns.before + columns.halo
                _run_along_planes(ring, slot.value, flat + reach, s, cells)
                turn.value = 0
        slot.value = following
        with when(step >= planes.halo):
            for _ in loop(stages.count - 1):
                header = stages.table + stage.value
                target = ring + header[TARGET]
                for place, total in _folded(ring, flat + header[REACH], stage.value, turn.value, s, stages, cells):
                    store(target + place.start, total)
                stage.value, turn.value = stage.value + HEADER + header[TAPS], 0
            for row in loop(height):
                line = (sample * planes.outputs + front + step - planes.halo) * rows.outputs + top + row
                results = y + (line * columns.outputs + left)
                coming = inputs + ((top + row) * columns.size + left + s.ahead[0]), results + s.ahead[1]
                for place, total in _folded(ring + row * s.pitch, width, stage.value, turn.value, s, stages, cells):
                    place.store(results, cells.encode(total, y))
                    for pointer in coming:
                        fetch(pointer + place.start, place.width)


@traced
def _sweep_tiles(task: Any, x: Pointer, y: Pointer, scratch: Pointer, s: Sweep, stages: Stages, cells: Cells) -> None:
    # Whole vectors read beyond their lines, and stale bits would be slow if they were subnormal floats.
    fill_span(scratch, s.scratch_cells, 0)
    for number in loop(task * s.per_task, minimum((task + 1) * s.per_task, s.tiles)):
        _sweep_tile(number, x, y, scratch, s, stages, cells)


@kernel
def sweep_filter(task: int, x: In, y: Out, scratch: Out, sweep: Sweep, stages: Stages, cells: Cells) -> None:
    _sweep_tiles(task, x, y, scratch, sweep, stages, cells)
