"""Lists the taps of a sweep's stages: for each axis of a separable filter, or for a stencil."""

from typing import NamedTuple

import numpy as np

from ..._core.arrays import FLOAT64
from ..._core.casts import cast
from ..._core.dispatch import offer_helpers
from ..._core.tensors import Tensor
from ..._runtime.jit import In, Out, kernel
from .problems import Filter, Fold, Window
from .slabs import ABREAST, HEADER, REACH, TAPS, TARGET_SLAB, Taps
from .sweep import Stages
from .tiles import Arrangement, Slab

_RADIX = 4  # runs of cells grow by this factor from stage to stage
_MOST_TAPS = 7  # of a mean or an extreme along one axis; beyond them, sharing partial results is quicker
_RUNNING_SLABS = 3
_LEAST_ABREAST = 4  # planes in a window; fewer save less than the extra stage costs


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


def is_abreast(problem: Filter, layout: Arrangement) -> bool:
    has_weights = problem.fold is Fold.SUM or problem.stencil is not None
    return has_weights and layout.planes.window.kernel >= _LEAST_ABREAST and layout.planes.window.outputs > 1


def _ring_and_folded(problem: Filter, layout: Arrangement) -> tuple[int, int]:
    """The slab that the stages begin with, and the first that is free for their results."""
    planes = layout.planes.window.kernel
    if is_abreast(problem, layout):
        return planes + ABREAST - 1, planes + 2 * ABREAST - 1
    return (planes + _RUNNING_SLABS - 1, planes + _RUNNING_SLABS) if is_running(problem, layout) else (0, planes)


def count_slabs(problem: Filter, layout: Arrangement) -> int:
    """Those of the ring and of all stages but the last."""
    first, free = _ring_and_folded(problem, layout)
    if problem.stencil:
        return free
    kernels = [course.window.kernel for course in (layout.rows, layout.columns) if not course.is_plain]
    stages = sum(1 if problem.fold is Fold.SUM else len(_runs(kernel)) for kernel in kernels)
    return free + max(stages + (not first and not layout.planes.is_plain) - 1, 0)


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


class Grid(NamedTuple):
    """Weights by plane, row and column, and where they apply in the ring."""

    sizes: tuple[int, int, int]
    steps: tuple[int, int, int]
    margin: int = 0
    reach: int = 0
    is_reversed: bool = False
    skips_zeros: bool = False


@kernel
def list_taps(task: int, stencil: In, table: Out, weights: Out, runs: Out, grid: Grid, abreast: int) -> bool:
    """Returns whether there is none."""
    (planes, rows, columns), steps, word = grid.sizes, grid.steps, HEADER
    area, last, run = rows * columns, planes * rows * columns - 1, -1
    for plane in range(planes + abreast - 1):
        for place in range(area):
            mask = 0
            for output in range(max(plane - planes + 1, 0), min(plane + 1, abreast)):
                cell = (plane - output) * area + place
                weight = stencil[last - cell if grid.is_reversed else cell]
                weights[abreast * word + output] = weight
                mask |= (weight != 0 or not grid.skips_zeros) << output
            table[word] = plane * steps[0] + place // columns * steps[1] + place % columns * steps[2] + grid.margin
            if mask:
                run += 0 if run > 0 and runs[run] == mask else 2
                word += 1
                runs[run], runs[run + 1] = mask, word
    table[TAPS], table[TARGET_SLAB], table[REACH], runs[0] = word - HEADER, 0, grid.reach, (run + 1) // 2
    return word == HEADER


offer_helpers("list_taps", list_taps)


def _listed(stencil: Tensor, grid: Grid, abreast: int, fold: Fold, dtype: np.dtype) -> Taps:
    """A stencil's weights may be known only when the program runs, so it is a step that leaves out their zeros."""
    program, (planes, rows, columns) = stencil.program, grid.sizes
    words = HEADER + (planes + abreast - 1) * rows * columns
    table, runs = program.tensor(words, np.int64), program.tensor(2 * words, np.int64)
    weights = program.tensor(abreast * words, dtype if fold is Fold.SUM else FLOAT64)
    error = "" if fold is Fold.SUM else "footprint holds only zeros"
    program.step(
        list_taps,
        1,
        cast(stencil, np.int64 if dtype.kind == "i" else FLOAT64),
        table,
        weights,
        runs,
        grid,
        abreast,
        cycles=10 * words,
        error=error,
    )
    return Taps(table, weights if fold is Fold.SUM else None, runs if abreast > 1 else None)


def _tabled(stages: list[Stage], targets: list[int], problem: Filter, dtype: np.dtype) -> Taps:
    program, headers = (
        problem.x.program,
        [(len(s.offsets), target, s.reach) for s, target in zip(stages, [*targets, 0])],
    )
    table = program.constant(
        np.concatenate([part for header, s in zip(headers, stages) for part in (header, s.offsets)])
    )
    if problem.fold is not Fold.SUM:
        return Taps(table, None)
    return Taps(
        table, program.constant(np.concatenate([w for s in stages for w in (np.zeros(HEADER), s.weights)]), dtype)
    )


def stages_for(problem: Filter, layout: Arrangement, slab: Slab, dtype: np.dtype) -> Stages:
    _, planes, rows, columns, channels = layout
    (first, free), fold, stencil = _ring_and_folded(problem, layout), problem.fold, problem.stencil
    places = [number * slab.cells for number in (first, *range(free, count_slabs(problem, layout) + 1))]
    margin, steps = slab.lead - columns.window.before * channels, (slab.cells, slab.pitch, channels)
    running = None if fold is Fold.SUM or is_abreast(problem, layout) else is_running(problem, layout)
    stages, abreast = list[Stage](), None
    if stencil:
        grid = Grid((planes.halo + 1, rows.halo + 1, columns.halo + 1), steps, margin, 0, *stencil[1:])
        if not first:
            return Stages(1, _listed(stencil.weights, grid, 1, fold, dtype), None, running)
        abreast = _listed(stencil.weights, grid, ABREAST, fold, dtype)
    else:
        across = margin + columns.halo * channels
        reach = rows.halo * slab.pitch + across
        if is_abreast(problem, layout):
            weights = problem.x.program.constant(planes.window.weights)
            abreast = _listed(weights, Grid((weights.size, 1, 1), steps, 0, reach), ABREAST, fold, dtype)
        elif not planes.is_plain and not running:
            stages.append(Stage(slab.cells * np.arange(planes.window.kernel), planes.window.weights, reach))
        if not rows.is_plain:
            stages += _along_a_slab(rows.window, fold, slab.pitch, places[len(stages) :], across)
        if not columns.is_plain:
            source, *later = places[len(stages) :]
            stages += _along_a_slab(columns.window, fold, channels, [source + margin, *later], 0)
    stages = stages or [Stage(np.array(places[:1]), np.ones(1), 0)]
    return Stages(len(stages), _tabled(stages, places[1:], problem, dtype), abreast, running)
