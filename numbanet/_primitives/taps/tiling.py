"""Cuts a pass into tiles for the general kernel, and makes room for its tables."""

import math
from typing import NamedTuple

import numpy as np

from ..._core.casts import outgrows_cache
from ..._core.dispatch import Candidate, unrivalled
from ..._core.windows import ceil_div, round_up
from ..._runtime.jit import Kernel
from ..._simd import lanes
from ..._simd.runs import run_width
from .mixing import FEW_TAPS, Tiling, Variant, mix_axes
from .passes import Pass
from .ramps import Ramp
from .tables import ENTRY_CYCLES, HEADER, MOST_CONSTANT_BYTES, Lanes, Pieces, Table, tabulate_taps, when_to_write
from .taps import LANES, Taps

_TILE_ELEMENTS, _TASK_ELEMENTS = 16384, 65536  # in one line of a tile, and in all the lines of a task
_LEAST_COLUMNS, _LEAST_LINES = 16, 32  # of a tile whose neighbours repeat the work at its edges
_LONG_RUN = 64  # elements; so long a pixel is worth a tile
_UNROLLED_TAPS = 8  # the most that get machine code of their own
_SIMPLE_PERIOD = 4  # outputs, after which the taps repeat
_GROUPED_LINES = 4  # that share one look-up in a lane table
_PITCH_UNIT = 16  # cells; an odd number of these spreads the lines of scratch memory over the cache's sets
_CELLS_PER_CYCLE = 2  # read or written, roughly; it only decides whether a step is worth several threads
_PAIRED_BYTES = 32 << 20  # half of a larger result would not stay in the cache
_MOST_LANE_ENTRIES = 1 << 20  # of one tile
_ENTRY_BYTES, _TABLE_SHARE = 12, 8  # tables that would take more of the result's size are each task's own


class _Cut(NamedTuple):
    pieces: Pieces
    shortest: int
    longest: int


def _cut(outputs: int, most: int, unit: int = 1) -> _Cut:
    """Nearly even pieces that begin at multiples of `unit`. A short remnant joins the piece before it."""
    length = min(round_up(ceil_div(outputs, ceil_div(outputs, most)), unit), outputs)
    number = (outputs + length // 2) // length if unit > 1 else ceil_div(outputs, length)
    last = outputs - (number - 1) * length
    return _Cut(Pieces(outputs, length, number), *sorted((length if number > 1 else last, last)))


def _follows_sizes(taps: Taps) -> bool:
    """Whether the number of taps is an accident of the two sizes, as when photos are shrunk with antialiasing."""
    band = taps.band
    return taps.most > FEW_TAPS and (band.width + 1) % band.denominator != 0 and band.period > _SIMPLE_PERIOD


def _usual_taps(taps: Taps) -> tuple[int, ...]:
    if _follows_sizes(taps):  # one variant for them all, or every other photo would wait for the compiler
        return tuple(range(FEW_TAPS, _UNROLLED_TAPS + 1))
    counts = () if not taps.weights else taps.band.usual_counts if taps.spacing == 1 else (taps.most,)
    return tuple(count for count in counts if count <= _UNROLLED_TAPS)


def _reach(taps: Taps, run: int, width: int) -> int:
    """The vectors that hold the elements of one tap of a vector of outputs; 0 if they had better be gathered."""
    band, (whole, rest) = taps.band, divmod(width - 1, run)
    if band.step >= band.denominator and taps.spacing == 1:  # the elements lie in the order of their lanes
        spread = max(band.drift(whole) * run + rest, rest and (band.drift(whole + 1) - 1) * run + rest)
    else:
        spread = (band.drift(whole + bool(rest)) + taps.spacing) * run - 1
    reach = ceil_div(min(spread + 1, band.size * run), width)
    return 0 if reach > 2 or (reach == 2 and band.size * run < 2 * width) or width == 1 else reach


def _suits_lanes(one: Pass, tiles: _Cut) -> bool:
    """Every lane does the most taps that any output has, which is too many if few outputs have any."""
    columns = one.columns
    is_dense = columns.most <= _UNROLLED_TAPS or 4 * len(columns.band.live) >= columns.outputs
    fits = tiles.longest * one.run * columns.most <= _MOST_LANE_ENTRIES
    return one.run < min(lanes(one.x.dtype), LANES) and is_dense and fits


def _is_own(one: Pass, taps: Taps, entries_each: int = 1) -> bool:
    size = (len(taps.band.live) * taps.most * entries_each + taps.outputs) * _ENTRY_BYTES
    return size > max(MOST_CONSTANT_BYTES, one.y.nbytes // _TABLE_SHARE)


def _cycles(one: Pass) -> float:
    return (one.x.size + one.y.size) / _CELLS_PER_CYCLE


def _table(one: Pass, taps: Taps, cut: _Cut, cells: int = 0, width: int = 0, reach: int = 0) -> Table:
    """With a `width`, a table of lanes. Unless each task writes its own, this adds the step that does."""
    x, program, pieces, most = one.x, one.x.program, cut.pieces, taps.most
    is_own, by_lane = _is_own(one, taps, one.run if width else 1), None
    allocate, copies = (program.scratch, 1) if is_own else (program.tensor, pieces.number)
    if width:
        bases = ceil_div(cut.longest * one.run, width) * most
        words, entries = HEADER + bases, bases * width
        picks = allocate(copies * entries, np.int32 if reach and x.dtype.itemsize < 8 else np.int64)
        by_lane = Lanes(picks, width, most, max(reach * width, 1), Ramp.of(0, 1, one.run))
    else:
        entries = min(cut.longest, len(taps.band.live)) * (most - 1) + cut.longest
        words = HEADER + 2 * cut.longest + entries
    numbers, weights = allocate(copies * words, np.int64), taps.weights and allocate(copies * entries, x.dtype)
    steps = (0, 0) if is_own else (words, entries)
    table = Table(numbers, weights, by_lane, cut.longest, taps.size, cells, *steps, taps.source())
    if is_own:
        return table
    after = when_to_write(x, by_lane.picks if by_lane else numbers, copies * entries, _cycles(one))
    program.step(tabulate_taps, copies, table, pieces, after, cycles=ENTRY_CYCLES * copies * entries)
    return table._replace(source=None)


def _steps(one: Pass, kernel: Kernel) -> None:
    x, y, planes, rows, columns, run = one.x, one.y, one.planes, one.rows, one.columns, one.run
    program, x_pitch, y_pitch, register = x.program, columns.size * run, columns.outputs * run, lanes(x.dtype)
    planes, x_lines, y_lines = (planes, rows.size, rows.outputs) if rows else (1, planes, planes)
    least_columns = _LEAST_COLUMNS if rows or run < _LONG_RUN else 1
    longest = max(_TILE_ELEMENTS * columns.outputs // max(x_pitch, y_pitch), least_columns)
    tiles = _cut(columns.outputs, longest, LANES // math.gcd(run, LANES) if run < _LONG_RUN else 1)
    by_lane = _suits_lanes(one, tiles)
    task_lines = ceil_div(_TASK_ELEMENTS * tiles.pieces.number, max(x_pitch, y_pitch))
    if _is_own(one, columns, run if by_lane else 1):
        task_lines = max(task_lines, planes * y_lines)  # so that each table is written once
    bands = _cut(y_lines, max(task_lines, _LEAST_LINES) if rows else task_lines)
    planes_per_task = max(task_lines // max(x_lines, y_lines), 1)

    width, reach, column_taps, group = run_width(run, x.dtype), 0, _usual_taps(columns), 1
    if by_lane:
        width = 1 << min(register, LANES, tiles.shortest * run).bit_length() - 1
        reach, group = _reach(columns, run, width), _GROUPED_LINES if x_lines > 2 else 1
        column_taps = (columns.most,) if columns.most <= _UNROLLED_TAPS and not _follows_sizes(columns) else ()
    cells = min(max(columns.band.span(tiles.longest), ceil_div(reach * width, run)), columns.size)
    columns_first, is_short = y_lines > x_lines, x_pitch < reach * width
    at_once = bool(rows and not by_lane and max(rows.most, columns.most) <= FEW_TAPS)

    scratch, pitch, ring, row_width, row_taps = None, 0, 0, 0, tuple[int, ...]()
    if at_once:
        columns_first, column_taps = False, ()
    elif rows:
        shortest, longest = (tiles.shortest * run, tiles.longest * run) if columns_first else (cells * run,) * 2
        live_lines = rows.band.span(1 if rows.band.step >= 0 else bands.longest)
        lines = group + (live_lines - 1 if columns_first else group)
        pitch, ring = round_up(longest, _PITCH_UNIT) | _PITCH_UNIT, (1 << (lines - 1).bit_length()) - 1
        scratch, row_width = program.scratch((ring + 1) * pitch, x.dtype), run_width(shortest, x.dtype)
        if columns_first and outgrows_cache(x, y):  # so that no line is written twice
            row_width = max(math.gcd(row_width, shortest, longest), min(row_width, register))
        row_taps = _usual_taps(rows)
    variant = Variant(columns_first, row_width, width, row_taps, column_taps, reach, is_short, group, at_once)

    by_pixel = not by_lane and not (rows and columns_first)
    is_aligned = (run if by_pixel else math.gcd(tiles.pieces.length * run, y_pitch)) % register == 0
    pitches = x_pitch, x_lines * x_pitch, y_pitch, y_lines * y_pitch, pitch
    flags = is_aligned and outgrows_cache(x, y), y.nbytes < _PAIRED_BYTES
    tiling = Tiling(planes, planes_per_task, bands.pieces, tiles.pieces, run, *pitches, ring, *flags)
    tables = rows and _table(one, rows, bands), _table(one, columns, tiles, cells, width * by_lane, reach)
    tasks = ceil_div(planes, planes_per_task) * bands.pieces.number * tiles.pieces.number
    program.step(kernel, tasks, x, y, scratch, *tables, tiling, variant, cycles=_cycles(one))


TILES = Candidate(mix_axes, unrivalled(_steps))
