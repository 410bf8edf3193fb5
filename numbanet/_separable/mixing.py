"""The kernel: one tile of outputs is mixed along its rows and its columns, with the half-way result in scratch memory.

The array is [planes, rows, columns, run]. Rows, and columns with a long run, are mixed as whole vectors under one
weight. With a short run each lane has a cell and a weight of its own, and the cells are picked by a permutation.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._runtime.jit import In, Out, kernel
from .._simd import (
    Pointer,
    Variable,
    Vector,
    convert,
    fma,
    gather,
    load,
    loop,
    minimum,
    permute_lanes,
    store,
    traced,
    where,
)
from .._simd.runs import cover, filled
from .taps import Taps


@dataclass(frozen=True)
class Variant:
    columns_first: bool
    row_width: int
    column_width: int
    # For lane tables: the vectors that hold a tap's cells (0: gather them), and the rows that share one look-up.
    reach: int = 0
    is_short: bool = False  # a whole row is less than a vector
    group: int = 1


class LaneTaps(NamedTuple):
    """Tables by tile, vector of outputs and tap: where to load, then for each lane what to pick and its weight."""

    vectors: Any
    taps: Any
    bases: Any
    picks: Any
    weights: Any


class Tiling(NamedTuple):
    """`bands` and `tiles` give four numbers for each: its first output and the end, then its first cell and the end."""

    planes: Any
    planes_per_task: Any
    bands: Any
    band_count: Any
    tiles: Any
    tile_count: Any
    run: Any
    x_pitch: Any
    x_plane: Any
    y_pitch: Any
    y_plane: Any
    scratch_pitch: Any


class _Lines(NamedTuple):
    origin: Pointer
    pitch: Any

    def at(self, line: Any) -> Pointer:
        return self.origin + line * self.pitch


def _mix(taps: Taps, output: Any, source: _Lines, target: Pointer, length: Any, width: int) -> None:
    """One output's weighted sum of lines."""
    first, count = taps.first[output], taps.count[output]
    weights = None if taps.weights is None else taps.weights + taps.weight_first[output]
    for i in cover(length, width):
        if weights is None:
            store(target + i, load(source.at(first) + i, width=width))
            continue
        total = Variable(filled(0, target, width))
        for tap in loop(0, count * taps.step, taps.step):
            total.value = fma(load(source.at(first + tap) + i, width=width), weights[tap], total.value)
        store(target + i, total.value)


def _pick(cells: Pointer, picks: Vector, row_length: Any, v: Variant) -> Vector:
    if v.reach == 0:
        return gather(cells, picks)
    width, dtype = picks.lanes, cells.dtype if cells.dtype.itemsize >= 4 else np.uint32
    parts = [load(cells + part * width, row_length if v.is_short else None, 0, width) for part in range(v.reach)]
    picked = [permute_lanes(convert(part, dtype), picks if v.reach == 1 else picks & width - 1) for part in parts]
    return picked[0] if v.reach == 1 else where(picks < width, *picked)


def _mix_lanes(
    table: LaneTaps, tile: Any, sources: list[Pointer], targets: list[Pointer], t: Tiling, v: Variant
) -> None:
    width, entry = v.column_width, Variable(tile * table.vectors * table.taps)
    left, right = t.tiles[4 * tile] * t.run, t.tiles[4 * tile + 1] * t.run

    def next_cells() -> list[Vector]:
        base, picks = table.bases[entry.value], load(table.picks + entry.value * width, width=width)
        entry.value += 1
        return [_pick(source + base, picks, t.x_pitch, v) for source in sources]

    for i in cover(right - left, width):
        if table.weights is None:
            results = next_cells()
        else:
            totals = [Variable(filled(0, target, width)) for target in targets]
            for _ in loop(table.taps):
                weights = load(table.weights + entry.value * width, width=width)
                for total, cells in zip(totals, next_cells()):
                    # A lane with fewer taps must not turn 0·inf into NaN.
                    total.value = fma(where(weights != 0, cells, 0), weights, total.value)
            results = [total.value for total in totals]
        for target, result in zip(targets, results):
            store(target + left + i, result)


def _mix_columns(
    columns: Taps | LaneTaps, tile: Any, lines: tuple[Any, Any], source: _Lines, target: _Lines, t: Tiling, v: Variant
) -> None:
    for line in loop(*lines, v.group):
        if isinstance(columns, LaneTaps):
            group = [minimum(line + number, lines[1] - 1) for number in range(v.group)]
            _mix_lanes(columns, tile, list(map(source.at, group)), list(map(target.at, group)), t, v)
        else:
            for column in loop(t.tiles[4 * tile], t.tiles[4 * tile + 1]):
                cells = _Lines(source.at(line), t.run)
                _mix(columns, column, cells, target.at(line) + column * t.run, t.run, v.column_width)


def _mix_rows(rows: Taps, lines: tuple[Any, Any], span: Any, source: _Lines, target: _Lines, v: Variant) -> None:
    start, end = span
    for line in loop(*lines):
        _mix(rows, line, _Lines(source.origin + start, source.pitch), target.at(line) + start, end - start, v.row_width)


@traced
def _mix_tile(task: Any, x: Pointer, y: Pointer, scratch: Any, rows: Any, columns: Any, t: Tiling, v: Variant) -> None:
    tile, band = task % t.tile_count, task // t.tile_count % t.band_count
    first_plane = task // (t.tile_count * t.band_count) * t.planes_per_task
    y_lines, x_lines = ((t.bands[4 * band + i], t.bands[4 * band + i + 1]) for i in (0, 2))
    y_span, x_span = ((t.tiles[4 * tile + i] * t.run, t.tiles[4 * tile + i + 1] * t.run) for i in (0, 2))
    for plane in loop(first_plane, minimum(first_plane + t.planes_per_task, t.planes)):
        source, target = _Lines(x + plane * t.x_plane, t.x_pitch), _Lines(y + plane * t.y_plane, t.y_pitch)
        if rows is None:
            _mix_columns(columns, tile, y_lines, source, target, t, v)
        elif v.columns_first:
            half_way = _Lines(scratch - (x_lines[0] * t.scratch_pitch + y_span[0]), t.scratch_pitch)
            _mix_columns(columns, tile, x_lines, source, half_way, t, v)
            _mix_rows(rows, y_lines, y_span, half_way, target, v)
        else:
            half_way = _Lines(scratch - (y_lines[0] * t.scratch_pitch + x_span[0]), t.scratch_pitch)
            _mix_rows(rows, y_lines, x_span, source, half_way, v)
            _mix_columns(columns, tile, y_lines, half_way, target, t, v)


@kernel
def mix_axes(task: int, x: In, y: Out, scratch: Out, rows: Any, columns: Any, tiling: Tiling, variant: Variant) -> None:
    _mix_tile(task, x, y, scratch, rows, columns, tiling, variant)
