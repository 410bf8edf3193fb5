"""Orders the axes of a separable map, cuts each pass into tiles and builds its tables."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._core.casts import cast, outgrows_cache
from .._core.layouts import Layout
from .._core.tensors import Tensor
from .._core.windows import ceil_div, round_up
from .._simd import lanes
from .._simd.runs import run_width
from .._tensor.plane_groups import strip_width, suits_strips
from .._tensor.promotion import summable
from . import phases
from .mixing import FEW_TAPS, LaneTaps, Tiling, Variant
from .periods import find_pattern
from .phase_lines import plan_lines, suits_lines
from .phase_strips import plan_strips
from .taps import Taps

_TILE_ELEMENTS, _TASK_ELEMENTS = 16384, 65536
_LEAST_COLUMNS, _LEAST_LINES = 16, 32  # of a tile whose neighbours repeat the work at its edges
_UNROLLED_TAPS = 8
_PAIRED_BYTES = 32 << 20  # half of a larger result would not stay in the cache
_MOST_LANE_ENTRIES = 1 << 23


def apply_taps(kernel: Any, x: Tensor, layout: Layout, axes: Sequence[Taps]) -> Tensor:
    """Map `x`, which has the batch and channels of `layout`, along each spatial axis. The result is flat."""
    planes, run, dtype = layout.planes, layout.run, x.dtype
    x = summable(x, sum(int(taps.count.max(initial=0)) for taps in axes))
    passes = [[number] for number, taps in enumerate(axes) if not taps.is_identity]
    if len(passes) > 1 and passes[-2][0] + 1 == passes[-1][0]:
        passes[-2:] = [passes[-2] + passes[-1]]
    sizes = [taps.size for taps in axes]
    # What shrinks the data most goes first.
    for numbers in sorted(passes, key=lambda numbers: math.prod(axes[i].outputs / axes[i].size for i in numbers)):
        outer, inner = planes * math.prod(sizes[: numbers[0]]), math.prod(sizes[numbers[-1] + 1 :]) * run
        x = _plan_pass(kernel, x, outer, axes[numbers[0]] if len(numbers) == 2 else None, axes[numbers[-1]], inner)
        sizes = [axes[number].outputs if number in numbers else size for number, size in enumerate(sizes)]
    return cast(x, dtype)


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
    return () if taps.weights is None else tuple(np.flatnonzero(shares > 1 / 3).tolist())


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


def _plan_by_phases(x: Tensor, y: Tensor, planes: int, rows: Taps, columns: Taps) -> bool:
    """Plan the pass if a kernel for phases suits it, and say whether one does."""
    is_small = suits_strips(max(rows.outputs * columns.outputs, rows.size * columns.size), x.dtype)
    by_lines = suits_lines(x, y, columns.outputs, is_small)
    if not ((is_small or by_lines) and (down := find_pattern(rows)) and (across := find_pattern(columns))):
        return False
    variant = phases.Variant(down, across, strip_width(ceil_div(columns.outputs, across.period), x.dtype))
    (plan_lines if by_lines else plan_strips)(x, y, planes, rows, columns, variant)
    return True


def _plan_pass(kernel: Any, x: Tensor, planes: int, rows: Taps | None, columns: Taps, run: int) -> Tensor:
    program, x_pitch, y_pitch = x.program, columns.size * run, columns.outputs * run
    if rows is None:
        planes, x_lines, y_lines = 1, planes, planes
    else:
        x_lines, y_lines = rows.size, rows.outputs
    y = program.tensor(planes * y_lines * y_pitch, x.dtype)
    if y.size == 0:
        return y
    if rows and run == 1 and _plan_by_phases(x, y, planes, rows, columns):
        return y

    longest = max(_TILE_ELEMENTS * columns.outputs // max(x_pitch, y_pitch), _LEAST_COLUMNS if rows or run < 64 else 1)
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
            "group": 4 if x_lines > 2 else 1,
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
        pitch, ring = round_up(int(spans.max()), 16) | 16, (1 << (lines - 1).bit_length()) - 1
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
    program.step(kernel, tasks, x, y, scratch, row_table, table, tiling, variant, cycles=(x.size + y.size) / 2)
    return y
