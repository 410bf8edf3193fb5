"""The loops of a sweep, each over one slab: reading a line into it, and folding slabs into another."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..._simd import (
    TARGET,
    Pointer,
    Variable,
    Vector,
    cases,
    fetch,
    fma,
    lanes,
    load,
    loop,
    maximum,
    minimum,
    opaque,
    store,
    when,
    where,
)
from ..._simd.runs import Place, filled, stream
from ..product.tasks import parts
from .cells import Cells

# The words of a stage in its table. Its taps follow, and their weights stand at the same places in a second table.
TAPS, TARGET_SLAB, REACH, HEADER = range(4)
ABREAST = 4  # output planes that share their loads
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


class Taps(NamedTuple):
    """Offsets into scratch memory, after a header. Planes that are folded abreast have a weight each for a tap."""

    table: Any
    weights: Any  # None, if cells are only combined
    # The number of runs of taps that serve the same planes; then for each, those planes as bits, and where it ends.
    runs: Any = None

    def at(self, word: Any) -> "Taps":
        return self._replace(table=self.table + word, weights=None if self.weights is None else self.weights + word)

    def turned(self, copy: Pointer, cells: Any, ring: Any) -> "Taps":
        """The same, moved on by so many cells round a ring."""
        for word in range(HEADER):
            copy[word] = self.table[word]
        for tap in loop(HEADER, HEADER + self.table[TAPS]):
            offset = self.table[tap] + cells
            copy[tap] = where(offset < ring, offset, offset - ring)
        return self._replace(table=copy)

    def add(self, total: Variable, values: Vector, weight: Any, cells: Cells) -> None:
        if self.weights is None:
            total.value = cells.combine(total.value, values)
        else:
            total.value = fma(values, self.weights[weight], total.value)


def read_line(row: Pointer, line: Pointer, left: Any, count: Any, lead: Any, columns: Extent, cells: Cells) -> None:
    """`line` gets all that `count` outputs from column `left` on read, with that column at `lead`."""
    line += lead - left
    start, end = left - columns.before, left - columns.before + count + columns.halo
    first = maximum(left - lead, 0)
    for place in stream(minimum(end, columns.size) - first, line):
        store(line + first + place.start, cells.decode(place.load(row + first), line))
    for side in loop(2):
        border = columns.border + (columns.before - side * columns.size)
        for column in loop(where(side == 0, start, columns.size), where(side == 0, 0, end)):
            source = border[column]
            line[column] = where(source < 0, cells.padding(line), cells.decode(row[maximum(source, 0)], line))


def folded(origin: Pointer, count: Any, taps: Taps, cells: Cells) -> Iterator[tuple[Place, Vector]]:
    """Yields `count` results of a stage."""
    end, done = HEADER + taps.table[TAPS], 0
    for registers in (*_REGISTERS, 1):
        width = registers * lanes(origin)
        stop = count if registers == 1 else count - count % width
        for i in loop(done, stop, width):
            total = Variable(filled(0, origin, width))
            for tap in loop(HEADER, end):
                taps.add(total, load(opaque(origin + i + taps.table[tap]), width=width), tap, cells)
            yield Place(i, width, count - i if registers == 1 else None), total.value
        done = stop


def abreast_width(like: Any) -> int:
    return TARGET.registers // (2 * ABREAST) * lanes(like)


def fold_abreast(
    ring: Pointer, targets: Sequence[Pointer], count: Any, taps: Taps, cells: Cells, coming: Sequence[Pointer]
) -> None:
    """Fold the ring into several output planes at once, since loads are what limits a stage."""
    width = abreast_width(ring)
    for i in loop(0, count, width):
        totals, start = [Variable(filled(0, ring, width)) for _ in targets], Variable(HEADER)
        for run in loop(1, 2 * taps.runs[0], 2):
            for planes in cases(taps.runs[run], range(1, 1 << ABREAST)):
                for tap in loop(start.value, taps.runs[run + 1]):
                    values = load(ring + i + taps.table[tap], width=width)
                    for plane in [plane for plane in range(ABREAST) if planes >> plane & 1]:
                        taps.add(totals[plane], values, ABREAST * tap + plane, cells)
            start.value = taps.runs[run + 1]
        for target, total in zip(targets, totals):
            store(target + i, total.value)
        for pointer in coming:
            fetch(pointer + i, width)


def fold_running(ring: Pointer, slab: Any, count: Any, slot: Any, slots: Any, cells: Cells, coming: Pointer) -> None:
    """Fold the ring into the third slab after it, at a cost that its length does not change. `slot` is the newest.

    Planes come in blocks as long as the window, which is thus a suffix of one block and a prefix of the next. Nothing
    is ever taken out of a sum, so no error or NaN outlives its window. The slab after the ring holds zeros.
    """
    newest, zeros, width = ring + slot * slab, ring + slots * slab, abreast_width(ring)
    prefix, window = zeros + slab, zeros + 2 * slab
    earlier = where(slot == 0, zeros, prefix)
    for i in loop(0, count, width):
        total = cells.combine(load(earlier + i, width=width), load(newest + i, width=width))
        store(prefix + i, total)
        store(window + i, cells.combine(load(newest + slab + i, width=width), total))
        fetch(coming + i, width)
    with when(slot == slots - 1):
        for back in loop(1, slot):
            suffix = newest - back * slab
            for i in loop(0, count, width):
                store(suffix + i, cells.combine(load(suffix + i, width=width), load(suffix + slab + i, width=width)))
