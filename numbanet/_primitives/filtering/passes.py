"""Does a filter in as few sweeps as the cache allows, which is nearly always one."""

import math

import numpy as np

from ..._core.arrays import FLOAT64
from ..._core.casts import cast, outgrows_cache
from ..._core.dispatch import Candidate, unrivalled
from ..._core.tensors import Tensor
from ..._core.windows import ceil_div
from ..._runtime.memory import require_memory
from ..._simd import TARGET, lanes
from ..map.views import permuted
from .cells import cells_for, float_dtype, holds, slack_of
from .problems import Filter, Fold, Window
from .slabs import abreast_width
from .stages import count_slabs, stages_for
from .sweep import Scratch, sweep_filter
from .tiles import Arrangement, arrange, plan_sweep, slab_for

_LINE_CYCLES, _VECTOR_CYCLES = 80, 8  # beside one for each tap
_LEAST_STREAMED_BYTES = 1024  # of a line; in shorter ones, too many cache lines are shared with the next
_BYTES_PER_TAP = 256  # at least, in tables and in scratch memory
_MOST_CACHES = 1.25  # in `TARGET.cache_bytes`, that a ring may take before two sweeps are quicker


def _terms(problem: Filter, layout: Arrangement) -> int:
    """The most that are added one after another."""
    if problem.stencil:
        return problem.stencil.weights.size
    kernels = [window.kernel for window in (problem.windows if problem.fold is Fold.SUM else [layout.planes.window])]
    return max(kernels, default=1)


def _sweep(problem: Filter, layout: Arrangement) -> Tensor:
    program, (cells, dtype) = problem.x.program, cells_for(problem, _terms(problem, layout))
    slabs = count_slabs(problem, layout)
    slab = slab_for(layout, dtype, slabs)
    ring, y = (
        program.scratch(slabs * slab.cells + abreast_width(dtype), dtype),
        program.tensor(problem.shape, problem.dtype),
    )
    stages = stages_for(problem, layout, slab, dtype)
    taps = sum(each.table.size for each in (stages.taps, stages.abreast) if each)
    scratch = Scratch(ring, program.scratch(taps, np.int64))
    sweep = plan_sweep(
        problem,
        layout,
        slab,
        ring.size,
        outgrows_cache(problem.x, y) and slab.columns * y.dtype.itemsize >= _LEAST_STREAMED_BYTES,
    )
    arrays = [array.view(dtype) if problem.fold.is_extreme else array for array in (problem.x, y)]
    cycles = y.size * (_LINE_CYCLES / slab.columns + (_VECTOR_CYCLES + taps) / lanes(dtype))
    program.step(
        sweep_filter, ceil_div(sweep.tiles, sweep.per_task), *arrays, scratch, sweep, stages, cells, cycles=cycles
    )
    return y


def _commute(problem: Filter) -> bool:
    """Constant padding is put round the result of each window in turn, so their order can matter."""
    keep_constants = all(w.weights is None or math.isclose(w.weights.sum(), 1, rel_tol=1e-14) for w in problem.windows)
    return keep_constants or problem.fill == 0 or not problem.reads_fill


def _suits_one_sweep(problem: Filter) -> Arrangement | None:
    layout = arrange(problem)
    if layout is None or len(problem.windows) < 2:
        return layout
    slabs, (_, dtype) = count_slabs(problem, layout), cells_for(problem, _terms(problem, layout))
    slab = slab_for(layout, dtype, slabs)
    is_mostly_gaps = len(problem.windows) == 3 and 4 * slab.columns < slab.pitch
    fits = slabs * slab.cells * dtype.itemsize <= _MOST_CACHES * TARGET.cache_bytes
    return layout if fits and not is_mostly_gaps and _commute(problem) else None


def _separable(problem: Filter) -> Tensor:
    if layout := _suits_one_sweep(problem):
        return _sweep(problem, layout)
    windows = tuple(sorted(problem.windows, key=lambda window: window.axis)) if _commute(problem) else problem.windows
    if problem.fold.is_extreme:
        between, slack = problem.dtype, 0.0
    else:
        between = float_dtype(problem.x.dtype, problem.dtype)
        slack = slack_of(problem, between)
    x = _separable(problem._replace(windows=windows[:1], dtype=between))
    return _separable(problem._replace(x=x, windows=windows[1:], slack=slack))


def _stencil(problem: Filter) -> Tensor:
    if layout := arrange(problem):
        return _sweep(problem, layout)
    filtered = sorted(window.axis for window in problem.windows)
    order = [axis for axis in range(problem.x.ndim) if axis not in filtered] + filtered
    windows = tuple(window._replace(axis=order.index(window.axis)) for window in problem.windows)
    return permuted(
        _stencil(problem._replace(x=permuted(problem.x, order), windows=windows)), np.argsort(order).tolist()
    )


def _without_excess(window: Window, size: int) -> Window:
    """For an extreme. In every mode, padding holds nothing new beyond twice the data's length."""
    before, after = min(window.before, 2 * size), min(window.kernel - 1 - window.before, 2 * size)
    return window._replace(kernel=before + 1 + after, before=before) if window.outputs == size else window


def require_window(kernel: int) -> None:
    require_memory(_BYTES_PER_TAP * kernel, f"a window of {kernel:,} cells")


def filtered(problem: Filter) -> Tensor:
    """Add the steps of a filter, and return its result. A stencil may be longer than 1 along three axes."""
    x, fold = problem.x, problem.fold
    if not x.size:
        return x.program.tensor(problem.shape, problem.dtype)
    if fold.is_extreme and x.dtype != problem.dtype:
        x = x if not problem.reads_fill or holds(x.dtype, problem.fill) else cast(x, FLOAT64)
        return filtered(Filter(filtered(problem._replace(x=x, dtype=x.dtype)), (), Fold.SUM, 0, problem.dtype))
    windows = problem.windows
    if fold.is_extreme and not problem.stencil:
        windows = tuple(_without_excess(window, x.shape[window.axis]) for window in windows)
    for window in windows:
        require_window(window.kernel)
    problem = problem._replace(windows=tuple(w for w in windows if w.kernel > 1 or w.weights is not None))
    return _stencil(problem) if problem.stencil else _separable(problem)


FILTER: Candidate[Filter] = Candidate(sweep_filter, unrivalled(lambda problem, kernel: filtered(problem)))
