"""Lists the taps of a sweep's stages: for each axis of a separable filter, or for a stencil."""

from typing import NamedTuple

import numpy as np

from ..._core.arrays import FLOAT64
from ..._core.casts import cast
from ..._core.dispatch import offer_helpers
from ..._runtime.jit import In, Out, kernel
from .problems import Filter, Fold, Stencil, Window
from .sweep import HEADER, TAPS, Stages
from .tiles import Arrangement, Slab

_RADIX = 4  # runs of cells grow by this factor from stage to stage
_MOST_TAPS = 7  # of a mean or an extreme along one axis; beyond them, sharing partial results is quicker
_RUNNING_SLABS = 3


class Stage(NamedTuple):
    offsets: np.ndarray
    weights: np.ndarray | None
    reach: int  # how many cells beyond a tile's outputs the later stages read


def _runs(kernel: int) -> list[int]:
    """The lengths of the runs that a window without weights is made of."""
    runs = [1]
    while kernel > _MOST_TAPS * runs[-1]:
        runs.append(_RADIX * runs[-1])
    return runs


def is_running(problem: Filter, layout: Arrangement) -> bool:
    return problem.fold is not Fold.SUM and not problem.stencil and layout.planes.window.kernel > _MOST_TAPS


def count_slabs(problem: Filter, layout: Arrangement) -> int:
    """Those of the ring and of all stages but the last."""
    _, planes, *others, _ = layout
    if problem.stencil:
        return planes.window.kernel
    kernels = [course.window.kernel for course in others if not course.is_plain]
    stages = sum(1 if problem.fold is Fold.SUM else len(_runs(kernel)) for kernel in kernels)
    if is_running(problem, layout):
        return planes.window.kernel + _RUNNING_SLABS + max(stages - 1, 0)
    return planes.window.kernel + max(stages - planes.is_plain, 0)


def _along_a_slab(window: Window, fold: Fold, step: int, places: list[int], reach: int) -> list[Stage]:
    """Cells are `step` apart. The first of `places` holds the input, and the stages write to the others in turn.

    A long window is put together from runs of 1, 4, 16, ... cells, each made of four of the last. No sum is carried
    along the row, and every stage fills its vectors, whatever the number of channels.
    """
    if fold is Fold.SUM:
        return [Stage(places[0] + step * np.arange(window.kernel), window.weights, reach)]
    runs, taps, covered = _runs(window.kernel), list[int](), 0
    stages = [
        Stage(place + step * run * np.arange(_RADIX), None, reach + step * (window.kernel - _RADIX * run))
        for run, place in zip(runs[:-1], places)
    ]
    for run, place in reversed(list(zip(runs, places))):
        while covered + run <= window.kernel or (fold.is_extreme and covered < window.kernel):
            taps.append(place + step * min(covered, window.kernel - run))  # an extreme may see a cell twice
            covered += run
    return [*stages, Stage(np.array(taps), None, reach)]


def separable_stages(problem: Filter, layout: Arrangement, slab: Slab, dtype: np.dtype) -> Stages:
    _, planes, rows, columns, channels = layout
    running, margin = is_running(problem, layout), slab.lead - columns.window.before * channels
    across = margin + columns.halo * channels
    free = planes.window.kernel + _RUNNING_SLABS * running
    places = [number * slab.cells for number in range(free - 1, count_slabs(problem, layout) + 1)]
    stages = []
    if not planes.is_plain and not running:
        offsets = slab.cells * np.arange(planes.window.kernel)
        stages.append(Stage(offsets, planes.window.weights, rows.halo * slab.pitch + across))
    if not rows.is_plain:
        stages += _along_a_slab(rows.window, problem.fold, slab.pitch, places[len(stages) :], across)
    if not columns.is_plain:
        source, *later = places[len(stages) :]
        stages += _along_a_slab(columns.window, problem.fold, channels, [source + margin, *later], 0)
    stages = stages or [Stage(np.array(places[:1]), np.ones(1), 0)]
    program, weights = problem.x.program, None
    headers = [(len(stage.offsets), target, stage.reach) for stage, target in zip(stages, [*places[1:], 0])]
    table = program.constant(
        np.concatenate([part for header, s in zip(headers, stages) for part in (header, s.offsets)])
    )
    if problem.fold is Fold.SUM:
        padded = [part for stage in stages for part in (np.zeros(HEADER), stage.weights)]
        weights = program.constant(np.concatenate(padded), dtype)
    return Stages(len(stages), table, weights, running if weights is None else None)


class Grid(NamedTuple):
    """A stencil's taps by plane, row and column, and the cells between them in the ring."""

    sizes: tuple[int, int, int]
    steps: tuple[int, int, int]
    margin: int
    is_reversed: bool
    skips_zeros: bool


@kernel
def list_taps(task: int, stencil: In, table: Out, weights: Out, grid: Grid, needs_a_tap: bool) -> bool:
    (planes, rows, columns), steps, word = grid.sizes, grid.steps, HEADER
    cells = planes * rows * columns
    for cell in range(cells):
        weight = stencil[cells - 1 - cell if grid.is_reversed else cell]
        if weight != 0 or not grid.skips_zeros:
            line, column = cell // columns, cell % columns
            table[word] = line // rows * steps[0] + line % rows * steps[1] + column * steps[2] + grid.margin
            weights[word] = weight
            word += 1
    table[TAPS] = word - HEADER
    return needs_a_tap and word == HEADER


offer_helpers("list_taps", list_taps)


def stencil_stage(problem: Filter, stencil: Stencil, layout: Arrangement, slab: Slab, dtype: np.dtype) -> Stages:
    """The weights may be known only when the program runs, so it is a step that leaves out their zeros."""
    _, planes, rows, columns, channels = layout
    program, is_extreme, words = problem.x.program, problem.fold.is_extreme, HEADER + stencil.weights.size
    sizes = planes.window.kernel, rows.window.kernel, columns.window.kernel
    margin = slab.lead - columns.window.before * channels
    grid = Grid(sizes, (slab.cells, slab.pitch, channels), margin, stencil.is_reversed, stencil.skips_zeros)
    table, weights = program.tensor(words, np.int64), program.tensor(words, FLOAT64 if is_extreme else dtype)
    arguments = cast(stencil.weights, FLOAT64), table, weights, grid, is_extreme
    program.step(list_taps, 1, *arguments, cycles=20 * words, error="footprint holds only zeros" if is_extreme else "")
    return Stages(1, table, None if is_extreme else weights, False if is_extreme else None)
