"""Cuts a pass into tiles for the general kernel, and builds its tables."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._core.casts import outgrows_cache
from ..._core.dispatch import Candidate, unrivalled
from ..._core.tensors import Tensor
from ..._core.windows import ceil_div, round_up
from ..._runtime.jit import Kernel
from ..._simd import lanes
from ..._simd.runs import run_width
from .mixing import FEW_TAPS, LaneTaps, Tiling, Variant, mix_axes
from .passes import Pass
from .taps import Taps

_TILE_ELEMENTS, _TASK_ELEMENTS = 16384, 65536  # in one line of a tile, and in all the lines of a task
_LEAST_COLUMNS, _LEAST_LINES = 16, 32  # of a tile whose neighbours repeat the work at its edges
_LONG_RUN = 64  # elements; so long a pixel is worth a tile
_UNROLLED_TAPS = 8  # the most that get machine code of their own
_USUAL_SHARE = 1 / 3  # of the outputs, so at most two numbers of taps are unrolled
_GROUPED_LINES = 4  # that share one look-up in a lane table
_PITCH_UNIT = 16  # cells; an odd number of these spreads the lines of scratch memory over the cache's sets
_CELLS_PER_CYCLE = 2  # read or written, roughly; it only decides whether a step is worth several threads
_PAIRED_BYTES = 32 << 20  # half of a larger result would not stay in the cache
_MOST_LANE_ENTRIES = 1 << 23  # bounds the memory of a lane table


def _even_pieces(count: int, longest: int) -> np.ndarray:
    pieces = ceil_div(count, longest)
    edges = np.arange(pieces + 1) * count // pieces
    return np.stack([edges[:-1], edges[1:]] * 2, axis=1)


def _pieces(taps: Taps, longest: int) -> np.ndarray:
    """Even pieces of an axis: the first output of each and the end, then the first cell that it reads and the end."""
    pieces, ends = _even_pieces(taps.outputs, longest), taps.ends
    pieces[:, 2], pieces[:, 3] = np.minimum.reduceat(taps.first, pieces[:, 0]), np.maximum.reduceat(ends, pieces[:, 0])
    return pieces


def _usual_taps(taps: Taps) -> tuple[int, ...]:
    shares = np.bincount(np.minimum(taps.count, _UNROLLED_TAPS + 1))[: _UNROLLED_TAPS + 1] / taps.outputs
    return () if taps.weights is None else tuple(np.flatnonzero(shares > _USUAL_SHARE).tolist())


def _live_lines(rows: Taps, bands: np.ndarray) -> int:
    """The most input lines that lie between one that an output needs and the last that its band has read."""
    return min(int((np.maximum.accumulate(rows.ends) - rows.first).max()), int(np.diff(bands[:, 2:]).max()))


def _as_constants(x: Tensor, taps: Taps) -> Taps:
    constant = x.program.constant
    taps = taps._replace(first=constant(taps.first), count=constant(taps.count))
    if taps.weights is None:
        return taps
    return taps._replace(weights=constant(taps.weights, x.dtype), weight_first=constant(taps.weight_first))


class _Lanes(NamedTuple):
    table: LaneTaps
    width: int
    reach: int


def _lane_taps(x: Tensor, taps: Taps, tiles: np.ndarray, run: int) -> _Lanes:
    """Also widens each tile's cells to what its vectors load."""
    lefts, rights, length = tiles[:, :1] * run, tiles[:, 1:2] * run, taps.size * run
    width = 1 << min(lanes(x.dtype), lanes("float32"), int((rights - lefts).min())).bit_length() - 1
    starts = np.minimum(lefts + np.arange(0, (rights - lefts).max(), width), rights - width)
    outputs, channels = np.divmod(starts[:, :, None, None] + np.arange(width), run)
    tap, count = np.arange(max(taps.count.max(), 1))[:, None], taps.count[outputs]
    offsets = np.minimum(tap, np.maximum(count - 1, 0)) * taps.step
    cells = (taps.first[outputs] + offsets) * run + channels
    reach = ceil_div(int(np.ptp(cells, axis=-1).max()) + 1, width)
    if reach > 2 or (reach == 2 and length < 2 * width) or width == 1:
        reach = 0
    bases = np.clip(cells.min(axis=-1), 0, max(length - reach * width, 0))
    tiles[:, 2] = np.minimum(tiles[:, 2], bases.min(axis=(1, 2)) // run)
    tiles[:, 3] = np.clip(-(-(bases.max(axis=(1, 2)) + reach * width) // run), tiles[:, 3], taps.size)
    constant, weights = x.program.constant, None
    if taps.weights is not None:
        weights = constant(np.where(tap < count, taps.weights[taps.weight_first[outputs] + offsets], 0), x.dtype)
    picks = constant(cells - bases[..., None], np.int32 if reach and x.dtype.itemsize < 8 else np.int64)
    return _Lanes(LaneTaps(starts.shape[1], len(tap), constant(bases), picks, weights), width, reach)


def _steps(one: Pass, kernel: Kernel) -> None:
    x, y, planes, rows, columns, run = one.x, one.y, one.planes, one.rows, one.columns, one.run
    program, x_pitch, y_pitch = x.program, columns.size * run, columns.outputs * run
    if rows is None:
        planes, x_lines, y_lines = 1, planes, planes
    else:
        x_lines, y_lines = rows.size, rows.outputs
    least_columns = _LEAST_COLUMNS if rows or run < _LONG_RUN else 1
    longest = max(_TILE_ELEMENTS * columns.outputs // max(x_pitch, y_pitch), least_columns)
    tiles = _pieces(columns, longest)
    task_lines = ceil_div(_TASK_ELEMENTS * len(tiles), max(x_pitch, y_pitch))
    bands = _pieces(rows, max(task_lines, _LEAST_LINES)) if rows else _even_pieces(y_lines, task_lines)
    planes_per_task = max(task_lines // max(x_lines, y_lines), 1)

    table: Taps | LaneTaps
    if run < min(lanes(x.dtype), lanes("float32")) and y_pitch * int(columns.count.max()) <= _MOST_LANE_ENTRIES:
        table, width, reach = _lane_taps(x, columns, tiles, run)
        column_taps: tuple[int, ...] = (table.taps,) if table.taps <= _UNROLLED_TAPS else ()
        by_lane: dict[str, Any] = {
            "reach": reach,
            "is_short": x_pitch < reach * width,
            "group": _GROUPED_LINES if x_lines > 2 else 1,
        }
    else:
        table, width, column_taps, by_lane = (
            _as_constants(x, columns),
            run_width(run, x.dtype),
            _usual_taps(columns),
            {},
        )
    variant = Variant(y_lines > x_lines, 0, width, (), column_taps, **by_lane)

    scratch, pitch, ring = None, 0, 0
    if rows and isinstance(table, Taps) and max(rows.count.max(), columns.count.max()) <= FEW_TAPS:
        variant = Variant(False, 0, width, (), (), at_once=True)
    elif rows:
        spans = np.diff(tiles[:, :2] if variant.columns_first else tiles[:, 2:]) * run
        lines = variant.group + (_live_lines(rows, bands) - 1 if variant.columns_first else variant.group)
        pitch, ring = round_up(int(spans.max()), _PITCH_UNIT) | _PITCH_UNIT, (1 << (lines - 1).bit_length()) - 1
        scratch = program.scratch((ring + 1) * pitch, x.dtype)
        row_width = run_width(int(spans.min()), x.dtype)
        if variant.columns_first and outgrows_cache(x, y):  # so that no line is written twice
            row_width = max(math.gcd(row_width, *spans.ravel()), min(row_width, lanes(x.dtype)))
        variant = replace(variant, row_width=row_width, row_taps=_usual_taps(rows))
    pieces = program.constant(bands), len(bands), program.constant(tiles), len(tiles)
    pitches = x_pitch, x_lines * x_pitch, y_pitch, y_lines * y_pitch, pitch
    tasks = ceil_div(planes, planes_per_task) * len(bands) * len(tiles)
    by_pixel = isinstance(table, Taps) and not (rows and variant.columns_first)
    is_aligned = not np.any((run if by_pixel else tiles[:, 1] * run) % lanes(x.dtype))
    tiling = Tiling(
        planes,
        planes_per_task,
        *pieces,
        run,
        *pitches,
        ring,
        is_aligned and outgrows_cache(x, y),
        y.nbytes < _PAIRED_BYTES,
    )
    row_table = rows and _as_constants(x, rows)
    cycles = (x.size + y.size) / _CELLS_PER_CYCLE
    program.step(kernel, tasks, x, y, scratch, row_table, table, tiling, variant, cycles=cycles)


TILES = Candidate(mix_axes, unrivalled(_steps))
