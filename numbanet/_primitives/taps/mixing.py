"""The general kernel: one tile of outputs is mixed along its rows and its columns, by way of scratch memory.

The array is [planes, rows, columns, run]. Rows, and columns with a long run, are mixed as whole vectors under one
weight. With a short run each lane has a cell and a weight of its own, and the cells are picked by a permutation.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._runtime.jit import In, Out, kernel
from ..._simd import (
    Pointer,
    Variable,
    Vector,
    cases,
    convert,
    either,
    fetch,
    fma,
    gather,
    load,
    loop,
    maximum,
    minimum,
    permute_lanes,
    result_of,
    store,
    traced,
    when,
    where,
)
from ..._simd.runs import cover, fetch_ahead, filled, specialised, times
from ..product.tasks import split_task
from .tables import HEADER, Pieces, Table, table_for

FEW_TAPS = 2  # along each axis, as linear interpolation has


@dataclass(frozen=True)
class Variant:
    columns_first: bool
    row_width: int
    column_width: int
    # The usual numbers of taps, whose loops are unrolled.
    row_taps: tuple[int, ...]
    column_taps: tuple[int, ...]
    # For lane tables: the vectors that hold a tap's cells (0: gather them), and the rows that share one look-up.
    reach: int = 0
    is_short: bool = False  # a whole row is less than a vector
    group: int = 1
    at_once: bool = False  # both axes have few taps and the run is long, so there is no half-way result


class Taps(NamedTuple):
    """A table without lanes, by output."""

    starts: Pointer
    counts: Pointer
    cells: Pointer
    weights: Pointer | None

    @classmethod
    def of(cls, table: Table, top: Any) -> "Taps":
        starts, counts, cells = table.columns
        return cls(starts - top, counts - top, cells, table.weights)

    def first(self, output: Any) -> Any:
        return self.cells[self.starts[output]]

    def last(self, output: Any) -> Any:
        return self.cells[self.starts[output] + maximum(self.counts[output] - 1, 0)]


class Tiling(NamedTuple):
    planes: Any
    planes_per_task: Any
    bands: Pieces
    tiles: Pieces
    run: Any
    x_pitch: Any
    x_plane: Any
    y_pitch: Any
    y_plane: Any
    scratch_pitch: Any
    ring: Any  # masks a line's number into its place in scratch memory
    skips_cache: Any
    pairs_lines: Any


class _Lines(NamedTuple):
    origin: Pointer
    pitch: Any
    ring: Any = None  # only scratch memory has one

    def at(self, line: Any) -> Pointer:
        return self.origin + (line if self.ring is None else line & self.ring) * self.pitch

    def fetch_ahead(self, cells: Pointer, width: int) -> None:
        if self.ring is None:
            fetch_ahead(cells, width)

    def pixels(self, line: Any, run: Any) -> "_Lines":
        """The pixels of one line, as lines themselves."""
        return _Lines(self.at(line), run, None if self.ring is None else -1)

    def right(self, elements: Any) -> "_Lines":
        return self._replace(origin=self.origin + elements)


Term = tuple[Any, Any]  # a position or a pointer, and its weight


def _term(taps: Taps, entry: Any) -> Term:
    return taps.cells[entry], None if taps.weights is None else taps.weights[entry]


def _weighted_sum(terms: Iterable[Term], i: Any, like: Pointer, width: int) -> Vector:
    total = Variable(filled(0, like, width))
    for cells, weight in terms:
        values = load(cells + i, width=width)
        total.value = values if weight is None else fma(values, weight, total.value)
    return total.value


def _mix(taps: Taps, output: Any, source: _Lines, target: _Lines, length: Any, width: int, likely: Any) -> None:
    """One output's weighted sum of lines."""
    start, results = taps.starts[output], target.at(output)

    def term(tap: Any) -> Term:
        line, weight = _term(taps, start + tap)
        return source.at(line), weight

    for count in [1] if taps.weights is None else specialised(taps.counts[output], likely):
        terms = list(map(term, range(count))) if isinstance(count, int) else None  # read once for the whole line
        for i in cover(length, width):
            store(results + i, _weighted_sum(map(term, loop(count)) if terms is None else terms, i, results, width))
            for cells, _ in (terms or [])[-2:]:  # the other lines were read for the previous output
                source.fetch_ahead(cells + i, width)


def _few_terms(taps: Taps, *outputs: Any) -> Iterator[list[list[Term]]]:
    """The terms of each output. They all have the same cells."""
    starts = [taps.starts[output] for output in outputs]
    for count in [1] if taps.weights is None else cases(taps.counts[outputs[0]], range(FEW_TAPS + 1)):
        yield [[_term(taps, start + tap) for tap in range(count)] for start in starts]


def _lines_over_the_same_cells(rows: Taps, top: Any, bottom: Any, may_pair: Any) -> Iterator[list[Any]]:
    """Loop over the lines, two at a time where only their weights differ."""
    done = Variable(top)
    for line in loop(top, bottom):
        with when(line == done.value):
            below = minimum(line + 1, bottom - 1)
            is_alike = (rows.first(below) == rows.first(line)) & (rows.last(below) == rows.last(line))
            is_alike &= rows.counts[below] == rows.counts[line]
            for is_pair in either(is_alike & (below > line) & may_pair):
                yield [line, below] if is_pair else [line]
                done.value += 1 + is_pair


def _total(terms: Iterable[tuple[Vector, Any]], zeros: Vector) -> Vector:
    total = zeros
    for values, weight in terms:
        total = values if weight is None else values * weight if total is zeros else fma(values, weight, total)
    return total


def _mix_at_once(
    rows: Taps, lines: list[Any], columns: Taps, span: Any, x: _Lines, y: _Lines, run: Any, width: int
) -> None:
    """Lines of pixels straight from the cells around each, so that the stores never pause."""
    zeros = filled(0, y.origin, width)
    for downs in _few_terms(rows, *lines):
        sources, targets = [x.at(line) for line, _ in downs[0]], list(map(y.at, lines))
        # Two streams past the cache hinder each other, while one in it and one past it take the time of the slower.
        targets[:-1] = map(result_of, targets[:-1])
        for column in loop(*span):
            for (across,) in _few_terms(columns, column):
                for i in cover(run, width):
                    mixed = [
                        _total([(load(cells + (j * run + i), width=width), b) for j, b in across], zeros)
                        for cells in sources
                    ]
                    for target, down in zip(targets, downs):
                        store(
                            target + (column * run + i), _total([(line, a) for line, (_, a) in zip(mixed, down)], zeros)
                        )
                    for cells, (j, _) in zip(sources[-1:], across[-1:]):
                        x.fetch_ahead(cells + (j * run + i), width)


def _pick(cells: Pointer, picks: Vector, row_length: Any, v: Variant) -> Vector:
    if v.reach == 0:
        return gather(cells, picks)
    width, dtype = picks.lanes, cells.dtype if cells.dtype.itemsize >= 4 else np.uint32
    parts = [load(cells + part * width, row_length if v.is_short else None, 0, width) for part in range(v.reach)]
    picked = [permute_lanes(convert(part, dtype), picks if v.reach == 1 else picks & width - 1) for part in parts]
    return picked[0] if v.reach == 1 else where(picks < width, *picked)


def _mix_lanes(
    table: Table, span: Any, sources: list[Pointer], targets: list[Pointer], upcoming: Any, t: Tiling, v: Variant
) -> None:
    """It prefetches the `upcoming` lines of x as it goes, so that the memory does not idle during this stage."""
    assert table.lanes
    width, entry, bases, lanes = v.column_width, Variable(0), table.numbers + HEADER, table.lanes
    left, right = span[0] * t.run, span[1] * t.run

    def next_cells() -> list[Vector]:
        base, picks = bases[entry.value], load(lanes.picks + entry.value * width, width=width)
        entry.value += 1
        return [_pick(cells + base, picks, t.x_pitch, v) for cells in sources]

    for i in cover(right - left, width):
        for cells in upcoming:
            fetch(cells + bases[entry.value], v.reach * width, 1)
        if table.weights is None:
            results = next_cells()
        else:
            totals = [Variable(filled(0, targets[0], width)) for _ in targets]
            for _ in times(v.column_taps[0] if v.column_taps else lanes.taps):
                weights = load(table.weights + entry.value * width, width=width)
                for total, cells in zip(totals, next_cells()):
                    # A lane with fewer taps must not turn 0·inf into NaN.
                    total.value = fma(where(weights != 0, cells, 0), weights, total.value)
            results = [total.value for total in totals]
        for row, result in zip(targets, results):
            store(row + left + i, result)


def _group(first: Any, end: Any, v: Variant) -> list[Any]:
    return [minimum(first + number, end - 1) for number in range(v.group)]


def _upcoming_lines(rows: Taps | None, first: Any, end: Any, x: _Lines, v: Variant) -> list[Pointer]:
    """The last two lines of x for each line of a group. Earlier lines have mostly read the others."""
    if rows is None:
        return [x.at(first + number) for number in range(v.group)]
    lasts = map(rows.last, _group(first, end, v))
    return [x.at(last - back) for last in lasts for back in range(1 if rows.weights is None else 2)]


def _mix_columns(
    columns: Table, span: Any, lines: list[Any], source: _Lines, target: _Lines, upcoming: Any, t: Tiling, v: Variant
) -> None:
    if columns.lanes:
        _mix_lanes(columns, span, list(map(source.at, lines)), list(map(target.at, lines)), upcoming, t, v)
        return
    cells, results, taps = source.pixels(lines[0], t.run), target.pixels(lines[0], t.run), Taps.of(columns, span[0])
    for column in loop(*span):
        _mix(taps, column, cells, results, t.run, v.column_width, v.column_taps)


def _mix_rows(rows: Taps, line: Any, span: Any, source: _Lines, target: _Lines, v: Variant) -> None:
    start, end = span
    _mix(rows, line, source.right(start), target.right(start), end - start, v.row_width, v.row_taps)


@traced
def _mix_tile(task: Any, x: Pointer, y: Pointer, scratch: Any, rows: Any, columns: Any, t: Tiling, v: Variant) -> None:
    """The two stages take turns, so that the memory traffic of one hides behind the arithmetic of the other."""
    first_planes, band, tile = split_task(task, t.bands.number, t.tiles.number)
    first_plane, (top, bottom), span = first_planes * t.planes_per_task, t.bands.span(band), t.tiles.span(tile)
    columns, row_table = table_for(columns, t.tiles, tile), rows and table_for(rows, t.bands, band)
    rows, (x_top, x_bottom) = (Taps.of(row_table, top), row_table.cell_span) if rows else (None, (top, bottom))
    y_span, x_span = ((first * t.run, end * t.run) for first, end in (span, columns.cell_span))
    y = result_of(y, t.skips_cache, in_registers=True)
    for plane in loop(first_plane, minimum(first_plane + t.planes_per_task, t.planes)):
        source, target = _Lines(x + plane * t.x_plane, t.x_pitch), _Lines(y + plane * t.y_plane, t.y_pitch)
        if v.at_once:
            for lines in _lines_over_the_same_cells(rows, top, bottom, t.pairs_lines):
                _mix_at_once(rows, lines, Taps.of(columns, span[0]), span, source, target, t.run, v.column_width)
            continue
        if v.columns_first:
            half_way, done = _Lines(scratch - y_span[0], t.scratch_pitch, t.ring), Variable(x_top)
            for line in loop(top, bottom):
                for x_line in loop(done.value, rows.last(line) + 1, v.group):
                    upcoming = _upcoming_lines(None, x_line + v.group, x_bottom, source, v)
                    _mix_columns(columns, span, _group(x_line, x_bottom, v), source, half_way, upcoming, t, v)
                    done.value = x_line + v.group
                _mix_rows(rows, line, y_span, half_way, target, v)
            continue
        half_way = source if rows is None else _Lines(scratch - x_span[0], t.scratch_pitch, t.ring)
        lag = 0 if rows is None or v.group == 1 else v.group  # a load that straddles two recent stores has to wait
        for group in loop(top, bottom + lag, v.group):
            for line in () if rows is None else loop(group, minimum(group + v.group, bottom)):
                _mix_rows(rows, line, x_span, source, half_way, v)
            with when(group >= top + lag):
                upcoming = _upcoming_lines(rows, group + v.group, bottom, source, v)
                _mix_columns(columns, span, _group(group - lag, bottom, v), half_way, target, upcoming, t, v)


@kernel
def mix_axes(task: int, x: In, y: Out, scratch: Out, rows: Any, columns: Any, tiling: Tiling, variant: Variant) -> None:
    _mix_tile(task, x, y, scratch, rows, columns, tiling, variant)
