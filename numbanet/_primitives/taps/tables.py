"""Kernels that write down the cells and weights of one piece of an axis, in the form that the general kernel reads."""

from typing import Any, NamedTuple

import numpy as np

from ..._core.dispatch import offer_helpers
from ..._core.tensors import Tensor
from ..._runtime.jit import In, Written, kernel, routine
from ..._simd import (
    Variable,
    Vector,
    fold_lanes,
    local_array,
    loop,
    maximum,
    minimum,
    store,
    traced,
    vector_of,
    when,
    where,
)
from ..._simd.runs import cover
from .ramps import Ramp
from .taps import LANES, Source

ENTRY_CYCLES = 10  # to work out an entry of a table, roughly
MOST_CONSTANT_BYTES = 1 << 20  # of a table that is made while planning, whose time must not grow with the axis
_STEP_CYCLES, _UNNOTICED_SHARE = 1500, 0.02
_FIRST_CELL, _END_CELL, HEADER = range(3)


class Pieces(NamedTuple):
    """An axis's outputs, cut into pieces of one length but for the last."""

    outputs: Any
    length: Any
    number: Any

    def span(self, piece: Any) -> tuple[Any, Any]:
        return piece * self.length, where(piece == self.number - 1, self.outputs, (piece + 1) * self.length)


class Lanes(NamedTuple):
    """A table by vector of outputs and tap: its numbers say where to load, and each lane has a pick and a weight."""

    picks: Any
    width: Any
    taps: Any
    loaded: Any  # elements, from which the lanes pick
    pixels: Ramp  # divides by the run


class Table(NamedTuple):
    """A piece's numbers begin with the first cell that it reads and the end.

    Without `lanes`, each output's first entry and number of entries follow, and then the cell of each entry.
    """

    numbers: Any
    weights: Any
    lanes: Lanes | None
    longest: Any  # of the pieces
    size: Any
    cells: Any  # that every piece spans; 0 for just those that it reads
    number_step: Any  # from piece to piece
    entry_step: Any
    source: Source | None  # if each task writes a table of its own

    def of_piece(self, piece: Any) -> "Table":
        entry = piece * self.entry_step
        return self._replace(
            numbers=self.numbers + piece * self.number_step,
            weights=self.weights and self.weights + entry,
            lanes=self.lanes and self.lanes._replace(picks=self.lanes.picks + entry),
        )

    @property
    def cell_span(self) -> tuple[Any, Any]:
        return self.numbers[_FIRST_CELL], self.numbers[_END_CELL]

    @property
    def columns(self) -> tuple[Any, Any, Any]:
        """The first entries, the counts and the cells."""
        return self.numbers + HEADER, self.numbers + HEADER + self.longest, self.numbers + HEADER + 2 * self.longest


def _from(start: Any, count: Any) -> Vector:
    """start, start + 1 and so on. Lanes beyond `count` repeat the last."""
    return minimum(vector_of(range(LANES), np.int64), count - 1) + start


def _write_header(source: Source, table: Table, top: Any, bottom: Any) -> None:
    lows, highs, _ = source.ends(where(_from(0, 2) == 0, top, bottom - 1))
    first = minimum(minimum(lows[0], lows[1]), table.size - table.cells)
    table.numbers[_FIRST_CELL] = first
    table.numbers[_END_CELL] = where(table.cells > 0, first + table.cells, maximum(highs[0], highs[1]) + 1)


def _write_entries(source: Source, table: Table, top: Any, bottom: Any) -> None:
    """Entries of weight 0 are left out, so that their NaN does not spread. Every output has a valid first cell."""
    (starts, counts, cells), taken = table.columns, Variable(0)
    found, weighed = local_array(np.int64, 2 * LANES), local_array(np.float64, LANES)
    for output in loop(top, bottom, LANES):
        outputs, slots = _from(output, bottom - output), (output - top, minimum(output + LANES, bottom) - top)
        first, count = source.taps(outputs)
        store(found, first)
        store(found + LANES, count)
        for slot in loop(*slots):
            starts[slot], counts[slot], cells[taken.value] = taken.value, 0, found[slot - slots[0]]
            taken.value += maximum(found[slot - slots[0] + LANES], 1)
        for tap in loop(fold_lanes(maximum, count)) if table.weights else ():
            cell, weight = source.tap(outputs, first, count, tap)
            store(found, cell)
            store(weighed, weight)
            for slot in loop(*slots):
                with when(weighed[slot - slots[0]] != 0):
                    entry = starts[slot] + counts[slot]
                    cells[entry], table.weights[entry] = found[slot - slots[0]], weighed[slot - slots[0]]
                    counts[slot] += 1


def _write_lanes(source: Source, table: Table, lanes: Lanes, top: Any, bottom: Any) -> None:
    run, entry = lanes.pixels.denominator, Variable(0)
    least, end = (cell * run for cell in table.cell_span)
    most, pitch = maximum(end - lanes.loaded, least), run * (source.weights.spacing if source.weights else 1)
    for start in cover((bottom - top) * run, lanes.width):
        places = _from(top * run + start, lanes.width)
        pixels, channels = Variable(places), Variable(places * 0)
        with when(run > 1):
            pixels.value, channels.value = lanes.pixels.at(places)
        outputs = pixels.value
        first, count = source.taps(outputs)
        corners = first * run + channels.value
        for tap in loop(lanes.taps):
            _, weights = source.tap(outputs, first, count, tap)
            elements = corners + tap * pitch
            base = minimum(fold_lanes(minimum, where(count > tap, elements, most)), most)
            table.numbers[HEADER + entry.value], place = base, entry.value * lanes.width
            store(lanes.picks + place, where(count > tap, elements - base, 0), lanes.width)
            if table.weights:
                store(table.weights + place, weights, lanes.width)
            entry.value += 1


@traced
def _write_table(source: Source, table: Table, top: Any, bottom: Any) -> None:
    _write_header(source, table, top, bottom)
    if table.lanes:
        _write_lanes(source, table, table.lanes, top, bottom)
    else:
        _write_entries(source, table, top, bottom)


@routine
def write_table(source: Source, table: Table, top: int, bottom: int) -> None:
    _write_table(source, table, top, bottom)


@traced
def table_for(table: Table, pieces: Pieces, piece: Any) -> Table:
    """A piece's table, which is written first if it has its source."""
    own = table.of_piece(piece)._replace(source=None)
    if table.source:
        write_table(table.source, own, *pieces.span(piece))
    return own


@kernel
def tabulate_taps(task: int, table: Written[Table], pieces: Pieces, after: In) -> None:
    table_for(table, pieces, task)


offer_helpers("pack", tabulate_taps)


def when_to_write(x: Tensor, table: Tensor, entries: int, pass_cycles: float) -> Tensor:
    """The `after` of a step that writes a table. With `x`, it runs at each call, and otherwise once, while planning.

    The former suits a table that takes no time beside its pass, and one that is too large to keep.
    """
    is_unnoticed = ENTRY_CYCLES * entries + _STEP_CYCLES <= _UNNOTICED_SHARE * pass_cycles
    return (x if is_unnoticed or table.nbytes > MOST_CONSTANT_BYTES else table).view(np.uint8)
